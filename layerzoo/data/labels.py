"""Labels: numbers or words, with NaN or `None` for a row that has none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerzoo.data.guessing import guess_type
from layerzoo.data.parsing import Parser
from layerzoo.data.table import Cells, Table, among, matches, to_arrow
from layerzoo.data.words import MISSING_VALUE, find_levels

# Up to this many distinct numbers may well be the names of classes.
FEW_CLASSES = 20
# A float64 cannot keep apart longer runs of digits, which are names.
_LONG_DIGITS = "^[0-9]{16,}$"


def labels_of_columns(
    parser: Parser, positions: Sequence[int], types: Mapping[int, str]
) -> np.ndarray:
    columns = [_labels_of(parser, at, types.get(at)) for at in positions]
    return np.stack(columns, axis=1) if columns[1:] else columns[0]


def labels_of_values(values: Any) -> np.ndarray:
    """Labels given as an array, a list or a series, of any rank."""
    labels = np.asarray(values)
    if labels.dtype.kind not in "OSUT" or labels.ndim == 0 or not labels.size:
        return labels
    if not isinstance(values, np.ndarray):
        labels = np.asarray(values, object)  # NumPy would spell a NaN among words as "nan".
    flat = labels.reshape(len(labels), -1)
    parser = Parser(Table.of("The list of labels", None, [to_arrow(c.tolist()) for c in flat.T]))
    typed = labels_of_columns(parser, range(flat.shape[1]), {})
    parser.check()
    return typed.reshape(labels.shape)


def _labels_of(parser: Parser, at: int, told: str | None) -> np.ndarray:
    cells, written = parser.table.columns[at], parser.table.written
    if cells.is_categorical:
        cells = Cells(cells.decoded())
    if cells.holds_numbers and told != "category":
        stored = cells.values.to_numpy()
        if stored.dtype.kind in "biuf" and not written:
            return stored
        return whole_if_possible(cells.numbers())
    if told == "number" or (not told and _are_numbers(cells, written)):
        values = parser.numbers(at, guess_type(cells)[1])
        return whole_if_possible(values[parser.table.columns[at].codes])
    levels = find_levels(cells)
    return np.array([*levels.names, None], object)[levels.positions[parser.table.columns[at].codes]]


def _are_numbers(cells: Cells, written: bool) -> bool:
    if guess_type(cells)[0] != "number":
        return False
    filled = ~among(cells.texts, MISSING_VALUE)
    texts, counts = cells.texts.filter(filled), cells.counts[filled]
    if among(texts, ["true", "false"]).all() or matches(texts, _LONG_DIGITS).any():
        return False
    whole, few = matches(texts, "^-?[0-9]+$"), len(texts) <= FEW_CLASSES
    words = matches(texts, r"[\pL+]") & ~matches(texts, "[0-9][eE][-+]?[0-9]|^[+]")
    if few and words.any() and (whole | words).all() and counts[words].min() > 1:
        return False  # They are classes such as 1, 2, 3 and "more".
    # Text that a program gave as text names classes, unless it was evidently read from a file.
    has_markers = (~filled & matches(cells.texts, ".")).any()
    return bool(written or has_markers or words.any() or not (few or whole.all()))


def are_whole(values: np.ndarray) -> bool:
    """Whether int64 can hold them."""
    return bool((values == np.rint(values)).all() and np.abs(values).max() < 2**63)


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    return values.astype("int64") if are_whole(values) else values
