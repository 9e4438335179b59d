"""Columns that lie so far from zero that float32 would blur them, such as Unix times."""

from typing import Literal

import numpy as np

from layerzoo.data import Rows

# float32 rounds a value by up to 6e-8 of its size. In a column this many times further from zero
# than it is wide, that is 1.5e-5 of its width, which a layer's sums can carry past 1e-4.
_FAR = 256
_NOTICEABLE = 6e-8 * _FAR
# Enough to place a column's middle and its width.
_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**18, 32, 2000


def find_origin(rows: Rows) -> tuple[list[float] | None, Literal["float32", "float64"]]:
    """What to subtract from each column while it is still float64, or `None` if all are near
    enough to zero. Also the type that holds the raw rows well enough."""
    if rows.expands:
        return None, "float32"
    count = min(max(_FEWEST_ROWS, _SAMPLE_VALUES // rows.columns), _MOST_ROWS)
    sample = np.asarray(rows.sample(count).raw(slice(None)), "float64")
    with np.errstate(all="ignore"):  # NaN and infinity are reported where the rows are checked.
        least, low, middle, high, most = np.quantile(sample, [0, 0.1, 0.5, 0.9, 1], axis=0)
        width = np.where(high > low, high - low, most - least)
        far = (width > 0) & (np.abs(middle) > _FAR * width)
        blurred = far & (np.abs(sample.astype("float32") - sample) > _NOTICEABLE * width).any(
            axis=0
        )
    origin = np.where(far, middle, 0).tolist() if far.any() else None
    return origin, "float64" if blurred.any() else "float32"


def with_origin(values: np.ndarray, origin: list[float] | None) -> np.ndarray:
    """Outputs in the user's units again. They are float64 if there is an origin to add."""
    return values if origin is None else values + np.array(origin)
