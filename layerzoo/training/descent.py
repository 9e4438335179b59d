"""Supervised descent on the engine, with early stopping."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import Descent
from layerzoo.engine.trainer import Trainer
from layerzoo.layers.protocol import Tensor
from layerzoo.records import Run
from layerzoo.training.settings import Settings

# Adam's first steps are erratic, so the rate rises from a small share of itself at the start.
_WARM_UP, _FIRST_RATE = 0.03, 0.05
# Scores often stall until the rate falls, so the default patience is long.
_LEAST_PATIENCE = 10
# The size of weights for which Adam's usual rate of 0.001 is meant.
USUAL_SIZE = 0.05


class Stopping:
    """Chooses the epoch to keep.

    Args:
        errors: Gives the error of each validation row, with the weights as they are. Below those it
            may stack other figures for each row.
        margin: A later epoch is preferred unless it is worse than the best by this many standard
            errors. On few rows the best is mostly luck, and the rate has yet to fall there.
    """

    def __init__(self, errors: Callable[[], np.ndarray], margin: float = 0.0) -> None:
        self._errors, self._margin = errors, margin
        self.history: list[np.ndarray] = []

    @property
    def scores(self) -> list[float]:
        return [float(f"{errors[0].mean(dtype='float64'):.5g}") for errors in self.history]

    def prefers_now(self) -> bool:
        self.history.append(np.atleast_2d(self._errors()))
        return self.choice() == len(self.history) - 1

    def choice(self, rows: slice = slice(None)) -> int:
        """The epoch that these validation rows would keep."""
        errors = [epoch[0, rows].astype("float64") for epoch in self.history]
        best = int(np.argmin([epoch.mean() for epoch in errors]))
        for later in range(len(errors) - 1, best, -1):
            excess = errors[later] - errors[best]
            if excess.mean() < self._margin * excess.std() / math.sqrt(len(excess)):
                return later
        return best

    def without_hindsight(self) -> np.ndarray:
        """Each row's last figure, at the epoch that the other half of the rows would keep."""
        figures, halves = self.history[0][-1].copy(), (slice(0, None, 2), slice(1, None, 2))
        for scored, choosing in itertools.permutations(halves) if len(figures) > 1 else ():
            figures[scored] = self.history[self.choice(choosing)][-1, scored]
        return figures


def descend(
    loss: Callable[[Any], Tensor],
    sizes: Sequence[tuple[keras.Variable, float]],
    others: Sequence[keras.Variable],
    examples: Examples,
    settings: Settings,
    title: str,
    stopping: Stopping | None = None,
    stop_after: int | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Run, int]:
    """Lower `loss`. Returns the run, and the epoch whose weights were kept, which may be 0.

    Args:
        sizes: Each weight to train, with the size that Adam's steps on it are in proportion to.
            Layers differ in scale by orders of magnitude, so no one rate would suit them all.
        stop_after: End at this epoch, though the rate falls as if all epochs were to run.
    """
    start, last = time.perf_counter(), settings.epochs if stop_after is None else stop_after
    if not last:
        if stopping:
            stopping.prefers_now()
        return Run(title, 0.0, {}), 0
    weights, adam = [weight for weight, _ in sizes], settings.optimizer == "adam"
    rates = [settings.learning_rate * (size / USUAL_SIZE if adam else 1) for _, size in sizes]
    schedule = _rise_then_cosine if settings.optimizer != "sgd" else ops.ones_like
    step = Descent(
        loss,
        weights,
        others,
        rates,
        schedule,
        settings.optimizer,
        settings.weight_decay * settings.learning_rate,
    )
    done, saved, curves = (checkpoint and checkpoint.load()) or (0, [], {})
    for variable, value in zip(step.variables, saved, strict=False):
        variable.assign(value)
    trainer = Trainer(
        step,
        step.variables,
        examples,
        title=title,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    trainer.curves, kept, patience = curves, saved[len(step.variables) + 1 :], math.inf
    if stopping:
        patience = settings.patience or max(_LEAST_PATIENCE, settings.epochs // 2)
        if saved:
            stopping.history = list(saved[len(step.variables)])
        elif stopping.prefers_now():
            kept = _values(weights)

    def state() -> list[np.ndarray]:
        trainer.sync()
        return _values(step.variables) + ([np.array(stopping.history), *kept] if stopping else [])

    def is_over() -> bool:
        return done == last or (stopping is not None and done - stopping.choice() >= patience)

    with contextlib.closing(trainer.epochs(done)) as epochs:  # type: ignore[type-var]
        while not is_over():
            done = next(epochs)
            if stopping:
                trainer.sync()
                kept = _values(weights) if stopping.prefers_now() else kept
            if checkpoint and backend.is_chief():
                checkpoint.save(done, state, trainer.curves, last=is_over())
    trainer.sync()
    for weight, value in zip(weights, kept, strict=False):
        weight.assign(value)
    curves = trainer.curves | ({"validation": stopping.scores[1:]} if stopping else {})
    seconds = round(time.perf_counter() - start, 2)
    return Run(title, seconds, curves), stopping.choice() if stopping else done


def _values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.array(ops.convert_to_numpy(variable)) for variable in variables]


def natural_size(weight: keras.Variable) -> float:
    """A matrix's root mean square. A vector is taken for a bias, whose size is that of a unit."""
    size = math.sqrt(np.mean(np.square(ops.convert_to_numpy(weight))))
    return size if weight.ndim > 1 and size > 0 else USUAL_SIZE


def _rise_then_cosine(progress: Tensor) -> Tensor:
    return (
        ops.minimum(_FIRST_RATE + progress / _WARM_UP, 1.0) * (1 + ops.cos(math.pi * progress)) / 2
    )
