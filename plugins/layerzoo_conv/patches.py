"""Cutting images into patches."""

import math
from typing import Any

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, Positive

# This share of the images' variance keeps a flat patch from being stretched to full contrast.
_CONTRAST_FLOOR = 0.1
# The covariance comes from so many values of patches, and from no fewer images than this.
_SAMPLE_VALUES, _FEWEST_IMAGES = 2**25, 64
# Whitening takes time in the cube of a patch's values.
_MOST_VALUES = 8192
# The usual side and softness. Grey pixels say less each, and their finest detail is mostly noise.
_IN_COLOUR, _IN_GREY = (4, 0.05), (7, 0.5)
# A patch spans at most this share of an image, by default.
_LARGEST_SHARE = 1 / 3


class Patches(lz.LayerBase):
    """Cuts each image into small squares. The layers up to the next pool get one square a row.

    h = ((p − mean(p)) / √(var(p) + floor) − centre) (C + εI)^(−1/2), for each patch p, where
    `centre` and C are the mean and the covariance of the patches so normalised.

    Coates, Lee and Ng, "An Analysis of Single-Layer Networks in Unsupervised Feature Learning".

    Args:
        size: The side of a patch, in pixels. By default 4 in colour, and 7 in grey.
        stride: The distance between neighbouring patches.
        shrink: Images are first made so many times smaller, by averaging.
        normalise: Whether each patch loses its own brightness and contrast.
        whiten: Whether the values of a patch are decorrelated.
        softness: ε, as a share of the mean variance. More leaves faint detail faint. By default
            0.05 in colour, and 0.5 in grey.
        sample: How many patches the layers above learn from.
    """

    def __init__(
        self,
        size: Count | None = None,
        stride: Count = 1,
        shrink: Count = 1,
        normalise: bool = True,
        whiten: bool = True,
        softness: Positive | None = None,
        sample: Count = 100_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if softness and not whiten:
            raise lz.LayerzooError("softness is an option of whitening. Leave it out, or whiten.")
        self.size: Any = size
        self.softness: Any = softness
        self.stride, self.shrink, self.sample = stride, shrink, sample
        self.normalise, self.whiten = normalise, whiten

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        *sides, channels = profile.shape or (1, 1)
        size, softness = _IN_GREY if channels == 1 else _IN_COLOUR
        fitting = max(2, round(min(sides) // self.shrink * _LARGEST_SHARE))
        return {"size": min(size, fitting), "softness": softness if self.whiten else None}

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        if not profile.shape:
            raise lz.LayerzooError(
                f"patches needs images, and gets flat rows of {profile.columns:,} numbers. Put it "
                "first or after a pool, and give image files or an array of the shape "
                "(images, height, width) or (images, height, width, colours)."
            )
        height, width = (side // self.shrink for side in profile.shape[:2])
        if self.size > min(height, width):
            raise lz.LayerzooError(
                f"A patch of {self.size} × {self.size} does not fit in {height} × {width} pixels. "
                "Lower its size, and check that any colours are on the last axis."
            )
        if (values := self.size**2 * profile.shape[2]) > _MOST_VALUES:
            raise lz.LayerzooError(
                f"A patch would have {values:,} values, and the limit is {_MOST_VALUES:,}. Lower "
                "its size, or the units below it."
            )
        if self.normalise and values == 1:
            raise lz.LayerzooError(
                "A patch of one value has no contrast. Raise its size, or set normalise=false."
            )
        positions = tuple((side - self.size) // self.stride + 1 for side in (height, width))
        count = min(self.sample, profile.rows * math.prod(positions))
        return lz.Profile(count, values, positions=positions)

    def working_bytes(self) -> int:
        cut = math.prod(self._patches.positions) * self._patches.row_bytes
        return 3 * (self.input_profile.row_bytes + cut)

    def build(self, input_shape: tuple[int | None, int]) -> None:
        values = self._patches.columns
        self.kernel = self.add_pretrain_weight((values, values), "identity", name="kernel")
        self.bias = self.add_pretrain_weight((values,), name="bias")
        self.floor = self.add_pretrain_weight((), "ones", name="floor")

    def call(self, x: Tensor) -> Tensor:
        patches = self._cut(x)
        if self.normalise:
            patches -= ops.mean(patches, axis=1, keepdims=True)
            patches *= ops.rsqrt(ops.mean(patches * patches, axis=1, keepdims=True) + self.floor)
        return ops.matmul(patches, self.kernel) + self.bias if self.whiten else patches

    def pretrain_start(self, data: lz.TrainingData) -> None:
        values = self._patches.columns
        each = values * math.prod(self._patches.positions)
        images = data.sample(max(_FEWEST_IMAGES, _SAMPLE_VALUES // each))
        self.floor.assign(_CONTRAST_FLOOR * images.var() or 1.0)
        if not self.whiten:
            return
        count, sums, products = 0, np.zeros(values), np.zeros((values, values))
        for some in np.array_split(images, min(len(images), _FEWEST_IMAGES)):
            patches = np.asarray(self.call(some), "float64")
            count, sums = count + len(patches), sums + patches.sum(axis=0)
            products += patches.T @ patches
        centre = sums / count
        variances, axes = np.linalg.eigh(products / count - np.outer(centre, centre))
        variances = np.maximum(variances, 0)
        gains = (variances + (self.softness * variances.mean() or 1.0)) ** -0.5
        self.kernel.assign(whitening := (axes * gains) @ axes.T)
        self.bias.assign(-centre @ whitening)

    def _cut(self, x: Tensor) -> Tensor:
        """By slices. On a CPU, a convolution of so few channels is dozens of times slower."""
        images, shape = ops.reshape(x, (-1, *self.input_profile.shape)), self._patches
        if self.shrink > 1:
            images = ops.average_pool(images, self.shrink, self.shrink, data_format="channels_last")
        down, across = (
            [slice(at, at + self.stride * (count - 1) + 1, self.stride) for at in range(self.size)]
            for count in shape.positions
        )
        lines = ops.concatenate([images[:, :, part] for part in across], axis=3)
        patches = ops.concatenate([lines[:, part] for part in down], axis=3)
        return ops.reshape(patches, (-1, shape.columns))

    @property
    def _patches(self) -> lz.Profile:
        return self.output_profile(self.input_profile)
