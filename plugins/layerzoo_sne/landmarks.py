"""The training rows that a map keeps, and the search for the nearest of them."""

import math
from typing import Literal

import keras
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor

Similarity = Literal["euclidean", "cosine"]

# The search ranks only the best runs of this many landmarks.
_LONGEST_RUN = 32
# In units of a typical row's length. Rows are held within this, so that no square overflows.
_FURTHEST = 1e6
# The score of a slot that holds no landmark, or a second copy of one. No row scores as low.
_NEVER = -1e30
# A column that varies less than this share of the most is rounding, and is not stretched further.
_LEAST_SPREAD = 1e-3
_SAMPLE_ROWS = 1000


class Landmarks(keras.layers.Layer):
    """Up to `size` distinct rows. `call` gives a row's `count` nearest, by an exact search.

    Rows and landmarks are rounded to 12 bits of their length. Their products are then exact, so
    equal distances are equal to the last bit, and ties break alike in every batch.
    """

    def __init__(self, size: int, count: int, columns: int, similarity: Similarity) -> None:
        super().__init__()
        self.size, self.count, self.similarity = size, count, similarity
        self.run = min(_LONGEST_RUN, math.isqrt(size // count))
        slots, fixed = size + -size % self.run, {"initializer": "zeros", "trainable": False}
        self.centre = self.add_weight(shape=(columns,), name="centre", **fixed)
        self.gains = self.add_weight(shape=(columns,), name="gains", **fixed)
        self.rows = self.add_weight(shape=(columns, slots), name="rows", **fixed)
        self.offsets = self.add_weight(shape=(slots,), name="offsets", **fixed)
        self.built = True

    def store(self, rows: np.ndarray, whiten: float) -> np.ndarray:
        """Keep one copy of each row, and return the number of each row's landmark.

        Args:
            whiten: Each column is divided by its standard deviation to this power.
        """
        spreads = rows.std(axis=0, dtype="float64")
        gains = np.maximum(spreads, _LEAST_SPREAD * spreads.max() or 1) ** -whiten
        centre = typical_row(rows) * (self.similarity == "euclidean")
        lengths = np.linalg.norm((rows[:_SAMPLE_ROWS] - centre) * gains, axis=1)
        self.centre.assign(centre)
        self.gains.assign(gains / (np.median(lengths[lengths > 0]) if lengths.any() else 1))

        rounded = np.asarray(self._rounded(ops.convert_to_tensor(rows))) + 0.0  # −0 becomes 0.
        as_bytes = rounded.view(f"V{rounded[0].nbytes}")
        _, first, copy_of = np.unique(as_bytes.ravel(), return_index=True, return_inverse=True)
        kept = np.sort(first)  # The rows keep their order, which is random.
        distinct, spare = rounded[kept], (0, self.offsets.shape[0] - len(kept))
        self.rows.assign(np.pad(distinct, (spare, (0, 0))).T)
        squares = np.square(distinct).sum(axis=1)
        self.offsets.assign(np.pad(-squares / 2, spare, constant_values=_NEVER))
        return np.searchsorted(kept, first[copy_of])

    def call(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The squared distances to the nearest landmarks in rising order, and their numbers."""
        x = self._rounded(x)
        scores = ops.add(ops.matmul(x, self.rows), self.offsets)  # (‖x‖² − ‖x − w‖²) / 2
        best, nearest = lz.ops.top_k(scores, self.count, self.run)
        return ops.relu(ops.sum(x * x, axis=1, keepdims=True) - 2 * best), nearest

    def _rounded(self, x: Tensor) -> Tensor:
        x = ops.clip((x - self.centre) * self.gains, -_FURTHEST, _FURTHEST)
        whole, unit = lz.ops.on_grid(x)
        if self.similarity == "cosine":
            lengths = ops.sqrt(ops.sum(whole * whole, axis=1, keepdims=True))
            whole, unit = lz.ops.on_grid(whole / ops.maximum(lengths, 1.0))
        return whole * unit


def typical_row(rows: np.ndarray) -> np.ndarray:
    """Medians, because one far row would drag a mean away from all the others."""
    return np.median(rows[:_SAMPLE_ROWS].astype("float64"), axis=0)
