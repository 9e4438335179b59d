"""A dictionary of directions, by spherical k-means."""

from typing import Any

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Natural, Share, Units

_USUAL_UNITS, _MOST_ROWS = 256, 200_000
# A filter with fewer rows than this would nearly copy them. It starts again beside a busy one, this
# far from it.
_FEWEST_MEMBERS, _NUDGE = 5, 0.5
# The responses of a chunk of rows should stay in the processor's cache.
_CHUNK_VALUES = 2**22


class Filters(lz.LayerBase):
    """Rectified responses to the directions in which the rows cluster. It is made for patches.

    h = max(0, (x − mean) W − threshold), where each column of W has length 1 and is the weighted
    mean of the rows that respond most to it.

    Coates and Ng, "Learning Feature Representations with K-means".

    Args:
        units: The number of filters. By default 256.
        rounds: Passes of k-means. With 0 the filters are training rows, drawn at random: the
            control that shows what training is worth.
        active: The share of the training rows' codes that are above zero.
    """

    def __init__(
        self, units: Units | None = None, rounds: Natural = 10, active: Share = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units: Any = units
        self.rounds, self.active, self.stores_training_rows = rounds, active, not rounds

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        return {"units": max(1, min(_USUAL_UNITS, profile.rows // (2 * _FEWEST_MEMBERS)))}

    def rows_needed(self, profile: lz.Profile) -> int:
        return min(profile.rows, _MOST_ROWS)

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        return {"units": (16 * self.units + 12 * self.rows_needed(profile)) * profile.columns}

    def build(self, input_shape: tuple[int | None, int]) -> None:
        shape = (input_shape[-1], self.units)
        self.kernel = self.add_weight(shape=shape, initializer="zeros", name="kernel")
        self.bias = self.add_weight(shape=shape[1:], initializer="zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        return ops.relu(ops.matmul(x, self.kernel) + self.bias)

    def pretrain_start(self, data: lz.TrainingData) -> None:
        rng, rows = np.random.default_rng(self.seed), data.sample(_MOST_ROWS)
        rows = rows - (mean := rows.mean(axis=0, dtype="float64").astype("float32"))
        # A blank patch has no direction, so rows are drawn by their squared lengths.
        luck = rng.exponential(size=len(rows)) / (np.square(rows).sum(axis=1) + 1e-30)
        filters = _of_length_one(rows[np.resize(np.argsort(luck), self.units)])
        chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * self.units // _CHUNK_VALUES))
        for _ in range(self.rounds):
            filters = self._moved(filters, chunks, rng)
        threshold = np.quantile(chunks[0] @ filters.T, 1 - self.active)
        self.kernel.assign(filters.T)
        self.bias.assign(-filters @ mean - threshold)

    def _moved(
        self, filters: np.ndarray, chunks: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        """One round: each row pulls its best filter towards it, as hard as it responds."""
        sums, members = np.zeros_like(filters), np.zeros(self.units)
        for rows in chunks:
            best = np.asarray(lz.ops.matmul(rows, filters, transpose_b=True)).argmax(axis=1)
            np.add.at(sums, best, rows * (rows * filters[best]).sum(axis=1, keepdims=True))
            members += np.bincount(best, minlength=self.units)
        moved, lonely = _of_length_one(sums), np.flatnonzero(members < _FEWEST_MEMBERS)
        pull = np.linalg.norm(sums, axis=1).astype("float64") + 1e-30
        busy = rng.choice(self.units, len(lonely), p=pull / pull.sum())
        nudges = _of_length_one(rng.standard_normal((len(lonely), filters.shape[1]), "float32"))
        moved[lonely] = _of_length_one(moved[busy] + _NUDGE * nudges)
        return moved


def _of_length_one(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-20)
