"""Finding the header among the first rows of a text file or a sheet."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

from layerzoo.data.columns import fold
from layerzoo.data.dates import is_date
from layerzoo.data.numbers import is_number
from layerzoo.data.words import MISSING_VALUE
from layerzoo.errors import LayerzooError

# A wide table is judged by this many of its columns, and any table by this many of its last rows.
COLUMNS_THAT_DECIDE = 200
_ROWS_THAT_DECIDE = 20
_YEARS = range(1800, 2101)
# This many numbers are seldom in order by chance.
_LONG_RUN = 8


@dataclass
class Row:
    """`place` is where a user finds it, such as `Line 3 of pets.csv`."""

    cells: list[str]
    number: int
    place: str

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or cell.lower() in ("true", "false", "inf", "-inf")


def is_word(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING_VALUE


def find_header(rows: list[Row], width: int, known: Collection[str]) -> int | None:
    """The position of the header, or `None` if the first row is data. Titles may stand above it.

    A header has words above columns of numbers or dates. Where that does not tell, it is known by
    the names that are expected, by years and the like, or by differing from the words below it.

    Args:
        rows: The first rows that are not empty.
        known: Folded names that the user or the model expects.
    """
    body = [row.cells for row in rows[1:] or rows if len(row.cells) == width]
    valued = [at for at in range(min(width, COLUMNS_THAT_DECIDE)) if _holds_values(body, at)]

    def words_above_values(row: Row) -> int:
        return sum(is_word(row.cells[at]) for at in valued if at < len(row.cells))

    def could_be_data(row: Row) -> bool:
        return len(row.cells) == width and 2 * row.filled > width and not words_above_values(row)

    # The header is the fullest row down to the first that could be data, or else that row.
    above = list(itertools.takewhile(lambda row: not could_be_data(row), rows))
    position = max(range(len(above)), key=lambda at: _fullness(above[at], width), default=0)
    if len(above) < len(rows) and (not above or _is_title(above[position], width, valued)):
        position = len(above)
    row, below = rows[position], [other.cells for other in rows[position + 1 :]]
    below = [cells for cells in below if len(cells) == width]

    if len(row.cells) == width - 1:  # R gives its row names no heading.
        if all(map(is_word, row.cells[:COLUMNS_THAT_DECIDE])) and row.filled == width - 1:
            return position
    elif len(row.cells) >= width:
        words = words_above_values(row)
        if _has_known_names(row, known, below) or (words and 2 * words >= len(valued)):
            return position
        if _numbers_are_names(row, below, valued, certain=bool(words or position)):
            return position
        if not valued and not _words_recur(row, below):
            return position
        if not words and all(len(other.cells) == width for other in rows[:position]):
            return None
    row = rows[0] if could_be_data(row) else row
    raise LayerzooError(
        f"{row.place} starts with {row.cells[0][:40]!r} and is neither a header of {width} names "
        f"nor a row of {width} values. Correct it, or add a header."
    )


def _holds_values(body: list[list[str]], at: int) -> bool:
    cells = [cells[at] for cells in body[-_ROWS_THAT_DECIDE:]]
    values = sum(map(is_value, cells))
    return values > 0 and values >= sum(map(is_word, cells))


def _fullness(row: Row, width: int) -> tuple[int, bool, int]:
    """Names of groups repeat or leave gaps. In a single column, the last word is the heading."""
    distinct = len(set(row.cells) - {""})
    return min(distinct, width), len(row.cells) == width, row.number if width == 1 else 0


def _is_title(row: Row, width: int, valued: list[int]) -> bool:
    if len(row.cells) < width - 1 or (len(row.cells) < width and width == 2):
        return True
    if not row.cells[0] and row.filled == width - 1:
        return False  # pandas leaves the corner empty.
    heads_values = any(is_word(row.cells[at]) for at in valued if at < len(row.cells))
    return 2 * row.filled <= width and not (heads_values and 2 * row.filled == width)


def _has_known_names(row: Row, known: Collection[str], below: list[list[str]]) -> bool:
    expected = [cell for cell in row.cells if fold(cell) in known]
    all_expected = len(set(expected)) == len(row.cells) > 2 and row.cells not in below
    return all_expected or any(map(is_word, expected))


def _words_recur(row: Row, below: list[list[str]]) -> bool:
    """Whether the row's words come again in their columns, as values do and names do not."""
    columns = list(zip(*below, strict=True))
    repeating = [at for at, column in enumerate(columns) if len(set(column)) < len(column)]
    recurring = sum(bool(row.cells[at]) and row.cells[at] in columns[at] for at in repeating)
    return 2 * recurring > len(repeating)


def _numbers_are_names(row: Row, below: list[list[str]], valued: list[int], certain: bool) -> bool:
    """Whether a row's numbers are dates, years, or the 0, 1, 2 that pandas calls columns.

    Others that stand out by their order, as wavelengths do, are refused unless something else has
    made it `certain` that there is a header.
    """
    positions = [at for at in valued if is_value(row.cells[at])]
    if not positions or not below:
        return False
    names = [row.cells[at] for at in positions]
    if all(map(is_date, names)) and not any(is_date(below[-1][at]) for at in positions):
        return True
    numbers, *others = (_plain_numbers(cells, positions) for cells in (row.cells, *below))
    if len(numbers) < len(names) or not _in_order(numbers):
        return False
    others = [other for other in others if other]
    certain = certain or (not row.cells[0] and all(cells[0] for cells in below))

    years = _are_years(numbers) and 2 * sum(map(_are_years, others)) < len(others)
    if years and len(names) > 1:
        return True
    counts_from_zero = names == [str(n) for n in range(len(names))]
    recurs = all(any(cells[at] == row.cells[at] for cells in below) for at in positions)
    if counts_from_zero and (certain or len(names) >= _LONG_RUN or (names[2:] and not recurs)):
        return True

    lone_year = years and not any(map(_are_years, others))
    has_caption = any(map(is_word, row.cells[:COLUMNS_THAT_DECIDE]))
    if not (lone_year or _stands_out(numbers, others, has_caption)):
        return False
    if not certain and len(below) > 2:
        raise LayerzooError(
            f"{row.place} has numbers in steady order, so it may be a header. If so, start its "
            "names with a letter; if it is data, add a header above it."
        )
    return certain


def _stands_out(ordered: list[float], others: list[list[float]], has_caption: bool) -> bool:
    if len(ordered) >= _LONG_RUN and not any(map(_in_order, others)):
        return True
    from_zero = ordered == list(range(len(ordered)))
    counts = len(ordered) > 2 and (from_zero or ordered == list(range(1, len(ordered) + 1)))
    if counts and (from_zero or has_caption) and others.count(ordered) < len(others) / 2:
        return True
    alone_whole = not _has_fractions(ordered) and all(map(_has_fractions, others))
    return alone_whole and (len(ordered) > 2 or ordered == [0, 1])


def _has_fractions(numbers: list[float]) -> bool:
    return any(number % 1 for number in numbers)


def _plain_numbers(cells: list[str], positions: list[int]) -> list[float]:
    plain = (cells[at] for at in positions if re.fullmatch(r"-?\d+([.,]\d+)?", cells[at]))
    return [float(cell.replace(",", ".")) for cell in plain]


def _in_order(numbers: list[float]) -> bool:
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _are_years(numbers: list[float]) -> bool:
    return all(number in _YEARS for number in numbers)
