"""The sampled rows from which experts take their centres, and their similarity to new rows."""

from typing import Any, Literal

import keras
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor

Similarity = Literal["inner", "cosine", "euclidean"]

# Sparse centres get room for this many times the entries of average rows.
_SPARE_ROOM = 1.5


class Dictionary(keras.layers.Layer):
    """Scores rows against `size` stored ones.

    Both are put on a 12-bit grid first. Their products are then exact, so equal similarities are
    equal to the last bit, and ties break alike in every batch and on every device.

    Args:
        counted: Whether all rows are one-hot codes. They then have one norm, and the count of
            shared entries ranks them for every similarity.
    """

    def __init__(self, size: int, rows: lz.Profile, similarity: Similarity, counted: bool) -> None:
        super().__init__()
        self.size, self.similarity, self.counted, self.sparse = (
            size,
            similarity,
            counted,
            bool(rows.entries),
        )
        self.ragged, self.columns = bool(rows.filled), rows.columns
        fixed = {"initializer": "zeros", "trainable": False}
        if rows.entries:
            self.lists = lz.InvertedLists(size, rows.columns, rows.entries, weighted=not counted)
        elif rows.filled:
            room = min(size * rows.columns, int(_SPARE_ROOM * rows.filled * size) + rows.columns)
            self.places = self.add_weight(shape=(2, room), dtype="int32", name="places", **fixed)
            self.values = self.add_weight(shape=(room,), name="values", **fixed)
        else:
            self.centres = self.add_weight(shape=(rows.columns, size), name="centres", **fixed)
        if not counted:
            self.gains = self.add_weight(shape=(size,), name="gains", **fixed)
            self.squares = self.add_weight(shape=(size,), name="squares", **fixed)
        self.built = True

    def store(self, rows: Any) -> None:
        if self.counted:
            return self.lists.store(rows)
        whole, unit = lz.ops.on_grid(rows.values if self.sparse else rows)
        if self.sparse:
            self.lists.store(lz.SparseCodes(rows.indices, np.asarray(whole)))
        elif self.ragged:
            self._store_entries(whole)
        else:
            self.centres.assign(ops.transpose(whole))
        squares, unit = np.asarray(lz.ops.sum_of_squares(whole, axis=1)), np.asarray(unit)
        cosine = self.similarity == "cosine"
        self.gains.assign(1 / np.sqrt(np.maximum(squares, 1)) if cosine else unit[:, 0])
        self.squares.assign(squares * unit[:, 0] ** 2)

    def _store_entries(self, rows: lz.SparseBatch) -> None:
        """If the rows are far fuller than usual, their smallest entries find no room."""
        cells, room = rows.to_csr().tocoo(), self.values.shape[0]
        kept = np.sort(np.argsort(-np.abs(cells.data), kind="stable")[:room])
        spare = (0, room - len(kept))
        self.places.assign(np.pad(np.stack(cells.coords)[:, kept], ((0, 0), spare), mode="edge"))
        self.values.assign(np.pad(cells.data[kept], spare))

    def call(self, x: Any) -> Tensor:
        """The similarities, but for a factor or term that is the same across a row."""
        if self.counted:
            return self.lists.call(x)
        whole, unit = lz.ops.on_grid(x.values if self.sparse else lz.ops.dense(x))
        if self.sparse:
            products = self.lists.call(lz.SparseCodes(x.indices, whole))
        elif self.ragged:
            shape = (self.size, self.columns)
            centres = lz.SparseBatch.of(self.places[0], self.places[1], self.values.value, shape)
            products = ops.transpose(centres.times(ops.transpose(whole)))
        else:
            products = ops.matmul(whole, self.centres)
        if self.similarity == "euclidean":
            return products * self.gains * unit - self.squares / 2  # (‖x‖² − ‖x − w‖²) / 2
        return products * self.gains

    def distances(self, x: Any, scores: Tensor) -> Tensor:
        """Some of `call`'s scores of these rows, as measures that fall with the similarity."""
        if self.counted:
            return 1 - scores / x.indices.shape[1]
        whole, unit = lz.ops.on_grid(x.values if self.sparse else lz.ops.dense(x))
        squares = lz.ops.sum_of_squares(whole, axis=1)[:, None]
        if self.similarity == "euclidean":
            return ops.sqrt(ops.relu(squares * unit * unit - 2 * scores))
        return 1 - ops.divide_no_nan(scores, ops.sqrt(squares))

    def working_bytes(self) -> int:
        return (
            8 * self.size
            + 12 * self.columns * self.ragged
            + (12 * self.lists.shared_entries() if self.sparse else 0)
        )
