"""Numbers as people write them in tables."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.errors import LayerzooError

_GAPS = " '’\u00a0\u202f"
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")


def _pattern(point: str, group: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{group}{_GAPS}][0-9]{{3}})+)"
    return rf"^[-+−]?({whole}([{point}][0-9]*)?|[{point}][0-9]+)([eE][-+]?[0-9]+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_POINT, _COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")


def is_number(cell: str) -> bool:
    return bool(_POINT.match(cell) or _COMMA.match(cell))


def is_text(cell: str) -> bool:
    """Whether a cell is neither a number nor a way to write a missing one."""
    return cell.lower() not in (*_MISSING, "true", "false", "inf", "-inf") and not is_number(cell)


def decimal_mark(cells: Iterable[str], separator: str, source: str) -> str:
    """`.` or `,`, as these cells show it. Semicolons between columns suggest the comma."""
    found: dict[str, str] = {}
    for cell in cells:
        point, comma = bool(_POINT.match(cell)), bool(_COMMA.match(cell))
        if point != comma:
            found.setdefault("." if point else ",", cell)
        elif point and ("." if separator == ";" else ",") in cell:
            found.setdefault("either", cell)
    if "." in found and "," in found:
        raise LayerzooError(
            f"{source} mixes decimal points and commas: {found['.']!r} and {found[',']!r}. Use "
            "one of them."
        )
    if list(found) == ["either"]:
        raise LayerzooError(
            f"In {source}, {found['either']!r} could be a decimal or have a thousands separator. "
            "Save the file with commas between columns, decimal points, and no thousands "
            "separators."
        )
    return "." if "." in found else "," if "," in found or separator == ";" else "."


def parse_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Text as float64, with null for each cell that is no number."""
    if mark == ".":
        try:
            return pc.cast(cells, pa.float64())
        except pa.ArrowInvalid:
            pass  # Not all plain: take the slower way.
    cells = pc.utf8_trim_whitespace(cells)
    plain = pc.replace_substring_regex(cells, f"[{'.' if mark == ',' else ','}+{_GAPS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, "−", "-"), ",", ".")
    numbers = pc.if_else(pc.match_substring_regex(cells, _PATTERNS[mark]), plain, None)
    truths = pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"]))
    return pc.coalesce(pc.cast(numbers, pa.float64()), pc.cast(truths, pa.float64()))
