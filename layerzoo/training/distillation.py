"""A small dense stack that imitates a large one."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.data import Rows
from layerzoo.data.summary import summarise
from layerzoo.engine.feed import Examples
from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.dense import Dense
from layerzoo.layers.protocol import Tensor
from layerzoo.models.finetuned import encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.options import Count, Natural, Units, check_value
from layerzoo.profile import Profile
from layerzoo.records import Architecture, Provenance, StageRecord
from layerzoo.training.descent import descend, natural_size
from layerzoo.training.noise import drop
from layerzoo.training.settings import Settings, has_redundant_input

_WIDEST_CODES = 4096
_BATCH_SIZE = 128


def distill(
    stack: Model,
    x: Any,
    *,
    units: Sequence[int] = (256, 128, 128, 64),
    epochs: int | None = None,
    seed: int = 0,
) -> Stack:
    """Train rectified layers to give the codes that `stack` gives on `x`.

    The result is fast, can be fine-tuned throughout, and holds no copies of training rows.

    Args:
        units: The width of each hidden layer.
    """
    teacher, seed = encoder_of(stack), check_value("seed", seed, Natural)
    widths = [*check_value("units", units, list[Units]), teacher.units()]
    if teacher.units() > _WIDEST_CODES:
        raise LayerzooError(
            f"The codes have {teacher.units():,} columns, and distilling takes up to "
            f"{_WIDEST_CODES:,}. Put a narrow layer on top of the stack."
        )
    dataset = teacher.read(x)
    rows, summary = dataset.rows, summarise(dataset.rows, dataset.name, dataset.names)
    epochs = check_value("epochs", epochs, Count | None) or max(
        40, math.ceil(3000 / math.ceil(len(rows) / _BATCH_SIZE))
    )
    codes = Rows(teacher.transform(dataset)).dense(slice(None))
    # One scale for all columns, so that distances between codes keep their proportions.
    mean, spread = codes.mean(axis=0), float(np.sqrt(codes.var(axis=0).mean())) or 1.0

    stages = _student(teacher, widths, seed)
    rng = keras.random.SeedGenerator(seed % 2**31)
    masking = 0.2 if has_redundant_input(teacher) else 0.0

    def loss(batch: Any) -> Tensor:
        h = drop(batch[0], masking, rng)
        for stage in stages:
            h = stage.encoder.call(h)
        # The distance, not its square: a row in doubt then lands in a cluster, not between two.
        return ops.mean(ops.sqrt(ops.sum(ops.square(h - batch[1]), axis=1) + 1e-4))

    sizes = [(w, natural_size(w)) for stage in stages for w in stage.encoder.trainable_weights]
    examples = Examples(rows, Rows((codes - mean) / spread), stages[0].prepare)
    settings = Settings(epochs=epochs, batch_size=_BATCH_SIZE, learning_rate=2e-3, seed=seed)
    run, _ = descend(loss, sizes, [rng.state], examples, settings, "distilling")
    top = stages[-1].encoder
    top.kernel.assign(top.kernel * spread)
    top.bias.assign(top.bias * spread + mean)
    architecture = Architecture(
        teacher.architecture.inputs, [stage.record for stage in stages], widths[-1]
    )
    return Stack(
        architecture,
        Provenance(dataset.name, len(rows), summary.fingerprint, seed, [run], stack.origin),
        stages,
    )


def _student(teacher: Stack, widths: list[int], seed: int) -> list[Stage]:
    entry, bottom = registry.entry_of(Dense), teacher.stages[0]
    stages: list[Stage] = []
    profile, scaling = bottom.record.input, bottom.record.scaling
    for level, units in enumerate(widths, 1):
        config = Dense(units, rectify=level < len(widths), seed=seed + level).get_config()
        stages.append(
            Stage(StageRecord(entry.name, entry.package, config, profile, scaling), Dense)
        )
        profile, scaling = Profile(profile.rows, units), "none"
    stages[0].scaling.set_weights(bottom.scaling.get_weights())
    return stages
