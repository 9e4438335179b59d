"""Sparse codes: two rectangular arrays, since every row has as many entries as the next."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class SparseCodes(NamedTuple):
    """Row `i` holds `values[i, j]` in column `indices[i, j]`. Repeated columns add up."""

    indices: Any
    values: Any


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
