"""Supervised descent on the engine, with early stopping."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import keras
import msgspec
import numpy as np
from keras import ops

from layerzoo.chance import uniform
from layerzoo.engine import Descent, Examples, Trainer
from layerzoo.engine.gradients import Optimizer
from layerzoo.options import Count, Natural, NonNegative, Positive, Rate
from layerzoo.protocol import Tensor
from layerzoo.records import Run
from layerzoo.sparse import SparseCodes

_WARM_UP = 0.03
# The size of weights for which Adam's usual rate of 0.001 is meant.
USUAL_SIZE = 0.05


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    epochs: Natural
    batch_size: Count
    learning_rate: Positive
    optimizer: Optimizer = "adam"
    dropout: Rate = 0.0
    masking: Rate = 0.0
    weight_decay: NonNegative = 0.0
    patience: Count | None = None
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0


def descend(
    loss: Callable[[Any], Tensor],
    sizes: Sequence[tuple[keras.Variable, float]],
    others: Sequence[keras.Variable],
    examples: Examples,
    settings: Settings,
    title: str,
    score: Callable[[], float] | None = None,
    stop_after: int | None = None,
) -> tuple[Run, int]:
    """Lower `loss`, and keep the weights of the epoch with the lowest `score`, which may be 0.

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
    patience = settings.patience or max(10, settings.epochs // 2)
    scores = [score()] if score else []
    best, kept = 0 if score else last, [ops.copy(weight) for weight in weights]
    for epoch in trainer.epochs():
        if score:
            trainer.sync()
            scores.append(score())
            if scores[-1] < scores[best]:
                best, kept = epoch, [ops.copy(weight) for weight in weights]
        if epoch == last or (score and epoch - best >= patience):
            break
    trainer.sync()
    for weight, value in zip(weights, kept if score else (), strict=False):
        weight.assign(value)
    curves = trainer.curves | (
        {"validation": [float(f"{s:.5g}") for s in scores[1:]]} if score else {}
    )
    return Run(title, round(time.perf_counter() - start, 2), curves), best


def natural_size(weight: keras.Variable) -> float:
    """A matrix's root mean square. A vector is taken for a bias, whose size is that of a unit."""
    size = math.sqrt(np.mean(np.square(ops.convert_to_numpy(weight))))
    return size if weight.ndim > 1 and size > 0 else USUAL_SIZE


def drop(x: Any, rate: float, rng: Any) -> Any:
    """Zero a share of the values, and scale the rest to keep the mean."""
    if isinstance(x, SparseCodes):
        return SparseCodes(x.indices, drop(x.values, rate, rng))
    return ops.where(uniform(x.shape, rng) < rate, 0.0, x / (1 - rate)) if rate else x


def _rise_then_cosine(progress: Tensor) -> Tensor:
    return ops.minimum(0.05 + progress / _WARM_UP, 1.0) * (1 + ops.cos(math.pi * progress)) / 2
