"""Specs: `name:key=value,key=value`, the one-line form of a layer or a recipe."""

import re
from collections.abc import Mapping
from typing import Any

from layerzoo.errors import LayerzooError

_WORDS = {"true": True, "false": False, "none": None}
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_REAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """The name and the options of a spec.

    >>> parse_spec("rfn:units=64,dropout=0.5")
    ('rfn', {'units': 64, 'dropout': 0.5})
    """
    name, _, settings = spec.partition(":")
    options: dict[str, Any] = {}
    for setting in filter(str.strip, settings.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        if not key or not value:
            raise LayerzooError(
                f"Cannot read {setting!r} in {spec!r}. Write specs as name:key=value,key=value."
            )
        if key in options:
            raise LayerzooError(f"{spec!r} sets {key!r} twice. Keep one.")
        options[key] = _parse_value(value)
    return name.strip().lower(), options


def format_spec(name: str, options: Mapping[str, Any]) -> str:
    """The spec that `parse_spec` reads back as `name` and `options`."""
    settings = ",".join(
        f"{key}={str(value).lower() if value is None or isinstance(value, bool) else value}"
        for key, value in options.items()
    )
    return f"{name}:{settings}" if settings else name


def _parse_value(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)
