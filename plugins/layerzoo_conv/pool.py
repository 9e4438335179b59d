"""Gathering the codes of all patches into one row for each image."""

import math
from typing import Any

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count

_USUAL_GRID, _MOST_CODES = 3, 4_000_000
# A square root is infinitely steep at zero, so it is straight below about this value.
_KNEE = 1e-4
# The means and spreads come from this many images, or fewer if their codes would pass these values.
_SAMPLE_IMAGES, _SAMPLE_VALUES = 1000, 2**25
# This share of the mean spread is added to each, so that a unit that hardly fires stays small.
_SPREAD_FLOOR = 0.1


class Pool(lz.LayerBase):
    """Averages each unit over a grid of regions of the image. It ends what patches began.

    h = (√a − mean) / spread, where a is a unit's average in a region, and the root keeps its sign.
    A position counts in the regions whose middles are nearest, and the more the nearer it is, so
    that a small shift of the image changes the codes little.

    Args:
        grid: The regions along each side. By default 3.
    """

    def __init__(self, grid: Count | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid: Any = grid

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        return {"grid": min((_USUAL_GRID, *profile.positions))}

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        if not profile.positions:
            raise lz.LayerzooError("pool has no patches to gather. Put patches before it.")
        if self.grid > min(profile.positions):
            height, width = profile.positions
            raise lz.LayerzooError(
                f"pool cannot make a grid of {self.grid} × {self.grid} from {height} × {width} "
                f"patches. Set grid to at most {min(height, width)}."
            )
        shape = (self.grid, self.grid, profile.columns)
        if math.prod(shape) > _MOST_CODES:
            raise lz.LayerzooError(
                f"pool would give {math.prod(shape):,} codes, and the limit is {_MOST_CODES:,}. "
                "Lower its grid, or make the layer below it narrower."
            )
        return lz.Profile(profile.rows, math.prod(shape), shape=shape)

    def rows_needed(self, profile: lz.Profile) -> int:
        fitting = _SAMPLE_VALUES // self.output_profile(profile).columns
        return min(profile.rows, _SAMPLE_IMAGES, fitting)

    def working_bytes(self) -> int:
        return 2 * self.input_profile.row_bytes

    def build(self, input_shape: tuple[int | None, int]) -> None:
        self.units = self.output_profile(self.input_profile).columns
        self.mean = self.add_pretrain_weight((self.units,), name="mean")
        self.gain = self.add_pretrain_weight((self.units,), "ones", name="gain")

    def call(self, x: Tensor) -> Tensor:
        (height, width), units = self.input_profile.positions, self.input_profile.columns
        strips = ops.matmul(self._windows(width), ops.reshape(x, (-1, width, units)))
        strips = ops.reshape(strips, (-1, height, self.grid * units))
        regions = ops.matmul(self._windows(height), strips)
        averages = ops.reshape(regions, (-1, self.units))
        return (averages * ops.rsqrt(ops.abs(averages) + _KNEE) - self.mean) * self.gain

    def anomaly(self, x: Tensor) -> Tensor:
        """The codes are standardised, so their mean square is the distance from the usual image."""
        return ops.mean(ops.square(self.call(x)), axis=1)

    def pretrain_end(self, data: lz.TrainingData) -> None:
        codes = data.codes()
        spreads = codes.std(axis=0)
        self.mean.assign(codes.mean(axis=0))
        self.gain.assign(1 / (spreads + (_SPREAD_FLOOR * spreads.mean() or 1.0)))

    def _windows(self, positions: int) -> np.ndarray:
        """The weight of each position along one side, in each region along it."""
        places = (np.arange(positions) + 0.5) * self.grid / positions
        weights = np.maximum(0, 1 - np.abs(places - (np.arange(self.grid)[:, None] + 0.5)))
        return (weights / weights.sum(axis=1, keepdims=True)).astype("float32")
