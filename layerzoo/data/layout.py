"""Finding the separator and the header of a text table, from its first lines."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from layerzoo.data.numbers import is_number, is_text
from layerzoo.engine.limits import check_columns
from layerzoo.errors import LayerzooError

_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 2**20
_CELLS_THAT_DECIDE = 200


@dataclass
class Layout:
    """Where the data of a text table is.

    Attributes:
        header: The names of the columns, or `None` if it has none.
        start: The bytes before the first row of data; `line` is the lines before it.
        sample: The first rows of data.
    """

    separator: str
    header: list[str] | None
    start: int
    line: int
    sample: list[list[str]]
    width: int


@dataclass
class _Row:
    cells: list[str]
    first_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def find_layout(path: Path, known_names: Collection[str] = ()) -> Layout:
    """Titles and empty rows above the header are passed over.

    Args:
        known_names: Folded names that would mark a row as the header.
    """
    lines = _first_lines(path)
    candidates = {separator: _split(lines, separator) for separator in _SEPARATORS}
    separator = max(candidates, key=lambda s: _fitness(candidates[s]))
    rows = candidates[separator]
    if not rows:
        raise LayerzooError(f"{path.name} has no rows. Give at least one example.")
    width = _usual_width(rows)
    check_columns(width, path.name)

    header_at = _header_position(rows, width, known_names, path.name)
    data = rows if header_at is None else rows[header_at + 1 :]
    if not data:
        raise LayerzooError(f"{path.name} has no rows below its header. Give at least one example.")
    header = None if header_at is None else rows[header_at].cells
    if header is not None and len(header) < width:
        # R leaves its row names without a heading; some programs end each row with a separator.
        trailing = not any(row.cells[-1] for row in data)
        header = [*header, ""] if trailing else ["", *header]
    line = data[0].first_line
    start = len("".join(lines[:line]).encode())
    return Layout(
        separator, header and header[:width], start, line, [row.cells for row in data], width
    )


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with io.TextIOWrapper(open_bytes(path), "utf-8", newline="") as text:
        try:
            size = 0
            for line in itertools.islice(text, _SAMPLE_LINES):
                lines.append(line)
                size += len(line)
                if size > _SAMPLE_BYTES and len(lines) >= 12:
                    break
        except UnicodeDecodeError:
            raise LayerzooError(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    return lines


def _split(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=separator)
    rows, before = [], 0
    try:
        for cells in reader:
            rows.append(_Row([cell.strip() for cell in cells], before))
            before = reader.line_num
    except csv.Error:
        return []
    return [row for row in rows if row.filled]


def _usual_width(rows: list[_Row]) -> int:
    numeric = [row for row in rows if any(map(is_number, row.cells[:_CELLS_THAT_DECIDE]))] or rows
    return Counter(len(row.cells) for row in reversed(numeric)).most_common(1)[0][0]


def _fitness(rows: list[_Row]) -> tuple[bool, bool, float]:
    """A separator fits if it splits the rows, and leaves no other one in cells beside numbers."""
    if not rows:
        return False, False, -1
    width = _usual_width(rows)
    cells = [
        c for row in rows[-20:] if len(row.cells) == width for c in row.cells[:_CELLS_THAT_DECIDE]
    ]
    numbers = sum(map(is_number, cells))
    regular = sum(len(row.cells) == width for row in rows[-20:])
    return numbers > 0, width > 1, regular * numbers / max(1, len(cells))


def _header_position(
    rows: list[_Row], width: int, known: Collection[str], source: str
) -> int | None:
    full = [row.cells for row in rows if len(row.cells) == width]
    numeric = [
        column
        for column in range(min(width, _CELLS_THAT_DECIDE))
        if 2 * sum(is_number(cells[column]) for cells in full[-20:]) >= len(full[-20:])
    ]

    def texts(row: _Row) -> int:
        return sum(is_text(row.cells[column]) for column in numeric)

    def is_data(row: _Row) -> bool:
        return (
            len(row.cells) == width
            and not texts(row)
            and 2 * row.filled >= width
            and not _counts_up(row)
        )

    above = list(itertools.takewhile(lambda row: not is_data(row), rows))
    if not numeric:
        above = rows[:1]
    if not above:
        _refuse_sorted_first_row(rows, source)
        return None
    position = max(
        range(len(above)),
        key=lambda i: (min(above[i].filled, width), len(above[i].cells) == width, i * (width == 1)),
    )
    row = above[position]
    named = any(cell.casefold() in known for cell in row.cells if is_text(cell))
    if len(row.cells) == width:
        plain = 2 * texts(row) >= len(numeric) and 2 * row.filled >= width
        if plain or named or _counts_up(row):
            return position
    elif (len(row.cells) == width - 1 and width > 2) or row.filled == width:
        return position
    raise LayerzooError(
        f"Line {row.first_line + 1} of {source} starts with {row.cells[0]!r:.40} and is neither a "
        f"header of {width} names nor a row of {width} numbers. Correct it, or add a header."
    )


def _counts_up(row: _Row) -> bool:
    """Whether a row is the header 0, 1, 2, ... that pandas gives columns without names."""
    cells = [cell for cell in row.cells if cell and not is_text(cell)]
    return row.first_line == 0 and len(cells) >= 3 and cells == [str(i) for i in range(len(cells))]


def _refuse_sorted_first_row(rows: list[_Row], source: str) -> None:
    """Years and wavelengths make headers that look like data, but for their order."""

    def rises(row: _Row) -> bool:
        values = [float(c) for c in row.cells if c.replace(".", "", 1).isdecimal()]
        return len(values) >= 8 and all(a < b for a, b in itertools.pairwise(values))

    if len(rows) > 3 and rises(rows[0]) and not any(map(rises, rows[1:20])):
        raise LayerzooError(
            f"The first line of {source} rises steadily, so it may be a header of numbers. If so, "
            "start its names with a letter; if it is data, add a header above it."
        )
