"""Compilation, gradients, placement and sparse products on TensorFlow."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from layerzoo.engine.backends.cpu import cpu_has
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries

GPU_EXTRA = "tensorflow[and-cuda]"
# How a kernel, an XLA program and a copy to the device each say that memory has run out.
OUT_OF_MEMORY = ("OOM when allocating", "Out of memory", "Dst tensor is not initialized")

# On larger batches oneDNN's products beat XLA's.
_LARGEST_FUSED_BATCH = 512
_LARGE_ARRAY_BYTES, _ALIGNMENT = 2**16, 64

# TensorFlow never frees what XLA has compiled, about 9 MB a step. So equal steps share one program.
_programs: dict[bytes, Any] = {}

without_tf32_in_this_thread = contextlib.nullcontext


def _make_seeds_repeat() -> None:
    """A GPU adds in any order unless XLA is told otherwise, which it reads before its first use."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_gpu_deterministic_ops" not in flags and tf.config.list_physical_devices("GPU"):
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true".strip()


_make_seeds_repeat()


def allow_tf32(allowed: bool) -> bool:
    """Set the switch for the whole process. Returns what it was."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(allowed)
    return before


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


@functools.cache
def device_memory() -> int:
    """The bytes that this process may take on its first GPU."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        return next(d.memory_limit_bytes for d in session.list_devices() if d.device_type == "GPU")


def has_fast_bfloat16() -> bool:
    if not has_gpu():
        return cpu_has("avx512_bf16")
    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
    return details.get("compute_capability", (0, 0)) >= (8, 0)


def shard_count() -> int:
    return 1


def is_chief() -> bool:
    return True


def upload(read: Callable[[Any], Any], index: Any, shape: tuple[int, ...] | None = None) -> Any:
    """The rows at `index` on the device, with leading dimensions `shape` if that is given."""
    return keras.tree.map_structure(
        lambda a: _tensor(a.reshape(*shape, *a.shape[1:]) if shape else a), read(index)
    )


def _tensor(array: np.ndarray) -> Tensor:
    """TensorFlow would copy a large array twice, into pages that are slow to touch first. It takes
    NumPy's own copy as it is, if that is aligned."""
    if array.nbytes < _LARGE_ARRAY_BYTES or has_gpu():
        return tf.constant(array)
    room = np.empty(array.nbytes + _ALIGNMENT, "uint8")
    aligned = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % _ALIGNMENT)
    aligned[...] = array
    return tf.experimental.dlpack.from_dlpack(aligned.__dlpack__())


def replicate(values: Any) -> Any:
    return keras.tree.map_structure(tf.convert_to_tensor, values)


def localise(values: Any) -> Any:
    return values


def compile_training(
    function: Callable[..., Any], batch_size: int, is_long: bool, elementwise: bool
) -> Any:
    # XLA fuses the many small operations of a small batch, which repays its compilation in a long
    # job. oneDNN's products are the faster ones on large batches, and in bfloat16.
    repays = batch_size <= _LARGEST_FUSED_BATCH and is_long and not has_fast_bfloat16()
    traced: Any = None

    def run(*arguments: Any) -> Any:
        nonlocal traced
        # Traced by hand, or TensorFlow would take each new layer for a retracing, and warn.
        if traced is None:
            signature = keras.tree.traverse(_any_number_of_entries, arguments)
            ragged = any(isinstance(part, tf.TensorSpec) for part in keras.tree.flatten(signature))
            fuse = (has_gpu() or elementwise or repays) and not ragged  # XLA has no sparse product.
            compiled = tf.function(function, jit_compile=fuse, autograph=False)
            traced = compiled.get_concrete_function(*signature)
            if fuse and not traced.captured_inputs:
                traced = _programs.setdefault(_fingerprint(traced), traced)
        return traced(*arguments)

    return run


def _any_number_of_entries(part: Any) -> Entries | None:
    if not isinstance(part, Entries):
        return None
    lists = [tf.TensorSpec([*a.shape[:-1], None], a.dtype) for a in part[:-1]]
    return Entries._make([*lists, part.blank])


def _fingerprint(traced: Any) -> bytes:
    """The same for two traces of the same arithmetic. The names of their inner functions end in a
    running count, so those are replaced by their order."""
    graph = traced.graph.as_graph_def()
    inner = sorted(graph.library.function, key=lambda f: f.signature.name.split("_")[-1].zfill(20))
    text = str([*graph.node, *inner])
    for position, function in reversed(list(enumerate(inner))):
        text = text.replace(function.signature.name, f"<{position}>")
    return hashlib.sha256(text.encode()).digest()


def is_fusing() -> bool:
    """Whether the code being traced goes through XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def compile_rowwise(
    function: Callable[[Any], Any], variables: Sequence[keras.Variable], example: Any, most: int
) -> Callable[[Any], Any]:
    """A NumPy function of any number of rows like `example`, traced once."""
    signature = keras.tree.map_structure(
        lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), example
    )
    traced = tf.function(function, autograph=False).get_concrete_function(signature)
    return lambda rows: keras.tree.map_structure(
        np.asarray, traced(keras.tree.map_structure(_tensor, rows))
    )


def trace(function: Callable[[Any], Any], example: Any) -> Any:
    """Run the Python of a function without its arithmetic. Results have `shape` and `dtype`."""
    signature = keras.tree.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), example)
    return (
        tf.function(function, autograph=False).get_concrete_function(signature).structured_outputs
    )


def value_and_grad(function: Callable[..., Any], values: list[Tensor]) -> tuple[Any, list[Tensor]]:
    """`function(values)`, which is `(loss, extra)`, and the gradients of the loss."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(values)
        result = function(values)
    gradients = tape.gradient(result[0], values, unconnected_gradients="zero")
    return result, [tf.convert_to_tensor(gradient) for gradient in gradients]


def matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, zeros: bool) -> Tensor:
    transposes = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    if zeros and not has_gpu() and not is_fusing():
        return tf.raw_ops.SparseMatMul(a=a, b=b, a_is_sparse=True, **transposes)
    return tf.cast(tf.matmul(a, b, **transposes), "float32")


def unfused(product: Tensor) -> Tensor:
    """The product, behind an operation that keeps TensorFlow from merging it with the next."""
    return tf.ensure_shape(product, product.shape)


def room_for(entries: int) -> int:
    """How many entries to pad a sparse batch to. One trace serves any number."""
    return entries


def sparse_matmul(a: Entries, shape: tuple[Any, int], b: Tensor, transposed: bool) -> Tensor:
    """Only `b` gets a gradient. The kernels for CSR are ten times as fast as those for entries."""
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(tf.stack([a.rows, a.columns], axis=1), "int64"),
        values=tf.stop_gradient(a.values),
        dense_shape=tf.cast(tf.stack(shape), "int64"),
    )

    def product(b: Tensor, transposed: bool) -> Tensor:
        result = tf.raw_ops.SparseMatrixMatMul(a=matrix, b=b, transpose_a=transposed)
        return tf.ensure_shape(result, [tf.get_static_value(shape[transposed]), b.shape[1]])

    @tf.custom_gradient
    def differentiable(b: Tensor) -> Any:
        return product(b, transposed), lambda slope: product(slope, not transposed)

    return differentiable(b)


def add_up(values: Tensor, places: Tensor, count: Any) -> Tensor:
    """For each of `count` places, the sum of the values that go there."""
    sums = tf.raw_ops.Bincount(arr=places, size=count, weights=values)
    return tf.ensure_shape(sums, [tf.get_static_value(count)])


def in_order(lower: Any, upper: Any, body: Callable[[Any, Any], Any], start: Any) -> Any:
    """`fori_loop`, but with one iteration in flight, so that only one is in memory."""
    if tf.executing_eagerly():
        loop = tf.function(lambda: in_order(lower, upper, body, start), autograph=False)
        return loop.get_concrete_function()()
    return tf.while_loop(
        lambda i, _: i < upper,
        lambda i, carry: (i + 1, body(i, carry)),
        (lower, start),
        parallel_iterations=1,
    )[1]


def count_along_lists(
    first: Tensor, last: Tensor, values: Tensor, members: Tensor, weights: Tensor, size: int
) -> Tensor:
    """See `InvertedLists`. `first` and `last` bound the blocks of each entry of each row."""
    entries = first.shape[1]
    blocks = tf.ragged.range(tf.reshape(first, [-1]), tf.reshape(last, [-1]))
    if weights is None:
        terms = tf.zeros([0])
    else:
        factors = tf.gather(tf.reshape(values, [-1, 1]), blocks.value_rowids())
        terms = tf.reshape(tf.gather(weights, blocks.values) * factors, [-1])
    totals = tf.raw_ops.RaggedBincount(
        splits=blocks.row_splits[::entries] * members.shape[1],
        values=tf.reshape(tf.gather(members, blocks.values), [-1]),
        size=size,
        weights=terms,
    )
    return tf.ensure_shape(totals, (first.shape[0], size))
