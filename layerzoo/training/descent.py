"""Supervised descent on the engine, with early stopping."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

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
        errors: Gives the error of each validation row, with the weights as they are.
        margin: A later epoch is preferred unless it is worse than the best by this many standard
            errors. On few rows the best is mostly luck, and the rate has yet to fall there.
    """

    def __init__(self, errors: Callable[[], np.ndarray], margin: float = 0.0) -> None:
        self._errors, self._margin = errors, margin
        self._best: np.ndarray | None = None
        self.scores: list[float] = []

    def prefers_now(self) -> bool:
        errors = self._errors().astype("float64")
        self.scores.append(float(f"{errors.mean():.5g}"))
        if self._best is None or errors.mean() < self._best.mean():
            self._best = errors
            return True
        excess = errors - self._best
        return excess.mean() < self._margin * excess.std() / math.sqrt(len(excess))


def descend(
    loss: Callable[[Any], Tensor],
    sizes: Sequence[tuple[keras.Variable, float]],
    others: Sequence[keras.Variable],
    examples: Examples,
    settings: Settings,
    title: str,
    stopping: Stopping | None = None,
    stop_after: int | None = None,
) -> tuple[Run, int]:
    """Lower `loss`. Returns the run, and the epoch whose weights were kept, which may be 0.

    Args:
        sizes: Each weight to train, with the size that Adam's steps on it are in proportion to.
            Layers differ in scale by orders of magnitude, so no one rate would suit them all.
        stop_after: End at this epoch, though the rate falls as if all epochs were to run.
    """
    start, last = time.perf_counter(), settings.epochs if stop_after is None else stop_after
    if not last:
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
    trainer = Trainer(
        step,
        step.variables,
        examples,
        title=title,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    epochs = itertools.islice(trainer.epochs(), last)
    if stopping is None:
        *_, kept_epoch = epochs
        trainer.sync()
        return Run(title, round(time.perf_counter() - start, 2), trainer.curves), kept_epoch

    patience = settings.patience or max(_LEAST_PATIENCE, settings.epochs // 2)
    kept_epoch, kept = 0, []
    for epoch in itertools.chain([0], epochs):
        trainer.sync()
        if stopping.prefers_now():
            kept_epoch, kept = epoch, [ops.copy(weight) for weight in weights]
        elif epoch - kept_epoch >= patience:
            break
    for weight, value in zip(weights, kept, strict=True):
        weight.assign(value)
    curves = trainer.curves | {"validation": stopping.scores[1:]}
    return Run(title, round(time.perf_counter() - start, 2), curves), kept_epoch


def natural_size(weight: keras.Variable) -> float:
    """A matrix's root mean square. A vector is taken for a bias, whose size is that of a unit."""
    size = math.sqrt(np.mean(np.square(ops.convert_to_numpy(weight))))
    return size if weight.ndim > 1 and size > 0 else USUAL_SIZE


def _rise_then_cosine(progress: Tensor) -> Tensor:
    return (
        ops.minimum(_FIRST_RATE + progress / _WARM_UP, 1.0) * (1 + ops.cos(math.pi * progress)) / 2
    )
