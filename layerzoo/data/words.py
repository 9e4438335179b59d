"""Words in cells: the ways to write "missing", and the spellings that mean one value."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.data.table import Cells, among, matches

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = ("", "?", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", *_SPREADSHEET_ERRORS)
# These can be real categories, but no number or date.
MISSING_VALUE = (*MISSING, "none", "-", "--", "–", "—", ".", "..", "n.a.", "#na", "#nv")

# Spellings with one key are one value. The exported graph applies the same rules, in this order.
KEY_RULES = (
    (r"[\s\pZ\x00]+", " "),
    (r"^ | $", ""),
    (r"^0*([0-9]+?)(\.0*)?$", r"\1"),  # Spreadsheets turn 007 into 7, and pandas turns 7 into 7.0.
    (r"([^0-9.])\.$", r"\1"),
)

# Only codes this short can differ by their case alone, as letters and genotypes do.
_LONGEST_CODE = 2
# A spelling that is this many times rarer than another is a slip of the hand.
_SLIP = 4


def keys_of(texts: pa.Array, cased: bool = False) -> pa.Array:
    keys = texts if pc.all(pc.string_is_ascii(texts)).as_py() else _normalised(texts)
    for pattern, replacement in KEY_RULES:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys if cased else pc.utf8_lower(keys)


@dataclass
class Levels:
    """The values of a column of words, commonest first, each in its commonest spelling.

    Attributes:
        positions: For each of the column's distinct texts, its level, or -1 if it is missing.
    """

    names: np.ndarray
    counts: np.ndarray
    positions: np.ndarray
    cased: bool


def find_levels(cells: Cells) -> Levels:
    missing = among(cells.texts, MISSING)
    if not missing.all() and matches(cells.texts, "^[A-Z]{2,4}$")[~missing].all():
        # Among such codes, NA is North America or Namibia.
        pairs = matches(cells.texts, "^[A-Z]{2}$")
        missing = missing & ~(pairs & (pairs[~missing].sum() >= 2))
    present = np.flatnonzero(~missing)
    # Sorted, so that the order of the rows does not choose between equally common spellings.
    present = present[pc.sort_indices(cells.texts.take(present)).to_numpy()]
    present = present[np.argsort(-cells.counts[present], kind="stable")]
    texts, counts = cells.texts.take(present), cells.counts[present]

    cased = _case_matters(texts, counts)
    keys = keys_of(texts, cased).dictionary_encode()
    groups = keys.indices.to_numpy()
    totals = np.bincount(groups, counts).astype("int64")
    order = np.lexsort((pc.rank(keys.dictionary).to_numpy(), -totals))
    commonest = np.unique(groups, return_index=True)[1]
    positions = np.full(len(missing), -1)
    positions[present] = np.argsort(order)[groups]
    names = _normalised(texts.take(commonest[order]), "NFC").to_numpy(zero_copy_only=False)
    return Levels(names, totals[order], positions, cased)


def positions_among(texts: pa.Array, levels: list[str], cased: bool) -> np.ndarray:
    """Each text's position in `levels`: one past the last if it is new, and NaN if missing."""
    known = keys_of(pa.array(levels, pa.string()), cased)
    found = pc.index_in(keys_of(texts, cased), known).fill_null(-1).to_numpy()
    return np.where(found >= 0, found, np.where(among(texts, MISSING), np.nan, len(levels)))


def _normalised(texts: pa.Array, form: Literal["NFC", "NFKC"] = "NFKC") -> pa.Array:
    return pa.array([unicodedata.normalize(form, text) for text in texts.to_pylist()], pa.string())


def _case_matters(texts: pa.Array, counts: np.ndarray) -> bool:
    if not len(texts) or pc.max(pc.utf8_length(texts)).as_py() > _LONGEST_CODE:
        return False
    commonest: dict[str, tuple[str, int]] = {}
    for text, count in zip(keys_of(texts, cased=True).to_pylist(), counts, strict=True):
        spelling, most = commonest.setdefault(text.lower(), (text, count))
        if text != spelling and count > 1 and count * _SLIP >= most:
            return True
    return False
