"""The one exception that users' input causes, and help for wording it."""

import difflib
from collections.abc import Iterable


class LayerzooError(ValueError):
    """Bad input. The message is one line that names the cause and the repair."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


def unknown(what: str, name: object, known: Iterable[str]) -> LayerzooError:
    """The error for a name that does not exist, with the nearest one that does."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {abridge(choices)}." if choices else " There are none yet."
    return LayerzooError(f"Unknown {what} {name!r}.{hint}{listing}")


def no_rows(source: str) -> LayerzooError:
    return LayerzooError(f"{source} has no rows. Give at least one example.")


def abridge(names: Iterable[object], most: int = 20) -> str:
    """A list for a message, cut short if it is long."""
    shown = [str(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
