"""The one place where a column's type is guessed."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.data.dates import look_like_dates
from layerzoo.data.numbers import Numerals, is_sign
from layerzoo.data.table import Cells, among, matches
from layerzoo.data.words import MISSING_VALUE, find_levels
from layerzoo.schema import Column, Reason

# A category keeps its commonest levels, up to this many. Each widens the first layer's input.
MAX_LEVELS = 1000
# A level seen less often is not stored: it may be a person's name, and little is learnt from it.
# A small table could keep no level at that rate, so there a twentieth of the rows is enough.
_LEAST_COUNT, _SMALL_TABLE_SHARE = 5, 1 / 20
# A category whose stored levels cover less of its cells than this is a column of names.
_LEAST_COVER = 0.1
# Values of this many words on average, most of them rare, are remarks.
_SENTENCE_WORDS = 4
# With fewer values than this, a pattern in them may be chance.
_ENOUGH_VALUES = 20
# Looking at more distinct values than this would take time, and not change a column's type.
_VALUES_THAT_DECIDE = 10_000
# The share of cells like A536 that shows a column of digits to be codes, not mistyped numbers.
_CODE_SHARE = 0.1
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^(index|idx|no\.?|nr\.?|#)$"
    r"|^(row|serial|record|case|order|invoice|account|customer)[\W_]?(no\.?|nr|num|number|id)$)"
    r"|[a-z](Id|ID)$"
)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def guess_type(cells: Cells) -> tuple[str, str]:
    """`number`, `date` or `category`, and the unit of the numbers.

    Most cells decide, so that a stray word is reported and does not change the type.
    """
    if cells.holds_dates:
        return "date", ""
    if cells.is_categorical:
        return "category", ""
    if cells.holds_numbers:
        return "number", ""
    filled = ~among(cells.texts, MISSING_VALUE)
    texts, counts = cells.texts.filter(filled), cells.counts[filled]
    if len(texts) > _VALUES_THAT_DECIDE:
        commonest = np.argsort(-counts, kind="stable")[:_VALUES_THAT_DECIDE]
        texts, counts = texts.take(commonest), counts[commonest]
    if not len(texts):
        return ("category" if len(find_levels(cells).names) > 1 else "number"), ""

    def most(chosen: np.ndarray) -> bool:
        return bool(chosen.mean() > 0.5 or counts[chosen].sum() >= counts.sum() / 2)

    if not matches(texts, "(?i)[0-9０-９]|^(true|false)$").any():
        return "category", ""
    if most(look_like_dates(texts)):
        return "date", ""
    numerals = Numerals.of(texts)
    unit = unit_of(numerals)
    signed = np.isin(numerals.units, [found for found in set(numerals.units) if is_sign(found)])
    numbers = numerals.valid & (signed | (not is_sign(unit)))
    if most(numbers) and not _are_codes(texts, counts):
        return "number", unit
    return "category", ""


def unit_of(numerals: Numerals) -> str:
    """The commonest unit. A word is one only if it cannot be part of a category such as `4G`."""
    worded = numerals.valid & (numerals.units != "")
    if not worded.any():
        return ""
    units, counts = np.unique(numerals.units[worded].astype(str), return_counts=True)
    unit, count = str(units[counts.argmax()]), counts.max()
    everywhere = count == len(worded) > 1 and numerals.spaced.all()
    mostly = count >= max(_ENOUGH_VALUES, len(worded) / 2)
    return unit if is_sign(unit) or everywhere or mostly else ""


def category(name: str, cells: Cells, may_leave_out: bool) -> Column:
    levels, rows = find_levels(cells), len(cells.values)
    filled = int(levels.counts.sum())
    least = np.clip(int(rows * _SMALL_TABLE_SHARE), 2, _LEAST_COUNT)
    kept = min(MAX_LEVELS, int((levels.counts >= least).sum()))
    found = len(levels.names)

    def reason() -> Reason | None:
        if not filled:
            return "empty"
        if found == 1 and filled == rows:
            return "constant"
        words = pc.mean(pc.count_substring(pa.array(levels.names, pa.string()), " ")).as_py() + 1
        if words >= _SENTENCE_WORDS and (levels.counts < least).mean() > 0.5:
            return "free text"
        if found == rows or (is_id_name(name) and found > filled / 2):
            return "id"
        repeated = levels.counts[levels.counts >= least].sum()
        return "no value repeats" if repeated < _LEAST_COVER * filled else None

    if may_leave_out and (why := reason()):
        return Column(name, "ignore", why, rows - filled)
    names = levels.names[:kept].tolist()
    return Column(name, "category", None, rows - filled, names, found - kept, levels.cased)


def reason_to_leave_out(name: str, values: np.ndarray, may_be_id: bool) -> Reason | None:
    """Why a column of numbers or dates holds nothing to learn from, if that is so."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        return "empty"
    if low == high and not np.isnan(values).any():
        return "constant"
    named = is_id_name(name)
    counts_rows = len(values) >= _ENOUGH_VALUES and low in (0, 1) and high - low == len(values) - 1
    if not (may_be_id and (named or counts_rows) and (values == np.rint(values)).all()):
        return None
    distinct = len(np.unique(values))
    return "id" if distinct == len(values) or (named and distinct > len(values) / 2) else None


def _are_codes(texts: pa.Array, counts: np.ndarray) -> bool:
    """Postcodes and ticket numbers: digits with a zero in front, or often with a letter."""
    digits, lettered = matches(texts, "^[0-9]+$"), matches(texts, r"^[A-Z].*[0-9]")
    if (
        lettered.sum() >= _ENOUGH_VALUES / 2
        and counts[lettered].sum() >= _CODE_SHARE * counts.sum()
    ):
        return True
    padded = matches(texts, "^0[0-9]+$")
    return bool((digits | lettered).all() and counts[padded].sum() > 1)
