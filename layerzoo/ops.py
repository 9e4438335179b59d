"""Operations for layers, beside `keras.ops`: fast products for training, and sparse rows.

`matmul`, `project`, `dense`, `map_entries`, `total`, `sum_of_squares` and `sum_over_rows` take
dense rows and a `SparseBatch` alike, so one copy of a layer's equations serves both.
"""

import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.engine.guard import guarded
from layerzoo.errors import unknown
from layerzoo.layers.chance import normal, repeat, uniform
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.ranking import pick, top_k, top_k_within
from layerzoo.layers.sparse import SparseCodes
from layerzoo.layers.sparse_batch import SparseBatch

__all__ = [
    "dense",
    "densify",
    "gram",
    "guarded",
    "map_entries",
    "matmul",
    "normal",
    "on_grid",
    "pick",
    "project",
    "repeat",
    "sum_of_squares",
    "sum_over_rows",
    "top_k",
    "top_k_within",
    "total",
    "uniform",
]

_PRECISIONS = ("auto", "float32", "bfloat16")
# Below this many multiplications the casts cost more than bfloat16 saves.
_LARGE_PRODUCT = 2**24
# From this width on, oneDNN's plain product is faster than the one that also adds the bias.
_WIDE_COLUMNS = 512
# A chunk of rows, and what is computed from it, should stay in the processor's cache.
_CHUNK_VALUES, _CHUNK_ROWS = 2**22, (2048, 4096, 8192)
# Narrower blocks, or shorter ones, lose more speed than the skipped triangle saves.
_BLOCK_COLUMNS, _MOST_BLOCKS, _FEWEST_ROWS_TO_BLOCK = 96, 8, 1024
# The longest that a row on the grid may be. It is below 2¹² because rounding can lengthen a row.
# It is no round number because data often has round norms, and a row whose norm is right at a
# boundary could get either of two units.
_GRID_NORM = 3719


def training_precision() -> str:
    """The type in which `matmul` multiplies: bfloat16 where the hardware has it."""
    wanted = os.environ.get("LAYERZOO_PRECISION") or "auto"
    if wanted not in _PRECISIONS:
        raise unknown("LAYERZOO_PRECISION", wanted, _PRECISIONS)
    if wanted == "auto":
        return "bfloat16" if backend.has_fast_bfloat16() else "float32"
    return wanted


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    mostly_zero: bool = False,
) -> Tensor:
    """A matrix product for training, in the fastest form that the device has.

    Large products may round their factors to bfloat16, so keep it out of `call`.

    Args:
        mostly_zero: A hint that most entries of `a` are zero. It never changes the result.
    """
    if isinstance(a, SparseBatch):
        return a.times(ops.transpose(b) if transpose_b else b, transpose_a)
    a, b = ops.convert_to_tensor(a), ops.convert_to_tensor(b)
    size = (a.shape[0] or 1) * a.shape[1] * (b.shape[0 if transpose_b else 1] or 1)
    if size >= _LARGE_PRODUCT and training_precision() == "bfloat16":
        a, b, mostly_zero = ops.cast(a, "bfloat16"), ops.cast(b, "bfloat16"), False
    return backend.matmul(a, b, transpose_a, transpose_b, mostly_zero)


def sum_over_rows(
    function: Callable[[Tensor, Any], Any], x: Tensor, rng: Any, units: int | None = None
) -> Any:
    """`function(x, rng)`, for a function whose results are sums over rows, a cacheful at a time.

    The function must draw from the `rng` that it is given.

    Args:
        units: How many values it computes for each row. If they are few, chunks are longer.
    """
    rows, columns = x.shape
    fitting = _CHUNK_VALUES // (columns + units) if units else 0
    size = max((n for n in _CHUNK_ROWS if n <= fitting), default=min(_CHUNK_ROWS))
    whole = isinstance(x, SparseBatch) or backend.has_gpu() or backend.shard_count() > 1
    if whole or rows < 2 * size:
        return function(x, rng)
    chunks = (rows - 1) // size

    def add_chunk(i: Tensor, sums: Any, rng: Any) -> Any:
        chunk = ops.slice(x, (i * size, 0), (size, columns))
        return keras.tree.map_structure(ops.add, sums, function(chunk, rng))

    return repeat(chunks, add_chunk, function(x[chunks * size :], rng), rng)


def dense(x: Tensor | SparseBatch) -> Tensor:
    """The rows as a dense matrix, for mathematics that needs every cell."""
    return x.dense() if isinstance(x, SparseBatch) else x


def map_entries(function: Callable[[Tensor], Tensor], x: Tensor | SparseBatch) -> Any:
    """`function` of each cell, for an elementwise function that leaves zeros as they are."""
    return x.with_values(function(x.entries.values)) if isinstance(x, SparseBatch) else function(x)


def total(x: Tensor | SparseBatch, axis: int) -> Tensor:
    """The sum of each column (axis 0) or each row (axis 1)."""
    return x.sum(axis) if isinstance(x, SparseBatch) else ops.sum(x, axis)


def sum_of_squares(x: Tensor | SparseBatch, axis: int) -> Tensor:
    """`total` of the squares."""
    return x.sum(axis, squared=True) if isinstance(x, SparseBatch) else ops.sum(x * x, axis)


def densify(codes: SparseCodes | Tensor, columns: int) -> Tensor:
    """Sparse codes as a dense matrix. Dense codes stay as they are."""
    if not isinstance(codes, SparseCodes):
        return codes
    rows = ops.shape(codes.indices)[0]
    positions = ops.broadcast_to(ops.arange(rows, dtype="int32")[:, None], ops.shape(codes.indices))
    cells = ops.reshape(ops.stack([positions, codes.indices], axis=-1), (-1, 2))
    return ops.scatter(cells, ops.reshape(codes.values, (-1,)), (rows, columns))


def project(x: Tensor | SparseCodes, kernel: Tensor) -> Tensor:
    """`x @ kernel`, for dense rows, a sparse batch or sparse codes."""
    if isinstance(x, SparseBatch):
        return x.times(kernel)
    if not isinstance(x, SparseCodes):
        product = ops.matmul(x, kernel)
        return backend.unfused(product) if kernel.shape[0] >= _WIDE_COLUMNS else product
    return ops.matmul(x.values[:, None, :], ops.take(kernel, x.indices, axis=0))[:, 0]


def gram(a: Tensor) -> Tensor:
    """`aᵀa` for training. On a CPU only the blocks of one triangle are computed."""
    rows, columns = a.shape
    count = min(_MOST_BLOCKS, columns // _BLOCK_COLUMNS)
    if count < 2 or rows < _FEWEST_ROWS_TO_BLOCK or backend.has_gpu():
        return matmul(a, a, transpose_a=True)
    parts = ops.split(a, [columns * i // count for i in range(1, count)], axis=1)
    lower = [[matmul(p, q, transpose_a=True) for q in parts[: i + 1]] for i, p in enumerate(parts)]
    strips = [
        ops.concatenate(lower[i] + [ops.transpose(row[i]) for row in lower[i + 1 :]], axis=1)
        for i in range(count)
    ]
    return ops.concatenate(strips)


def on_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as whole numbers times a power of two, its `unit`: `x ≈ whole * unit`.

    The whole numbers of a row have a norm below 2¹², so float32 holds their inner products
    exactly. The result of a product then does not depend on the batch, the backend or the device.
    """
    norms = ops.sqrt(sum_of_squares(x, axis=-1))[..., None]
    exponents = ops.clip(ops.ceil(ops.log2(norms / _GRID_NORM + 1e-30)), -60, 60)
    # A table, because not every backend's power of two is exact.
    unit = ops.take(np.exp2(np.arange(-60, 61), dtype="float32"), ops.cast(exponents, "int32") + 60)
    return map_entries(ops.round, x * (1 / unit)), unit
