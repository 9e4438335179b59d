"""Running a function of rows over any number of them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import keras

from layerzoo.engine.backends import backend
from layerzoo.engine.device_memory import room_for_rows
from layerzoo.engine.guard import guarded
from layerzoo.engine.progress import progress_bar
from layerzoo.lookahead import map_ahead

if TYPE_CHECKING:
    from layerzoo.data import Rows

# The working memory of a batch, and its most rows. Past these a device gets no faster.
_CPU_BATCH, _GPU_BATCH = (2**26, 2048), (2**31, 16_384)
_FEWEST_ROWS = 16
# The codes of patches are written and read at once, which is fastest within the processor's cache.
_CACHED_PATCH_BYTES = 2**24
# Gathers and counts run on one core each, so several batches go at once.
_THREADS = min(2 * (os.process_cpu_count() or 1), 8)
# A GPU runs one batch while the next is copied. More would only fill its memory.
_GPU_THREADS = 2
_BATCHES_WORTH_A_BAR = 50


def batch_rows(working_bytes: int, positions: int = 1, gpu: bool = False) -> int:
    """How many rows to take at once: a power of two that keeps their working memory small."""
    memory, most = _GPU_BATCH if gpu else _CPU_BATCH
    fewest = math.ceil(_FEWEST_ROWS / positions)
    if positions > 1 and not gpu:
        memory = _CACHED_PATCH_BYTES
    fitting = max(fewest, (room_for_rows(memory) if gpu else memory) // working_bytes)
    return min(most, 1 << (fitting.bit_length() - 1))


class Rowwise:
    """A function of a batch, compiled on first use, that follows its variables' current values.

    Args:
        working_bytes: The memory that it needs for each row.
        positions: The patches that it cuts each row into.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        variables: Sequence[keras.Variable],
        working_bytes: int,
        positions: int = 1,
    ) -> None:
        self._function, self._variables = function, list(variables)
        self._batch_rows = batch_rows(working_bytes, positions, backend.has_gpu())
        self._compiled: Callable[[Any], Any] | None = None

    def batches(
        self, rows: Rows, title: str, check: Callable[[Any, int], None] | None = None
    ) -> Iterator[Any]:
        """The results for consecutive batches, as NumPy arrays.

        Args:
            check: Called with each batch and the number of its first row, before it is used.
        """
        cold = self._compiled is None
        if self._compiled is None:
            example = rows.read(slice(0, 1))
            with guarded():
                self._compiled = backend.compile_rowwise(
                    self._function, self._variables, example, self._batch_rows
                )
        compiled = self._compiled

        @guarded()
        def run(part: slice) -> Any:
            batch = rows.read(part)
            if check:
                check(batch, part.start)
            return compiled(batch)

        parts = list(rows.slices(self._batch_rows))
        # The first batch ever runs alone, so that it is compiled once.
        if cold or len(parts) == 1:
            yield run(parts.pop(0))
        if not parts:
            return
        long = len(parts) >= _BATCHES_WORTH_A_BAR
        with progress_bar(title, len(parts)) if long else nullcontext(lambda _: None) as advance:
            for result in map_ahead(run, parts, _GPU_THREADS if backend.has_gpu() else _THREADS):
                advance(1)
                yield result
