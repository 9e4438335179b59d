"""What a model remembers of its raw input, and the check of new rows against it."""

from typing import Any, Literal

import numpy as np

from layerzoo.data import Dataset, read
from layerzoo.data.dataset import check_finite
from layerzoo.data.summary import Summary
from layerzoo.errors import LayerzooError
from layerzoo.models.precision import with_origin
from layerzoo.records import Inputs

# Data on at least this many whole levels cannot be mistaken for fractions.
_MANY_LEVELS = 8


def describe_inputs(
    dataset: Dataset, summary: Summary, intensities: bool, origin: list[float] | None, dtype: Any
) -> Inputs:
    """`summary` is of the rows less their `origin`."""
    low = float(with_origin(summary.low, origin).min())
    high = float(with_origin(summary.high, origin).max())
    levels: Literal["whole", "fractions"] | None = None
    if intensities and low >= 0 and not origin:
        brightest = summary.sample.max(axis=1)
        if summary.whole_numbers and high >= _MANY_LEVELS and not (brightest == 1).any():
            levels = "whole"
        elif high <= 1 and not summary.whole_numbers:
            levels = "fractions"
    return Inputs(
        dataset.rows.columns,
        dataset.shape,
        low,
        high,
        levels,
        dataset.names,
        list(dataset.label_names),
        dataset.id_name,
        origin,
        dtype,
    )


def read_for(inputs: Inputs, data: Any, label: Any = None, id: str | None = None) -> Dataset:
    """Read data for a model: with its columns, in its order, and on its scale."""
    dataset = read(data, label=label, id=id, like=inputs)
    is_one_example = getattr(data, "shape", None) in ((inputs.columns,), inputs.shape)
    if dataset.rows.columns != inputs.columns and isinstance(data, np.ndarray) and is_one_example:
        dataset = read(data[None])
    rows = dataset.rows
    if rows.columns != inputs.columns:
        raise LayerzooError(
            f"The model takes rows of {inputs.columns:,} columns, and {dataset.name} has "
            f"{rows.columns:,}. Give it the columns that it was trained on."
        )
    if inputs.levels:
        _check_levels(inputs, dataset)
    return dataset


def finite_check(dataset: Dataset) -> Any:
    """The `check` for `Rowwise.batches`."""
    return lambda batch, first_row: check_finite(batch, first_row, dataset.name, dataset.names)


def _check_levels(inputs: Inputs, dataset: Dataset) -> None:
    first = dataset.rows.dense(next(dataset.rows.slices(256)))
    peak = first.max()
    if inputs.levels == "whole" and 0 < peak <= 1 and first.min() >= 0:
        if all(dataset.rows.block(part).max() <= 1 for part in dataset.rows.slices()):
            raise LayerzooError(
                f"The model was trained on whole numbers from {inputs.low:g} to {inputs.high:g}, "
                f"and {dataset.name} lies in [0, 1]. Multiply it by {inputs.high:g}: models take "
                "raw rows."
            )
    elif inputs.levels == "fractions" and peak >= _MANY_LEVELS:
        varied = first.max(axis=1) > first.min(axis=1)
        if varied.any() and (first == np.rint(first)).all() and np.isfinite(peak):
            raise LayerzooError(
                f"The model was trained on fractions in [0, 1], and {dataset.name} has whole "
                f"numbers up to {peak:g}. Divide it as the training data was, for pixels by 255."
            )
