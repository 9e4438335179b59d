"""The rows that people add to a table and that are no examples: totals and notes."""

import re

import numpy as np

from layerzoo.data.guessing import guess_type
from layerzoo.data.parsing import Parser
from layerzoo.data.readers.heading import COLUMNS_THAT_DECIDE, is_word
from layerzoo.data.table import Table, matches
from layerzoo.errors import LayerzooError

_TOTAL = r"(?i)^(.* )?(sub-?)?(totals?|totale|sum|summe|gesamt|insgesamt|totaal)( .*|:)?$"
_STATISTIC = re.compile(r"(?i)((grand )?totals?|sum|average|avg\.?|mean|median):?")
_NOTE = re.compile(r"(?i)^(sources?|notes?|generated|exported|printed)\b|^[*©]|( \S+){4}")
# Totals are often rounded.
_TOLERANCE = 1e-3
# With fewer rows, one may be the sum of the others by chance.
_ENOUGH_ROWS = 5
_MOST_SUBTOTALS = 1000


def without_totals(table: Table) -> Table:
    """A last row of sums goes. Any other row that seems to sum up the rest is refused."""
    if len(table) < 3:
        return table
    last = len(table) - 1
    columns = table.columns[:COLUMNS_THAT_DECIDE]
    texts = {at: cells.text(last) for at, cells in enumerate(columns)}
    # A caption is a word that no other row has in that column.
    captions = [
        text
        for at, text in texts.items()
        if is_word(text) and columns[at].counts[columns[at].codes[last]] == 1
    ]
    filled = sum(map(bool, texts.values()))
    if filled == 1 and len(columns) > 2 and captions and _NOTE.search(captions[0]):
        raise _no_example(table, last, "a note")

    amounts = _amounts(table)
    sums, compared = _sums(amounts, last, slice(last))
    has_words = any(map(is_word, texts.values()))
    if sums and any(re.match(_TOTAL, caption) for caption in captions):
        table = table.head(last)
    elif any(_STATISTIC.fullmatch(caption) for caption in captions) and len(table) >= _ENOUGH_ROWS:
        raise _no_example(table, last, "a summary of the others")
    elif sums and sums == compared and not has_words and filled < len(columns):
        if len(table) >= _ENOUGH_ROWS or sums > 1:
            table = table.head(last)
    elif sums > 1 and sums >= compared - 1 and len(table) >= _ENOUGH_ROWS:
        raise _no_example(table, last, "the sum of the others")
    _refuse_subtotals(table, amounts)
    return table


def _amounts(table: Table) -> list[np.ndarray]:
    parser, amounts = Parser(table), []
    for at, cells in enumerate(table.columns[:COLUMNS_THAT_DECIDE]):
        if cells.holds_numbers:
            amounts.append(cells.numbers())
        elif re.search(r"\d", cells.text(len(table) - 1)) and guess_type(cells)[0] == "number":
            amounts.append(parser.numbers(at)[cells.codes])
    return amounts


def _sums(amounts: list[np.ndarray], row: int, others: slice) -> tuple[int, int]:
    """In how many columns a row is the sum of other rows, and in how many that can be told."""
    sums = compared = 0
    for values in amounts:
        parts = values[others]
        if values[row] and np.isfinite(values[row]):
            compared += 1
            total = np.nansum(parts)
            if abs(values[row] - total) <= _TOLERANCE * abs(total):
                sums += bool(np.count_nonzero(np.nan_to_num(parts)) > 1)
    return sums, compared


def _refuse_subtotals(table: Table, amounts: list[np.ndarray]) -> None:
    for cells in table.columns[:COLUMNS_THAT_DECIDE]:
        if not cells.holds_text or not (captions := matches(cells.texts, _TOTAL)).any():
            continue
        start = 0
        for row in np.flatnonzero(captions[cells.codes])[:_MOST_SUBTOTALS]:
            others = slice(start, row) if row else slice(1, len(table))
            sums, compared = _sums(amounts, row, others)
            if 2 * sums > compared:
                raise _no_example(table, row, "a total of other rows")
            start = row + 1


def _no_example(table: Table, row: int, what: str) -> LayerzooError:
    return LayerzooError(
        f"{table.place(row).capitalize()} of {table.source} looks like {what}, and not like an "
        "example. Remove it; if it is an example, move it among the other rows."
    )
