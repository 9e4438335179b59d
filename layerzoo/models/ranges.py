"""Noticing that new data is on another scale than the training data, as if scaled by hand."""

from typing import Literal

import numpy as np

from layerzoo.data import Dataset
from layerzoo.errors import LayerzooError
from layerzoo.records import Inputs

# Values that reach this far from zero cannot be mistaken for fractions or standard scores.
_LARGE = 8
# Scaled rows stay about this close to zero: fractions a little past 1, and most standard scores.
_FRACTIONS_REACH, _SCORES_REACH = 1.25, 2.5
# Intensities are on another scale if a typical row passes their range by this many times its
# width, or if this share of the values lies well below it.
_FAR_ABOVE, _SHARE_BELOW = 3, 0.4
# A few rows of measurements may be small by chance.
_ENOUGH_ROWS = 20
_SAMPLE_VALUES, _SAMPLE_ROWS = 2**18, 256


def levels_of(
    dataset: Dataset, kind: str | None, low: float, high: float
) -> Literal["whole", "fractions", "units"] | None:
    """How training data is written, where another way would be a likely mistake."""
    if kind not in ("intensities", "measurements"):
        return None
    sample = _numbers(dataset)
    if kind == "measurements":
        return "units" if (_sizes(sample) >= _LARGE).sum() > 1 else None
    whole = (sample == np.rint(sample)).all()
    if low >= 0 and whole and high >= _LARGE and not (sample.max(axis=1) == 1).any():
        return "whole"
    return "fractions" if low >= 0 and high <= 1 and not whole else None


def check_scale(inputs: Inputs, dataset: Dataset) -> None:
    if not inputs.levels or not np.isfinite(sample := _numbers(dataset)).all():
        return
    whole = (sample == np.rint(sample)).all()
    if inputs.levels == "units":
        if len(sample) >= _ENOUGH_ROWS and not whole and _sizes(sample).max() < _SCORES_REACH:
            raise LayerzooError(
                f"The model was trained on measurements in their own units, and {dataset.name} "
                "seems to be standardised or scaled. Give it raw rows: it scales them itself."
            )
        return
    least, peak, span = sample.min(), sample.max(), inputs.high - inputs.low
    varied = (sample.max(axis=1) > sample.min(axis=1)).any()
    if inputs.levels == "whole":
        trained = f"whole numbers from {inputs.low:g} to {inputs.high:g}"
        if 0 < peak <= _FRACTIONS_REACH and least >= 0 and _peak(dataset) <= _FRACTIONS_REACH:
            raise LayerzooError(
                f"The model was trained on {trained}, and {dataset.name} lies in [0, {peak:.3g}]. "
                f"Multiply it by {inputs.high:g}: models take raw rows."
            )
        below = not whole and least < 0 and np.abs(sample).mean() < min(1.0, span / _LARGE)
    else:
        trained = "fractions in [0, 1]"
        if varied and whole and peak >= _LARGE:
            raise LayerzooError(
                f"The model was trained on {trained}, and {dataset.name} has whole numbers up to "
                f"{peak:g}. Divide it as the training data was, for pixels by 255."
            )
        below = (sample < inputs.low - span / 3).mean() >= _SHARE_BELOW
    # Most rows must be far out. One odd row beside an ordinary one is no change of scale.
    far = inputs.high + _FAR_ABOVE * span
    above = peak > far and (np.quantile(sample, 0.9, axis=1) > far).mean() > 0.5
    if varied and (below or above):
        raise LayerzooError(
            f"The model was trained on {trained}, and {dataset.name} runs from {least:.3g} to "
            f"{peak:.3g}. Put it on the scale of the training data: models take raw rows."
        )


def _numbers(dataset: Dataset) -> np.ndarray:
    """Some rows of the columns of numbers, with a column's largest for its missing cells."""
    rows = dataset.rows
    count = min(_SAMPLE_ROWS, max(_ENOUGH_ROWS, _SAMPLE_VALUES // rows.columns))
    sample = rows.sample(count).dense(slice(None))
    if dataset.schema is None:
        return sample
    sample = sample[:, [column.type == "number" for column in dataset.schema.placed]]
    return np.where(np.isnan(sample), np.nan_to_num(np.fmax.reduce(sample, axis=0)), sample)


def _sizes(sample: np.ndarray) -> np.ndarray:
    return np.median(np.abs(sample), axis=0)


def _peak(dataset: Dataset) -> float:
    return max(np.fmax.reduce(dataset.rows.dense(part), None) for part in dataset.rows.slices())
