"""Sparse rows as plain arrays. Codes have as many entries in each row, and raw rows do not."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class SparseCodes(NamedTuple):
    """Row `i` holds `values[i, j]` in column `indices[i, j]`. Repeated columns add up."""

    indices: Any
    values: Any


class Entries(NamedTuple):
    """A `SparseBatch` as plain arrays, on its way to the device. Entries are in order of row.

    Attributes:
        blank: A zero for each row. Its shape tells compiled code how many rows there are.
    """

    rows: Any
    columns: Any
    values: Any
    blank: Any

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array) -> Entries:
        lengths = np.diff(matrix.indptr).astype("int32")
        rows = np.repeat(np.arange(len(lengths), dtype="int32"), lengths)
        columns, values = np.asarray(matrix.indices, "int32"), np.asarray(matrix.data, "float32")
        return cls(rows, columns, values, 0 * lengths).padded(max(1, len(rows)))

    def padded(self, entries: int, rows: int = 0) -> Entries:
        """With zeros added to the last row, up to this many entries, and with empty rows."""
        more, last = (0, entries - len(self.values)), len(self.blank) - 1
        if more == (0, 0) and rows <= len(self.blank):
            return self
        return Entries(
            np.pad(self.rows, more, constant_values=last),
            np.pad(self.columns, more),
            np.pad(self.values, more),
            np.pad(self.blank, (0, max(0, rows - len(self.blank)))),
        )


def to_csr(codes: SparseCodes, columns: int) -> scipy.sparse.csr_matrix:
    """The codes as a canonical SciPy matrix, with sorted columns and no stored zeros."""
    rows, entries = codes.indices.shape
    matrix = scipy.sparse.csr_matrix(
        (np.ravel(codes.values), np.ravel(codes.indices), np.arange(rows + 1) * entries),
        shape=(rows, columns),
        copy=True,
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
