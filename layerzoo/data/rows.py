"""Matrices of rows, in memory or on disk, read a batch at a time."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse

from layerzoo.layers.sparse import Entries, SparseCodes, to_csr
from layerzoo.profile import ENTRY_BYTES

type Index = slice | np.ndarray

BATCH_BYTES = 2**24


class Rows:
    """A 2-D array, memory map or CSR matrix of any numeric type, read as dense float32."""

    entries: int | None = None
    filled: float | None = None

    def __init__(self, values: Any) -> None:
        self.values = values
        self._chosen: np.ndarray | None = None
        self._origin: np.ndarray | None = None
        self.columns: int = values.shape[1]

    def __len__(self) -> int:
        return self.values.shape[0] if self._chosen is None else len(self._chosen)

    @property
    def row_bytes(self) -> int:
        """The size of a row as `read` gives it."""
        return 4 * self.columns

    @property
    def expands(self) -> bool:
        """Whether `read` makes dense what is stored sparse."""
        return scipy.sparse.issparse(self.values)

    @property
    def streaming_size(self) -> int:
        """How many rows `block` should take at once, on a pass over all of them."""
        stored = ENTRY_BYTES * self.values.nnz / self.values.shape[0] if self.expands else 0
        return max(1, int(BATCH_BYTES / (stored or self.row_bytes)))

    def raw(self, index: Index) -> Any:
        """Rows as they are stored."""
        rows = self.values[self._stored(index)]
        if self.expands:
            rows.sum_duplicates()  # A file may give one cell twice. These rows are a copy.
        return rows

    def block(self, index: Index) -> Any:
        """Rows as float32, and still sparse if they are stored so."""
        block = self.raw(index) if self._origin is None else self.raw(index) - self._origin
        with np.errstate(over="ignore"):  # An overflow gives infinity, which is then reported.
            return block.astype("float32", copy=False)

    def dense(self, index: Index) -> np.ndarray:
        block = self.block(index)
        return block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)

    def read(self, index: Index) -> Any:
        """Rows in the form that models take."""
        return self.dense(index)

    def subset(self, index: Index) -> Self:
        """Some of the rows, without copying them."""
        view = copy.copy(self)
        view._chosen = np.arange(self.values.shape[0])[self._stored(index)]
        return view

    def sample(self, count: int, seed: Any = 0) -> Self:
        """`count` rows at random, in their order, or all if there are no more."""
        if count >= len(self):
            return self
        chosen = np.random.default_rng(seed).choice(len(self), count, replace=False)
        return self.subset(np.sort(chosen))

    def centred(self, origin: list[float] | None) -> Self:
        """The rows less `origin`, which is subtracted before they become float32."""
        view = copy.copy(self)
        view._origin = None if origin is None else np.array(origin)
        return view

    def slices(self, size: int | None = None) -> Iterator[slice]:
        """Consecutive batches that cover all rows."""
        size = size or max(1, BATCH_BYTES // self.row_bytes)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def _stored(self, index: Index) -> Index:
        return index if self._chosen is None else self._chosen[index]


class RaggedRows(Rows):
    """A CSR matrix that stays sparse: it is read as `Entries`.

    Attributes:
        filled: The mean number of entries in a row.
    """

    filled: float

    def __init__(self, rows: Rows) -> None:
        vars(self).update(vars(rows), filled=max(1.0, rows.values.nnz / rows.values.shape[0]))

    @property
    def row_bytes(self) -> int:
        return ENTRY_BYTES * math.ceil(self.filled)

    def read(self, index: Index) -> Entries:
        return Entries.of(self.block(index))


class SparseRows(Rows):
    """A layer's sparse codes, read as `SparseCodes`."""

    def __init__(self, codes: SparseCodes, columns: int) -> None:
        super().__init__(codes.values)
        self.indices, self.columns, self.entries = codes.indices, columns, codes.values.shape[1]

    @property
    def row_bytes(self) -> int:
        return 8 * self.values.shape[1]

    def block(self, index: Index) -> Any:
        return to_csr(self.read(index), self.columns)

    def read(self, index: Index) -> SparseCodes:
        index = self._stored(index)
        return SparseCodes(np.asarray(self.indices[index]), np.asarray(self.values[index]))
