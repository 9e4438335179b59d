"""Model names, references to their versions, and the names of an export's signatures."""

import re
from typing import NamedTuple

from layerzoo.errors import LayerzooError

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,98}[A-Za-z0-9_])?")
# TF Serving's rule for labels, less those that could be read as a version.
_ALIAS = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")

LATEST = "latest"
# Every export has the first. `RECORDS` takes a table by column, and `ANOMALY` scores odd rows.
DEFAULT, RECORDS, ANOMALY = "serving_default", "records", "anomaly"


class Ref(NamedTuple):
    """One version of a model. As text it is `name@version`."""

    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def is_versioned(text: str) -> bool:
    """Whether it names a model's version or alias, as no spec does."""
    return "@" in text.partition(":")[0]


def is_alias(text: str) -> bool:
    return bool(_ALIAS.fullmatch(text)) and text != LATEST


def is_version(text: str) -> bool:
    return bool(_VERSION.fullmatch(text))


def check_name(name: str) -> str:
    if not isinstance(name, str) or not is_name(name):
        raise LayerzooError(
            f"{name!r:.120} is not a model name. Use up to 100 letters, digits, '_', '-' and '.', "
            "with a letter or digit at each end."
        )
    return name


def check_alias(alias: str) -> str:
    if not is_alias(alias):
        raise LayerzooError(
            f"{alias!r} cannot be an alias. Use letters, digits and '_', with no digit first, "
            f"and not {LATEST!r}."
        )
    return alias


def split_ref(ref: Ref | str) -> tuple[str, str]:
    """The name, and what follows the `@`: a version, an alias or `latest`."""
    name, at, selector = str(ref).partition("@")
    return check_name(name), selector if at else LATEST
