"""Compilation, gradients, placement and sparse products on JAX."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
import platformdirs

from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries

GPU_EXTRA = "jax[cuda12]"

OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED",)

# The list entries that one pass of the sparse product takes. A GPU needs more to be busy.
_PAGE_ENTRIES, _GPU_PAGE_ENTRIES = 2**16, 2**22
_PAGE_VALUES, _GPU_PAGE_VALUES = 2**20, 2**27
# Batches are padded to a power of two from here up, so that few sizes are compiled.
_SMALLEST_PADDED_BATCH = 32

if not jax.config.jax_compilation_cache_dir:
    _cache = platformdirs.user_cache_path("layerzoo") / "jax"
    jax.config.update("jax_compilation_cache_dir", str(_cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


def device_memory() -> float:
    """The bytes that this process may take on its first GPU. Some allocators set no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or float("inf")


def has_fast_bfloat16() -> bool:
    return has_gpu() and float(getattr(jax.local_devices()[0], "compute_capability", 0)) >= 8


def without_tf32_in_this_thread() -> AbstractContextManager[Any]:
    return jax.default_matmul_precision("highest")


def allow_tf32(allowed: bool) -> bool:
    """JAX has no switch for the whole process."""
    return allowed


def join_cluster(coordinator: str, count: int, rank: int) -> None:
    # Keras's own call would leave the others waiting 100 seconds for a process that has died.
    jax.distributed.initialize(coordinator, count, rank, heartbeat_timeout_seconds=30)


def shard_count() -> int:
    """The devices that share a batch: all that are in Keras's distribution, if one is set."""
    distribution = keras.distribution.distribution()
    return jax.device_count() if distribution or jax.process_count() > 1 else 1


def is_chief() -> bool:
    return jax.process_index() == 0


def _layout(*axes: str | None) -> Any:
    mesh = keras.distribution.DeviceMesh((shard_count(),), ["rows"], jax.devices())
    return keras.distribution.TensorLayout(axes, mesh).backend_layout


def upload(read: Callable[[Any], Any], index: Any, shape: tuple[int, ...] | None = None) -> Any:
    """The rows at `index` on the devices, with leading dimensions `shape` if that is given.

    `shape` is `(steps, batch)`. Each process reads only its own part of every batch.
    """
    if shape is None:
        return jax.device_put(read(index))
    mine = np.split(index.reshape(shape), jax.process_count(), axis=1)[jax.process_index()]
    rows = jax.tree.map(lambda a: a.reshape(*mine.shape, *a.shape[1:]), read(mine.ravel()))
    if shard_count() == 1:
        return jax.device_put(rows)
    return jax.make_array_from_process_local_data(_layout(None, "rows"), rows)


def replicate(values: Any) -> Any:
    if shard_count() == 1:
        return jax.device_put(values, jax.local_devices()[0])
    return jax.make_array_from_process_local_data(_layout(), jax.tree.map(np.asarray, values))


def localise(values: Any) -> Any:
    return (
        jax.tree.map(lambda a: jnp.asarray(np.asarray(a.addressable_data(0))), values)
        if shard_count() > 1
        else values
    )


def compile_training(
    function: Callable[..., Any], batch_size: int, is_long: bool, elementwise: bool
) -> Any:
    options = {"out_shardings": _layout()} if shard_count() > 1 else {}
    # A GPU adds in any order unless it is told otherwise. Only training asks for one order: it
    # would slow the sparse search, whose sums are exact in any.
    if has_gpu() and "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", ""):
        options["compiler_options"] = {"xla_gpu_deterministic_ops": True}
    return jax.jit(function, **options)


def is_fusing() -> bool:
    return True


def compile_rowwise(
    function: Callable[[Any], Any], variables: Sequence[keras.Variable], example: Any, most: int
) -> Callable[[Any], Any]:
    """A NumPy function of up to `most` rows, compiled for a few batch sizes only."""

    @jax.jit
    def pure(values: list[Tensor], rows: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(rows)

    def run(rows: Any) -> Any:
        count = len(jax.tree.leaves(rows)[-1])
        size = 1 if count == 1 else max(_SMALLEST_PADDED_BATCH, 1 << (count - 1).bit_length())
        size = min(size, most)
        if isinstance(rows, Entries):
            rows = rows.padded(room_for(len(rows.values)), size)
        elif size > count:
            rows = jax.tree.map(lambda a: np.resize(a, (size, *a.shape[1:])), rows)
        result = pure([variable.value for variable in variables], rows)
        if isinstance(result, Entries):
            return jax.tree.map(np.asarray, result._replace(blank=result.blank[:count]))
        return jax.tree.map(lambda a: np.asarray(a)[:count], result)

    return run


def trace(function: Callable[[Any], Any], example: Any) -> Any:
    """Run the Python of a function without its arithmetic. Results have `shape` and `dtype`."""
    return jax.eval_shape(function, example)


def value_and_grad(function: Callable[..., Any], values: list[Tensor]) -> tuple[Any, list[Tensor]]:
    """`function(values)`, which is `(loss, extra)`, and the gradients of the loss."""
    return jax.value_and_grad(function, has_aux=True)(values)


def matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, zeros: bool) -> Tensor:
    return jnp.matmul(
        a.T if transpose_a else a, b.T if transpose_b else b, preferred_element_type="float32"
    )


def unfused(product: Tensor) -> Tensor:
    """XLA is left to choose."""
    return product


def room_for(entries: int) -> int:
    """How many entries to pad a sparse batch to: one of four sizes for each power of two."""
    step = max(_SMALLEST_PADDED_BATCH, 1 << max(0, entries.bit_length() - 3))
    return -(-entries // step) * step


def sparse_matmul(a: Entries, shape: tuple[Any, int], b: Tensor, transposed: bool) -> Tensor:
    """A page of entries at a time, as each takes a whole row of `b`."""
    count = len(a.values)
    page = min(count, max(1, (_GPU_PAGE_VALUES if has_gpu() else _PAGE_VALUES) // b.shape[1]))
    lists = (a.columns, a.rows, a.values) if transposed else (a.rows, a.columns, a.values)
    pages = [jnp.pad(part, (0, -count % page)).reshape(-1, page) for part in lists]

    def add_page(totals: Tensor, page: list[Tensor]) -> tuple[Tensor, None]:
        targets, sources, values = page
        return totals.at[targets].add(values[:, None] * b[sources]), None

    return jax.lax.scan(add_page, jnp.zeros((shape[transposed], b.shape[1])), pages)[0]


def add_up(values: Tensor, places: Tensor, count: int) -> Tensor:
    """For each of `count` places, the sum of the values that go there."""
    return jax.ops.segment_sum(values, places, count)


in_order = jax.lax.fori_loop


def count_along_lists(
    first: Tensor, last: Tensor, values: Tensor, members: Tensor, weights: Tensor, size: int
) -> Tensor:
    """See `InvertedLists`. Shapes must be static, so the blocks are walked a page at a time."""
    rows, entries = first.shape
    page = max(1, (_GPU_PAGE_ENTRIES if has_gpu() else _PAGE_ENTRIES) // members.shape[1])
    ends = jnp.cumsum((last - first).ravel())

    def add_page(number: Tensor, totals: Tensor) -> Tensor:
        slots = number * page + jnp.arange(page)
        entry = jnp.searchsorted(ends, slots, side="right")
        blocks = last.ravel()[entry] - (ends[entry] - slots)
        terms = 1.0 if weights is None else weights[blocks] * values.ravel()[entry, None]
        # A slot past the end falls in row `rows`, and padding in column `size`: both are dropped.
        return totals.at[entry[:, None] // entries, members[blocks]].add(terms, mode="drop")

    return jax.lax.fori_loop(0, -(-ends[-1] // page), add_page, jnp.zeros((rows, size)))
