"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint, Curves
from layerzoo.engine.feed import Examples, Feed, Window
from layerzoo.engine.progress import progress_bar
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor
from layerzoo.records import SECONDS

type Step = Callable[[Any, Tensor], Mapping[str, Tensor]]

_MOST_METRICS = 8
# Short enough for the bar to move and Ctrl-C to be heard.
_SECONDS_A_CALL = 0.5
# Processes must all make the same calls, so they cannot go by their own clocks.
_STEPS_A_SHARED_CALL = 256
# A loss this many times its first value has diverged, though it is still finite.
_EXPLOSION = 1e4
# From this many steps, or this much data, XLA repays the half second that it takes to compile.
_LONG_JOB_STEPS, _LONG_JOB_BYTES = 4000, 2**27


class DivergedError(LayerzooError):
    """The weights are lost, so there is no point in going on from them."""


class Trainer:
    """Runs `step(batch, progress)`, which updates `variables` by assigning to them.

    The variables' values are carried through a compiled loop, and written back by `sync`.
    """

    def __init__(
        self,
        step: Step,
        variables: Sequence[keras.Variable],
        examples: Examples,
        *,
        title: str,
        epochs: int,
        batch_size: int | None,
        seed: int,
        elementwise: bool = False,
    ) -> None:
        self._step, self._variables = step, list(variables)
        self._title, self._epochs, self._seed = title, epochs, seed
        self._feed = Feed(examples, batch_size)
        self._total = epochs * self._feed.steps
        volume = epochs * len(examples.rows) * examples.rows.row_bytes
        is_long = self._total >= _LONG_JOB_STEPS or volume >= _LONG_JOB_BYTES
        self._compiled = backend.compile_training(
            self._steps, self._feed.batch_size, is_long, elementwise
        )
        self._state = backend.replicate([variable.value for variable in self._variables])
        self._names: list[str] = []
        self._first_loss: float | None = None
        self._stride = 1
        self.curves: Curves = {}

    def run(self, checkpoint: Checkpoint | None = None) -> Curves:
        """Train to the end, from the checkpoint if there is one."""
        done = 0
        if checkpoint and (saved := checkpoint.load()):
            done, state, self.curves = saved
            self._state = backend.replicate(state)
        for epoch in self.epochs(done):
            if checkpoint and backend.is_chief():
                checkpoint.save(epoch, self._arrays, self.curves, last=epoch == self._epochs)
        self.sync()
        return self.curves

    def epochs(self, done: int = 0) -> Iterator[int]:
        """Train, and yield the number of each epoch as it ends."""
        steps = self._feed.steps
        with progress_bar(self._title, self._total, done * steps) as advance:
            for epoch in range(done + 1, self._epochs + 1):
                sums, position = np.zeros(_MOST_METRICS), (epoch - 1) * steps
                start = time.perf_counter()
                for window in self._feed.windows(np.random.default_rng([self._seed, epoch])):
                    for count, totals in self._calls(window, position, epoch):
                        sums += totals
                        note = f"{self._names[0]} {totals[0] / count:.4g}" if self._names else ""
                        advance(count, f"epoch {epoch}/{self._epochs}  {note}")
                    position += window.steps
                for name, total in zip(self._names, sums, strict=False):
                    self.curves.setdefault(name, []).append(float(f"{total / steps:.5g}"))
                self.curves.setdefault(SECONDS, []).append(round(time.perf_counter() - start, 4))
                yield epoch

    def sync(self) -> None:
        """Write the trained values to the variables."""
        for variable, value in zip(self._variables, backend.localise(self._state), strict=True):
            variable.assign(value)

    def _arrays(self) -> list[np.ndarray]:
        return [np.asarray(value) for value in backend.localise(self._state)]

    def _calls(self, window: Window, position: int, epoch: int) -> Iterator[tuple[int, np.ndarray]]:
        """Run a window in short calls. Yields the steps of each, and the sums of its metrics."""
        first, order = 0, backend.replicate(window.order)
        while first < window.steps:
            last, start = min(first + self._stride, window.steps), time.perf_counter()
            bounds = backend.replicate(np.array([first, last, position], "int32"))
            self._state, report = self._attempt(window.data, order, bounds, epoch)
            self._check(report, last - first, epoch)
            pace = (last - first) / (time.perf_counter() - start)
            alone = backend.shard_count() == 1
            self._stride = math.ceil(pace * _SECONDS_A_CALL) if alone else _STEPS_A_SHARED_CALL
            yield last - first, report[:_MOST_METRICS]
            first = last

    def _attempt(
        self, data: Any, order: Tensor, bounds: Tensor, epoch: int
    ) -> tuple[Any, np.ndarray]:
        try:
            state, report = self._compiled(self._state, data, order, bounds)
            return state, np.asarray(backend.localise(report))
        except Exception as error:
            # TensorFlow raises on a failed factorisation, where JAX returns NaN.
            if "CheckNumerics" in str(error) or "not invertible" in str(error):
                raise self._diverged(epoch) from None
            raise

    def _check(self, report: np.ndarray, steps: int, epoch: int) -> None:
        loss = abs(float(report[0])) / steps if "loss" in self._names else 0.0
        self._first_loss = self._first_loss or max(loss, 1.0)
        if not np.isfinite(report).all() or loss > _EXPLOSION * self._first_loss:
            raise self._diverged(epoch)

    def _diverged(self, epoch: int) -> DivergedError:
        return DivergedError(
            f"Training diverged in {self._title} at epoch {epoch}. Lower its learning_rate."
        )

    def _steps(self, state: list[Tensor], data: Any, order: Tensor, bounds: Tensor) -> Any:
        """The compiled part. Reports the sums of the metrics, then a sum of all the weights."""

        def one_step(i: Tensor, carry: Any) -> Any:
            with keras.StatelessScope(list(zip(self._variables, carry[0], strict=True))):
                batch = self._feed.batch(data, order[i])
                metrics = self._step(batch, ops.cast(bounds[2] + i, "float32") / self._total)
                values = [variable.value for variable in self._variables]
            self._names = sorted(metrics or {}, key=lambda name: name != "loss")[:_MOST_METRICS]
            scalars = [ops.reshape(ops.cast(metrics[name], "float32"), ()) for name in self._names]
            padding = [ops.zeros(())] * (_MOST_METRICS - len(scalars))
            return values, carry[1] + ops.stack(scalars + padding)

        start = (state, ops.zeros(_MOST_METRICS))
        state, sums = backend.in_order(bounds[0], bounds[1], one_step, start)
        pairs = zip(self._variables, state, strict=True)
        mass = sum(ops.sum(value) for variable, value in pairs if variable.dtype == "float32")
        return state, ops.concatenate([sums, ops.reshape(ops.cast(mass, "float32"), (1,))])
