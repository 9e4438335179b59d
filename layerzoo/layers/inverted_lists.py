"""A sparse matrix of weights, laid out for products with sparse codes."""

from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import SparseCodes, to_csr
from layerzoo.ops import densify

# The dense matrix takes this many of the fullest columns for each entry of a row.
_CROWDED_PER_ENTRY = 3
# A block is about a quarter of an average list, up to this. Longer ones copy no faster.
_LONGEST_BLOCK = 32


class InvertedLists(keras.layers.Layer):
    """Inner products of sparse codes with `size` stored sparse rows.

    For each column it lists the stored rows that are not zero there, so a product costs only the
    entries that two rows share. Lists are padded to whole blocks, which are copied in one piece.
    Weighted codes tend to crowd into a few columns, and those are kept as a small dense matrix.

    Args:
        size: How many rows are stored.
        columns: Their width.
        entries: The most entries that one has.
        weighted: `False` if every entry, of the stored rows and of the codes, is 1.
    """

    def __init__(
        self, size: int, columns: int, entries: int, weighted: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size, self.columns = size, columns
        self.block = min(_LONGEST_BLOCK, 1 << max(0, (size * entries // columns).bit_length() - 2))
        padding = min(columns, size * entries) * (self.block - 1)
        shape = ((size * entries + padding) // self.block + 1, self.block)
        fixed = {"initializer": "zeros", "trainable": False}
        self.starts = self.add_weight(shape=(columns + 1,), dtype="int32", name="starts", **fixed)
        self.members = self.add_weight(shape=shape, dtype="int32", name="members", **fixed)
        self.factors = self.add_weight(shape=shape, name="factors", **fixed) if weighted else None
        self.crowded = min(columns, _CROWDED_PER_ENTRY * entries) if weighted else 0
        if self.crowded:
            self.places = self.add_weight(shape=(columns,), dtype="int32", name="places", **fixed)
            self.crowd = self.add_weight(shape=(self.crowded + 1, size), name="crowd", **fixed)
        self.built = True

    def store(self, rows: SparseCodes) -> None:
        """Set the stored rows, from NumPy arrays."""
        lists = to_csr(rows, self.columns).tocsc()
        if self.crowded:
            lists = self._store_the_crowded(lists)
        lengths = np.diff(lists.indptr)
        starts = np.concatenate([[0], np.cumsum(-(-lengths // self.block))])
        slots = np.arange(lists.nnz) + np.repeat(
            starts[:-1] * self.block - lists.indptr[:-1], lengths
        )
        self.starts.assign(starts.astype("int32"))
        for weight, filler, content in (
            (self.members, self.size, lists.indices),
            (self.factors, 0, lists.data),
        ):
            if weight is not None:
                padded = np.full(weight.shape, filler, weight.dtype)
                padded.ravel()[slots] = content
                weight.assign(padded)

    def _store_the_crowded(self, lists: Any) -> Any:
        """Returns what is left for the lists. All other columns point to a last row of zeros."""
        chosen = np.argsort(-np.diff(lists.indptr), kind="stable")[: self.crowded]
        places = np.full(self.columns, self.crowded, "int32")
        places[chosen] = np.arange(self.crowded)
        self.places.assign(places)
        self.crowd.assign(np.pad(lists[:, chosen].T.toarray(), ((0, 1), (0, 0))))
        lists.data *= np.repeat(places == self.crowded, np.diff(lists.indptr))
        lists.eliminate_zeros()
        return lists

    def shared_entries(self) -> int:
        """The list entries that a product visits, on average over the stored rows."""
        lengths = np.diff(ops.convert_to_numpy(self.starts)) * float(self.block)
        return int(lengths @ lengths / self.size)

    def call(self, codes: SparseCodes) -> Tensor:
        products = backend.count_along_lists(
            ops.take(self.starts, codes.indices),
            ops.take(self.starts, codes.indices + 1),
            codes.values,
            self.members.value,
            None if self.factors is None else self.factors.value,
            self.size,
        )
        if not self.crowded:
            return products
        placed = SparseCodes(ops.take(self.places, codes.indices), codes.values)
        return products + ops.matmul(densify(placed, self.crowded + 1), self.crowd)
