"""Raw rows that are mostly zero, such as counts. Each row has its own number of entries."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries


@dataclass(frozen=True)
class SparseBatch:
    """The matrix `entries + offset`, where `offset` is one dense row that is added to every row.

    So centring keeps it sparse: `x - mean` only changes the offset, and the functions of `lz.ops`
    account for that by algebra. It also has `shape`, and `x * factor` for a number, a row or a
    column of factors.
    """

    entries: Entries
    width: int
    offset: Tensor | None = None

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, shape: Any) -> SparseBatch:
        """The matrix with these entries, which must be in order of row."""
        return cls(Entries(rows, columns, values, ops.zeros(shape[0], "int32")), shape[1])

    @property
    def shape(self) -> tuple[Any, int]:
        return ops.shape(self.entries.blank)[0], self.width

    def __sub__(self, row: Tensor) -> SparseBatch:
        row = ops.convert_to_tensor(row, "float32")
        return replace(self, offset=-row if self.offset is None else self.offset - row)

    def __mul__(self, factor: Tensor) -> SparseBatch:
        factor = ops.convert_to_tensor(factor, "float32")
        if len(factor.shape):
            places = self.entries.rows if len(factor.shape) == 2 else self.entries.columns
            factor = ops.take(ops.reshape(factor, (-1,)), places)
        return self.with_values(self.entries.values * factor)

    def with_values(self, values: Tensor) -> SparseBatch:
        if self.offset is not None:
            raise TypeError("The entries of a centred SparseBatch cannot change. Centre it last.")
        return replace(self, entries=self.entries._replace(values=values))

    def times(self, matrix: Tensor, transposed: bool = False) -> Tensor:
        """`self @ matrix`, or `selfᵀ @ matrix`."""
        matrix = ops.convert_to_tensor(matrix)
        product = backend.sparse_matmul(self.entries, self.shape, matrix, transposed)
        if self.offset is None:
            return product
        if transposed:
            return product + self.offset[:, None] * ops.sum(matrix, axis=0)
        return product + ops.matmul(self.offset[None], matrix)

    def sum(self, axis: int, squared: bool = False) -> Tensor:
        """The sum of each column (axis 0) or row (axis 1 or -1), or of their squares."""
        terms, offset = self.entries.values, self.offset
        if squared and offset is not None:
            # (v + o)² = v (v + 2o) + o², and the last term is in every cell.
            terms, offset = terms * (terms + 2 * ops.take(offset, self.entries.columns)), offset**2
        elif squared:
            terms = terms * terms
        places = self.entries.rows if axis else self.entries.columns
        sums = backend.add_up(terms, places, self.shape[0 if axis else 1])
        if offset is None:
            return sums
        return sums + (ops.sum(offset) if axis else offset * ops.cast(self.shape[0], "float32"))

    def dense(self) -> Tensor:
        cells = ops.stack([self.entries.rows, self.entries.columns], axis=-1)
        rows = ops.scatter(cells, self.entries.values, self.shape)
        return rows if self.offset is None else rows + self.offset

    def to_csr(self) -> scipy.sparse.csr_array:
        """The entries, without the offset, as a SciPy matrix. Not for a compiled step."""
        rows, columns, values, blank = map(np.asarray, self.entries)
        return scipy.sparse.csr_array((values, (rows, columns)), (len(blank), self.width))
