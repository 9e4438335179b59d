"""Finding the separator, the header and the first row of a text table, from its first lines."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from layerzoo.data.readers.heading import COLUMNS_THAT_DECIDE, Row, find_header, is_value, is_word
from layerzoo.errors import LayerzooError, no_rows
from layerzoo.limits import check_columns

# Columns that are lined up with any number of spaces or tabs.
ALIGNED = "aligned"
# If two fit equally, the earlier wins: a comma may be a decimal one, and spaces are in any text.
SEPARATORS = ("\t", ";", "|", ",", ALIGNED, " ")
_ONE_COLUMN = "\x1f"
_SAMPLE_LINES, _SAMPLE_BYTES, _LEAST_SAMPLE_LINES = 200, 2**20, 12


@dataclass
class Layout:
    """Where the data of a text table is.

    Attributes:
        header: The names of the columns, or `None` if it has none.
        skipped: How many lines come before the data.
        sample: The first rows of data.
        untidy: Whether its lines need `tidy` before a strict parser can split them.
    """

    separator: str
    header: list[str] | None
    skipped: int
    sample: list[list[str]]
    width: int
    untidy: bool

    @property
    def delimiter(self) -> str:
        return " " if self.separator == ALIGNED else self.separator


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        with io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None


def wrong_encoding(path: Path, encoding: str | None) -> LayerzooError:
    return LayerzooError(
        f"{path.name} is not {encoding or 'UTF-8'} text. Name its encoding, such as --encoding "
        "cp1252 or utf-16 (encoding= in Python), or save it as CSV UTF-8."
    )


def tidy(text: str, separator: str) -> str:
    """Lines with one space between aligned columns, and none before a quoted cell."""
    if separator != ALIGNED:
        return re.sub(f'(?<=[{separator}]) +(?=")', "", text)
    return re.sub(r"(?m)^ | $|^ ?#.*", "", re.sub(r"[ \t]+", " ", text))


def find_layout(
    path: Path,
    encoding: str | None,
    known: Collection[str] = (),
    separators: Collection[str] = SEPARATORS,
) -> Layout:
    """The layout under the separator that fits best.

    Args:
        known: Folded names that would mark a row as the header.
    """
    lines = _first_lines(path, encoding)
    comments = list(itertools.takewhile(lambda line: line.lstrip()[:1] in ("#", ""), lines))
    if len(comments) == len(lines):
        comments = []  # These are rows that start with #, as colours do.
    uncommented = ["\n"] * len(comments) + lines[len(comments) :]
    splits = {s: _split(uncommented, s, path.name) for s in (*separators, _ONE_COLUMN)}
    separator = max(splits, key=lambda s: _fitness(splits[s], s))
    rows = splits[separator]
    if not rows:
        raise no_rows(path.name)
    width = _usual_width(rows)
    check_columns(width, path.name)

    position = find_header(rows, width, known)
    header = None if position is None else rows[position].cells
    data = rows if position is None else rows[position + 1 :]
    skipped = len(comments) if position is None else data[0].number - 1 if data else 0
    if position is None and comments:
        header, skipped = _commented_header(comments, separator, width)
    if not data:
        raise LayerzooError(f"{path.name} has no rows below its header. Give at least one example.")
    if header is not None and len(header) < width:
        # R leaves its row names without a heading; some programs end each row with a separator.
        trailing = not any(row.cells[-1] for row in data)
        header = [*header, ""] if trailing else ["", *header]
    if header is not None and any(header[width:]):
        raise LayerzooError(
            f"{data[0].place} has {len(data[0].cells)} cells, and the header has {len(header)}. "
            "Complete the rows, with empty cells where values are missing."
        )
    untidy = separator == ALIGNED or any(tidy(line, separator) != line for line in lines)
    sample = [row.cells for row in data if len(row.cells) == width]
    return Layout(separator, header and header[:width], skipped, sample, width, untidy)


def _first_lines(path: Path, encoding: str | None) -> list[str]:
    lines: list[str] = []
    size = 0
    with open_text(path, encoding) as text:
        for line in itertools.islice(text, _SAMPLE_LINES):
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
            if size > _SAMPLE_BYTES and len(lines) >= _LEAST_SAMPLE_LINES:
                break
    if lines and lines[0].count("\0") > len(lines[0]) / 4:
        raise wrong_encoding(path, encoding)
    return lines


def _split(lines: list[str], separator: str, source: str) -> list[Row]:
    delimiter = " " if separator == ALIGNED else separator
    reader = csv.reader((tidy(line, separator) for line in lines), delimiter=delimiter)
    rows, number = [], 1
    try:
        for cells in reader:
            rows.append(Row([cell.strip() for cell in cells], number, f"Line {number} of {source}"))
            number = reader.line_num + 1
    except csv.Error:
        pass  # A cell is longer than Python takes. The rows before it decide.
    return [row for row in rows if row.filled]


def _usual_width(rows: list[Row]) -> int:
    """Titles and notes are shorter than data, and have no numbers where the data has."""
    valued = [row for row in rows if any(map(is_value, row.cells[:COLUMNS_THAT_DECIDE]))]
    widths = Counter(len(row.cells) for row in reversed(valued if valued[1:] else rows))
    return widths.most_common(1)[0][0]


def _fitness(rows: list[Row], separator: str) -> tuple[float, float]:
    """How many rows a separator splits alike, and what share of their cells are then values."""
    if not rows:
        return -1, 0
    width = _usual_width(rows)
    alike = [row for row in rows if len(row.cells) == width]
    cells = [cell for row in alike[-20:] for cell in row.cells[:COLUMNS_THAT_DECIDE]]
    values = sum(map(is_value, cells)) / len(cells)
    if separator == _ONE_COLUMN:
        # Below a single name, 1,5 is one number and not two.
        named = re.fullmatch(r"[^\t;|,]+", rows[0].cells[0]) and is_word(rows[0].cells[0])
        is_list = named and rows[1:] and all(is_value(row.cells[0]) for row in rows[1:])
        return (len(rows), 0) if is_list else (0.5, 0)
    if width == 1 or (separator in (ALIGNED, " ") and not values):
        return 0, 0
    # R's header lacks the first name, which must not count against its separator.
    short_header = width > 2 and len(rows[0].cells) == width - 1 and separator not in (ALIGNED, " ")
    return len(alike) + short_header / 2, values


def _commented_header(
    comments: list[str], separator: str, width: int
) -> tuple[list[str] | None, int]:
    """The names in the last comment, as NumPy writes them, and the lines before the data."""
    last = max((at for at, line in enumerate(comments) if line.strip()), default=0)
    line = comments[last].strip()
    for text in (line.lstrip("# "), line):
        for row in _split([text], separator, ""):
            if len(row.cells) != width or not row.cells[0]:
                continue
            if width > 1 and 2 * sum(map(is_value, row.cells)) >= width and line[:2] != "# ":
                raise LayerzooError(
                    f"Line {last + 1} starts with # and could be a comment or a row. Remove it, "
                    "or add a header above it."
                )
            if not any(is_value(cell) or cell in ("=", ":") for cell in row.cells):
                return row.cells, len(comments)
    return None, len(comments)
