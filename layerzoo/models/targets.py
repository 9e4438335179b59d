"""The user's labels, and the task that they imply."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from layerzoo.data import Dataset
from layerzoo.data.labels import FEW_CLASSES, are_whole, whole_if_possible
from layerzoo.data.table import spelled, to_arrow
from layerzoo.data.words import keys_of
from layerzoo.errors import LayerzooError, abridge
from layerzoo.options import Positive, check_value
from layerzoo.records import TaskName

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None

_MOST_CLASSES = 100_000


def known_labels(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a label, and those labels, as numbers if they all are."""
    import pandas as pd

    if dataset.labels is None:
        raise LayerzooError(
            f"{dataset.name} has no labels. Give them as y, or with --label (--validation-label "
            "for validation data); or choose the task 'reconstruct'."
        )
    labels = dataset.labels.reshape(len(dataset.labels), -1)
    rows = np.flatnonzero(~pd.isna(labels).any(axis=1))
    labels = labels[rows, 0] if labels.shape[1] == 1 else labels[rows]
    if labels.dtype.kind not in "biuf":
        labels = (
            np.char.decode(labels, "utf-8")
            if labels.dtype.kind == "S"
            else np.array(labels.tolist())
        )
        labels = labels if labels.dtype.kind in "biuf" else labels.astype(str)
    if labels.dtype.kind == "U":
        filled = (labels != "").reshape(len(labels), -1).all(axis=1)
        rows, labels = rows[filled], labels[filled]
    if not len(rows):
        raise LayerzooError(f"No row of {dataset.name} has a label. Label some.")
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise LayerzooError(f"A label of {dataset.name} is infinite. Correct it, or make it NaN.")
    return rows, labels


def infer_task(labels: np.ndarray) -> TaskName:
    if labels.dtype.kind in "bU":
        return "classify"
    distinct = len(np.unique(labels))
    if not are_whole(labels) or (labels.ndim > 1 and distinct > 2):
        return "regress"
    if labels.ndim == 1 and distinct <= FEW_CLASSES and (distinct < len(labels) or distinct <= 2):
        return "classify"
    # Classes are numbered without gaps, and have several rows each.
    numbered = (
        distinct == float(labels.max()) - float(labels.min()) + 1 and distinct <= len(labels) / 2
    )
    if labels.ndim == 1 and distinct > max(FEW_CLASSES, len(labels) / 5) and not numbered:
        return "regress"
    raise LayerzooError(
        f"The labels take {distinct:,} whole values, so they could be classes or amounts. "
        "Choose the task 'classify' (with one label a row) or 'regress'."
    )


def classes_of(labels: np.ndarray) -> np.ndarray:
    if labels.ndim > 1:
        raise LayerzooError(
            f"Classifying takes one label a row, and these have {labels.shape[1]}. Give the class "
            "itself."
        )
    classes = np.unique(labels)
    if len(classes) < 2:
        raise LayerzooError(
            f"The labels have only one class, {classes[0].item()!r}. Give examples of at least two."
        )
    if len(classes) > _MOST_CLASSES:
        raise LayerzooError(
            f"There are {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. Merge some, "
            "or regress."
        )
    # Missing labels turn whole numbers into floats.
    return whole_if_possible(classes) if classes.dtype.kind in "iuf" else classes


def positions_in(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's class, or -1. `3`, `3.0` and `"3"` are one label, as are `True` and `"true"`."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    found = np.full(len(distinct), -1)
    # An exact match comes last, and so wins where classes differ only in their spelling.
    for spell in (_keys, lambda values: list(map(str, values.tolist()))):
        position_of = {key: position for position, key in enumerate(spell(classes))}
        found[:] = [position_of.get(*pair) for pair in zip(spell(distinct), found, strict=True)]
    return found[inverse]


def class_weights(given: ClassWeight, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The weight of each class. `counts` are their labelled rows."""
    weights = np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return counts.mean() / counts
    if given is not None and not isinstance(given, Mapping):
        raise LayerzooError(
            f"class_weight cannot be {given!r:.60}. Give 'balanced', or a dict of classes' weights."
        )
    for label, weight in (given or {}).items():
        if (position := positions_in(classes, np.array([label]))[0]) < 0:
            raise LayerzooError(
                f"There is no class {label!r} to weigh. Choose from: {abridge(classes)}."
            )
        weights[position] = check_value(f"weight of {label!r}", weight, Positive)
    return weights


def _keys(labels: np.ndarray) -> list[str]:
    keys = keys_of(to_arrow([spelled(label) for label in labels.tolist()])).to_pylist()
    return [{"true": "1", "false": "0"}.get(key, key) for key in keys]


def amounts(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "U":
        raise LayerzooError(
            "Regression needs numbers, and some labels are text. Correct them, or classify."
        )
    return labels.reshape(len(labels), -1).astype("float64")
