"""What each unit of a first layer stands for: its columns, and the rows in which it fires."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from layerzoo.analysis.explanation import Explanation, Unit
from layerzoo.data import Dataset
from layerzoo.errors import LayerzooError
from layerzoo.models.finetuned import encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.options import Count, check_value
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

# A unit's labels are counted among this share of the rows, those in which it fires most. The
# bounds keep enough rows to count, and few enough to be the unit's own.
_STRONGEST_SHARE, _FEWEST_STRONGEST, _MOST_STRONGEST = 0.01, 10, 200
_MOST_LABELS_SHOWN = 3
# Two units whose loadings have a higher cosine than this tell a reader the same.
_ALIKE = 0.75
_BATCH_ROWS, _BATCH_VALUES = 8192, 2**22


def explain(
    model: Model | Ref | str,
    data: Any,
    y: Any = None,
    *,
    columns: int = 10,
    rows: int = 10,
    **reading: Any,
) -> Explanation:
    """Describe each unit of the first layer as a bicluster: some columns, and some rows.

    A column's loading is its covariance with the unit's code, after the model's own scaling and
    with the code standardised. So it is defined for any dense layer, and needs no decoder.

    Args:
        y: The labels, unless the data has its own or `label=` names them.
        columns: How many columns to name for each unit.
        rows: How many rows to name for each unit.
        reading: The options of `lz.read`.
    """
    stack = encoder_of(as_model(model))
    columns, rows = check_value("columns", columns, Count), check_value("rows", rows, Count)
    if stack.stages[0].is_sparse:
        raise LayerzooError(
            f"The first layer, {stack.stages[0].record.layer}, has sparse codes that stand for "
            "rows and not for columns. Explain a stack that starts with a dense layer, as rfn is."
        )
    if stack.stages[0].output_profile.positions:
        raise LayerzooError(
            "This stack works on patches, so its units stand for no columns. Draw them with "
            "plot and the kind filters."
        )
    dataset = stack.read(data, y=y, **reading)
    dataset.check_finite()
    counted = int(np.clip(_STRONGEST_SHARE * len(dataset.rows), _FEWEST_STRONGEST, _MOST_STRONGEST))
    tally = _tally(stack, dataset, max(rows, counted))
    loadings, names = tally.loadings(), stack.input_names()
    # In counts, a unit is known by what its rows have, not by what they lack.
    ranking = loadings if stack.stages[0].record.input.counts else np.abs(loadings)

    def describe(unit: int, like: int | None) -> Unit:
        leading = np.argsort(-ranking[:, unit], kind="stable")[:columns]
        strongest = tally.strongest[unit][tally.strengths[unit] > tally.threshold]
        return Unit(
            number=unit,
            share=float(tally.firing[unit] / tally.rows),
            columns=[
                (names[at], float(loadings[at, unit])) for at in leading if ranking[at, unit] > 0
            ],
            rows=(strongest if dataset.ids is None else dataset.ids[strongest])[:rows].tolist(),
            labels=_labels_among(dataset, strongest[:counted]),
            like=like,
            positions=(strongest[:rows].tolist(), leading.tolist()),
        )

    return Explanation([describe(*pair) for pair in _in_order(loadings)], stack, dataset)


def _in_order(loadings: np.ndarray) -> list[tuple[int, int | None]]:
    """Each unit, and the stronger one that it repeats. Those that repeat none come first."""
    strengths = np.linalg.norm(loadings, axis=0)
    cosines = (axes := loadings / np.maximum(strengths, 1e-30)).T @ axes
    distinct: list[int] = []
    repeats: list[tuple[int, int | None]] = []
    for unit in np.argsort(-strengths, kind="stable").tolist():
        if distinct and cosines[unit, distinct].max() > _ALIKE:
            repeats.append((unit, distinct[cosines[unit, distinct].argmax()]))
        else:
            distinct.append(unit)
    return [*((unit, None) for unit in distinct), *repeats]


@dataclass
class _Tally:
    """Sums over the rows so far, and for each unit the rows with its highest codes."""

    threshold: float
    strongest: np.ndarray
    strengths: np.ndarray
    rows: int = 0
    x: Any = 0.0
    h: Any = 0.0
    hh: Any = 0.0
    xh: Any = 0.0
    firing: Any = 0

    def add(self, x: Any, h: np.ndarray, kept: int) -> None:
        numbers = np.broadcast_to(np.arange(self.rows, self.rows + len(h)), h.T.shape)
        strengths = np.hstack([self.strengths, h.T])
        self.strengths, best = map(np.asarray, ops.top_k(strengths, min(kept, strengths.shape[1])))
        self.strongest = np.take_along_axis(np.hstack([self.strongest, numbers]), best, axis=1)
        self.rows += len(h)
        self.firing += (h > self.threshold).sum(axis=0)
        h = h.astype("float64")
        self.x += np.ravel(x.sum(axis=0, dtype="float64"))
        self.h, self.hh, self.xh = self.h + h.sum(0), self.hh + (h * h).sum(0), self.xh + x.T @ h

    def loadings(self) -> np.ndarray:
        mean = self.h / self.rows
        spread = np.sqrt(np.maximum(self.hh / self.rows - mean**2, 0))
        covariances = (self.xh - np.outer(self.x, mean)) / self.rows
        varies = spread > 1e-6 * np.abs(mean)
        return np.divide(covariances, spread, out=np.zeros_like(covariances), where=varies)


def _tally(stack: Stack, dataset: Dataset, kept: int) -> _Tally:
    stage, units = stack.stages[0], stack.units(1)
    # A code that is a probability fires above one half, and any other above zero.
    threshold = 0.5 if stage.output_profile.bounded else 0.0
    tally = _Tally(threshold, np.empty((units, 0), int), np.empty((units, 0), "float32"))
    ragged = stage.takes_ragged_rows and dataset.rows.expands
    widest = units if ragged else max(units, stage.record.input.columns)
    for part in dataset.rows.slices(max(1, min(_BATCH_ROWS, _BATCH_VALUES // widest))):
        some = dataset.subset(part)
        tally.add(stack.input_of(0, some), stack.transform(some, depth=1), kept)
    return tally


def _labels_among(dataset: Dataset, rows: np.ndarray) -> list[tuple[Any, float]]:
    """The commonest labels with their shares. Of amounts, the median."""
    import pandas as pd

    if dataset.labels is None:
        return []
    labels = pd.Series(dataset.labels.reshape(len(dataset.labels), -1)[rows, 0]).dropna()
    if len(labels) and labels.dtype.kind in "iuf" and labels.nunique() > len(labels) / 2:
        return [(f"median {labels.median():.6g}", 1.0)]
    counts = Counter(labels.tolist()).most_common(_MOST_LABELS_SHOWN)
    return [(label, count / len(labels)) for label, count in counts]
