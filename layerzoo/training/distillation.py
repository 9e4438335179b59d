"""A small dense stack that imitates a large one."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from layerzoo.data import Rows
from layerzoo.data.summary import summarise_input
from layerzoo.engine.feed import Examples
from layerzoo.engine.guard import guarded
from layerzoo.errors import LayerzooError
from layerzoo.layers.building import build_layer
from layerzoo.layers.dense import Dense
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import Tensor
from layerzoo.models.finetuned import encoder_of
from layerzoo.models.lineage import commands_for, parent_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.options import Count, Natural, Units, check_value
from layerzoo.profile import Profile
from layerzoo.records import DATA, Architecture, Provenance
from layerzoo.training.descent import descend, natural_size
from layerzoo.training.noise import drop
from layerzoo.training.settings import Settings, has_redundant_input
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

_WIDEST_CODES = 4096
# The student has no labels to overfit, so it gets a long training at a high rate.
_BATCH_SIZE, _RATE, _LEAST_EPOCHS, _LEAST_STEPS = 128, 2e-3, 40, 3000
# Masking redundant input teaches the student about rows near those that it sees.
_MASKING = 0.2


@guarded()
def distill(
    stack: Model | Ref | str,
    x: Any,
    *,
    units: Sequence[int] = (256, 128, 128, 64),
    epochs: int | None = None,
    seed: int = 0,
) -> Stack:
    """Train rectified layers to give the codes that `stack` gives on `x`.

    The result is fast, can be fine-tuned throughout, and holds no copies of training rows, as long
    as each layer has fewer units than there are rows.

    Args:
        units: The width of each hidden layer.
    """
    stack = as_model(stack)
    teacher, seed = encoder_of(stack), check_value("seed", seed, Natural)
    widths = [*check_value("units", units, list[Units]), teacher.units()]
    if teacher.units() > _WIDEST_CODES:
        raise LayerzooError(
            f"The codes have {teacher.units():,} columns, and distilling takes up to "
            f"{_WIDEST_CODES:,}. Put a narrow layer on top of the stack."
        )
    dataset = teacher.read(x)
    summary = summarise_input(dataset, rows := teacher.rows_of(dataset))
    epochs = check_value("epochs", epochs, Count | None) or max(
        _LEAST_EPOCHS, math.ceil(_LEAST_STEPS / math.ceil(len(rows) / _BATCH_SIZE))
    )
    codes = Rows(teacher.transform(dataset)).dense(slice(None))
    # One scale for all columns, so that distances between codes keep their proportions.
    mean, spread = (
        codes.mean(axis=0, dtype="float64"),
        codes.var(axis=0, dtype="float64").mean() ** 0.5,
    )
    mean, spread = mean.astype("float32"), float(spread) or 1.0

    stages = _student(teacher, widths, len(rows), seed)
    rng = keras.random.SeedGenerator(seed % 2**31)
    masking = _MASKING if has_redundant_input(teacher) else 0.0

    def loss(batch: Any) -> Tensor:
        h = drop(batch[0], masking, rng)
        for stage in stages:
            h = stage.encoder.call(h)
        # The distance, not its square: a row in doubt then lands in a cluster, not between two.
        return ops.mean(ops.sqrt(ops.sum(ops.square(h - batch[1]), axis=1) + 1e-4))

    sizes = [(w, natural_size(w)) for stage in stages for w in stage.tuned_weights()]
    examples = Examples(rows, Rows((codes - mean) / spread), stages[0].prepare)
    settings = Settings(epochs=epochs, batch_size=_BATCH_SIZE, learning_rate=_RATE, seed=seed)
    run, _ = descend(loss, sizes, [rng.state], examples, settings, "distilling")
    top: Any = stages[-1].encoder
    top.kernel.assign(top.kernel * spread)
    top.bias.assign(top.bias * spread + mean)
    architecture = Architecture(
        teacher.architecture.inputs, [stage.record for stage in stages], widths[-1]
    )
    # The command has no options for the columns' roles, which the model remembers.
    reading = dataset.reading | dict.fromkeys(("label", "id", "ignore"))
    options = {"units": widths[:-1], "epochs": epochs, "seed": seed}
    provenance = Provenance(
        *(dataset.name, len(rows), summary.fingerprint, seed, [run], parent_of(stack)),
        commands=commands_for("distill", [stack, DATA], reading, **options),
    )
    return Stack(architecture, provenance, stages)


def _student(teacher: Stack, widths: list[int], rows: int, seed: int) -> list[Stage]:
    bottom, stages = teacher.stages[0], list[Stage]()
    seen = hints_of(bottom.encoder).input_profile
    profile, scaling = dataclasses.replace(seen, rows=rows), bottom.record.scaling
    for level, units in enumerate(widths, 1):
        config = Dense(units, rectify=level < len(widths), seed=seed + level).get_config()
        layer = build_layer(Dense, config, profile, seed + level)
        stages.append(Stage.around(layer, profile, units, scaling))
        profile, scaling = Profile(rows, units), "none"
    stages[0].scaling.set_weights(bottom.scaling.get_weights())
    return stages
