"""How examples reach the device: once if they fit, and otherwise a window at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.engine.device_memory import room_for_rows
from layerzoo.layers.sparse import Entries
from layerzoo.lookahead import map_ahead

if TYPE_CHECKING:
    from layerzoo.data.rows import Index, Rows

# Data up to this size stays on the device. Larger data passes through in windows.
RESIDENT_BYTES, WINDOW_BYTES = 2**30, 2**27
# Rows on disk are read in runs, for speed. A window mixes many runs, in case the file is sorted.
_RUN_BYTES, _FEWEST_RUNS = 2**15, 1024


@dataclass
class Examples:
    """What a step trains on.

    Attributes:
        rows: The inputs.
        targets: If given, a batch is the pair `(inputs, targets)`.
        prepare: Applied to the inputs on the device.
    """

    rows: Rows
    targets: Rows | None = None
    prepare: Callable[[Any], Any] = lambda inputs: inputs

    def read(self, index: Index) -> Any:
        inputs = self.rows.read(index)
        return inputs if self.targets is None else (inputs, self.targets.read(index))

    def prepared(self, data: Any) -> Any:
        return self.prepare(data) if self.targets is None else (self.prepare(data[0]), data[1])


class Window(NamedTuple):
    """Data on the device, and for each of `steps` steps where in it the batch is."""

    data: Any
    order: np.ndarray
    steps: int


class Feed:
    """Shuffled batches of one size. The last of an epoch is filled up with its first rows."""

    def __init__(self, examples: Examples, batch_size: int | None) -> None:
        self._examples, rows = examples, examples.rows
        self._is_sparse = bool(rows.entries or rows.filled)
        self._count, shards = len(rows), backend.shard_count()
        self.batch_size = shards * math.ceil(min(batch_size or len(rows), len(rows)) / shards)
        self.steps = math.ceil(self._count / self.batch_size)
        self._row_bytes = rows.row_bytes + (examples.targets.row_bytes if examples.targets else 0)
        size = self._count * self._row_bytes
        self._fits = size <= RESIDENT_BYTES
        stays = size <= room_for_rows(WINDOW_BYTES if rows.expands else RESIDENT_BYTES)
        self._resident = None
        if self.steps == 1:
            self._resident = self._upload(
                np.arange(self.batch_size) % self._count, (1, self.batch_size)
            )
        elif stays and shards == 1 and not rows.filled:
            self._resident = self._upload(slice(None))

    def windows(self, rng: np.random.Generator) -> Iterator[Window]:
        """One epoch."""
        if self.steps == 1:
            yield Window(self._resident, np.zeros(1, "int32"), 1)
        elif self._resident is not None:
            order = np.resize(rng.permutation(self._count), (self.steps, self.batch_size))
            yield Window(self._resident, order.astype("int32"), self.steps)
        else:
            yield from self._streamed(rng)

    def batch(self, data: Any, position: Any) -> Any:
        """The batch at one entry of a window's `order`. For use in a compiled function."""
        batch = keras.tree.map_structure(
            lambda a: ops.squeeze(a, 0) if self.steps == 1 else ops.take(a, position, axis=0), data
        )
        return self._examples.prepared(batch) if self._is_sparse else batch

    def _streamed(self, rng: np.random.Generator) -> Iterator[Window]:
        most = max(1, WINDOW_BYTES // (self._row_bytes * self.batch_size))
        span = math.ceil(self.steps / math.ceil(self.steps / most))
        size = span * self.batch_size
        run = 1 if self._fits else max(1, min(_RUN_BYTES // self._row_bytes, size // _FEWEST_RUNS))
        runs = rng.permutation(math.ceil(self._count / run))
        order = np.ravel(runs[:, None] * run + np.arange(run))
        order = np.resize(order[order < self._count], self.steps * self.batch_size)

        def load(start: int) -> Window:
            index = order[start : start + size]
            mixed = np.resize(rng.permutation(index) if run > 1 else index, size)
            data = self._upload(mixed, (span, self.batch_size))
            return Window(data, np.arange(span, dtype="int32"), len(index) // self.batch_size)

        starts = range(0, len(order), size)
        # Processes must launch their work in the same order, which threads would not keep.
        return map(load, starts) if backend.shard_count() > 1 else map_ahead(load, starts, 1)

    def _upload(self, index: Index, shape: tuple[int, int] | None = None) -> Any:
        """Dense rows are prepared once, here. Sparse ones may swell, so they wait for `batch`."""
        if self._examples.rows.filled:
            return backend.replicate(self._ragged_batches(np.reshape(index, shape)))  # type: ignore
        data = backend.upload(self._examples.read, index, shape)
        return data if self._is_sparse else self._examples.prepared(data)

    def _ragged_batches(self, indices: np.ndarray) -> Any:
        """Batches of `Entries` cannot be cut on the device, so they are cut here, and stacked."""
        rows, targets = self._examples.rows, self._examples.targets
        batches = [rows.read(index) for index in indices]
        room = backend.room_for(max(len(batch.values) for batch in batches))
        inputs = Entries(*map(np.stack, zip(*(b.padded(room) for b in batches), strict=True)))
        return inputs if targets is None else (inputs, np.stack(list(map(targets.read, indices))))
