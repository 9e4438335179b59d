"""The scaling of counts, such as those of genes in cells or of words in texts."""

from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo import ops as lz_ops
from layerzoo.data import Rows
from layerzoo.data.spool import ragged
from layerzoo.layers.hints import InputRange
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries
from layerzoo.layers.sparse_batch import SparseBatch

METHODS: dict[InputRange, Any] = {
    "any": "counts",
    "unit": "counts up to 1",
    "standard": "standardised counts",
}

# Enough rows to see how rare a column is, unless they would take too much memory.
_SAMPLE_ROWS, _SAMPLE_ENTRIES = 20_000, 2**24
# The usual size of an entry that is not zero. Most then lie in [0, 1], as pixels do.
_USUAL_ENTRY = 0.5
# No standardised value lies further out, so that a rare word cannot swamp its row.
_FURTHEST = 8


class CountScaling(keras.layers.Layer):
    """y = log(1 + x · depth / Σx) · rarity, and then every row is given the same length.

    The first factor corrects for a row's depth, and the logarithm tames large counts, as is usual
    for cells. The rarity is the inverse document frequency, as is usual for words. Zeros stay zero,
    unless a layer needs its columns standardised.

    Attributes:
        depth: The median sum of a training row.
        usual_length: The median length of y, with which `invert` gives a row of that depth.
    """

    def __init__(self, method: str, columns: int) -> None:
        super().__init__()
        self.method = method
        shapes = {"depth": (), "rarity": (columns,), "usual_length": (), "length": ()}
        if method == METHODS["standard"]:
            shapes |= {"shift": (columns,), "gain": (columns,)}
        for name, shape in shapes.items():
            weight = self.add_weight(shape=shape, initializer="ones", name=name, trainable=False)
            setattr(self, name, weight)
        self.built = True

    def fit(self, rows: Rows, filled: float, used: np.ndarray) -> None:
        sample = ragged(rows.sample(min(_SAMPLE_ROWS, 1 + int(_SAMPLE_ENTRIES / filled))))
        counts = sample.block(slice(None))
        rows_with = np.bincount(counts.indices[counts.data > 0], minlength=rows.columns)
        # A column that is never used is left out: no weight was trained for it.
        self.rarity.assign((1 + np.log((1 + len(sample)) / (1 + rows_with))) * used)
        self.depth.assign(_usual(counts.sum(axis=1)))
        self.length.assign(_USUAL_ENTRY * np.sqrt(max(1, rows_with.sum() / len(sample))))
        x = SparseBatch(Entries.of(counts), rows.columns)
        self.usual_length.assign(_usual(lz_ops.sum_of_squares(self._weighed(x), axis=1)) ** 0.5)
        if self.method == METHODS["standard"]:
            y = self._of_one_length(x)
            mean = np.asarray(lz_ops.total(y, axis=0)) / len(sample)
            spread = np.sqrt(np.abs(lz_ops.sum_of_squares(y - mean, axis=0)) / len(sample))
            width = np.maximum(spread, y.to_csr().max(axis=0).toarray() / _FURTHEST)
            self.shift.assign(mean)
            self.gain.assign(np.divide(1, width, out=np.zeros_like(width), where=width > 0))

    def call(self, x: Any) -> Any:
        """Dense rows may come as a whole window of batches, so a row is the last axis."""
        y = self._of_one_length(x)
        if self.method == METHODS["standard"]:
            return (y - self.shift) * self.gain
        if self.method == METHODS["unit"]:
            return lz_ops.map_entries(lambda values: ops.minimum(values, 1.0), y)
        return y

    def invert(self, y: Tensor) -> Tensor:
        if self.method == METHODS["standard"]:
            y = ops.divide_no_nan(y, self.gain) + self.shift
        return ops.expm1(
            ops.divide_no_nan(ops.relu(y) * (self.usual_length / self.length), self.rarity)
        )

    def _weighed(self, x: Any) -> Any:
        to_usual_depth = ops.divide_no_nan(self.depth, lz_ops.total(x, axis=-1))
        return lz_ops.map_entries(ops.log1p, x * to_usual_depth[..., None]) * self.rarity

    def _of_one_length(self, x: Any) -> Any:
        y = self._weighed(x)
        lengths = ops.sqrt(lz_ops.sum_of_squares(y, axis=-1))
        return y * ops.divide_no_nan(self.length, lengths)[..., None]


def _usual(values: Any) -> float:
    """The median over the rows that are not empty."""
    values = np.asarray(values)
    return float(np.median(values[values > 0])) if values.any() else 1.0
