"""Fine-tuning a stack to classify, regress or reconstruct."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec

from layerzoo.data import Dataset
from layerzoo.data.summary import summarise_input
from layerzoo.engine.gradients import Optimizer
from layerzoo.engine.guard import guarded
from layerzoo.errors import LayerzooError
from layerzoo.layers.hints import hints_of
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.inputs import finite_check
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.models.targets import infer_task, known_labels
from layerzoo.models.tasks import TASKS, Task
from layerzoo.options import Natural, Rate, check_value
from layerzoo.records import Architecture, Provenance, TaskName
from layerzoo.training.learnable import check_learnable
from layerzoo.training.settings import settings_for
from layerzoo.training.tuner import Tuner
from layerzoo.training.validation import fit_with_split
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

# The head has a row of weights for each column that it reads, so wider codes are passed over.
_WIDEST_TAP = 100_000


@guarded()
def finetune(
    stack: Model | Ref | str,
    x: Any,
    y: Any = None,
    *,
    task: TaskName | None = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    validation: float | tuple[Any, Any] | None = None,
    freeze: int = 0,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    optimizer: Optimizer = "adam",
    dropout: float | None = None,
    masking: float | None = None,
    adversarial: float = 0.0,
    weight_decay: float | None = None,
    patience: int | None = None,
    random_start: bool = False,
    seed: int = 0,
    **reading: Any,
) -> FineTuned:
    """Teach a copy of a stack a task. The head is solved first, and then all is trained together.

    An option that could not act is refused.

    Args:
        stack: A model, or the name of one in the zoo.
        y: A label, or a row of targets, for each row; or the name of a column, or a file. Rows
            whose label is NaN, `None` or empty are left out. By default the data's own labels.
        task: `"classify"`, `"regress"` or `"reconstruct"`. By default what the labels imply.
        label: The column, or columns, that hold the labels.
        validation: The share of rows held out for early stopping, or `(x, y)`, or 0 for none.
        freeze: How many layers, from the bottom, stay as they are. So does any without a gradient.
        epochs: The most passes over the data. With 0, only the head is solved.
        optimizer: `"adam"`, `"momentum"`, or the papers' plain `"sgd"` at a constant rate.
        dropout: The rate at which hidden units are dropped.
        masking: The rate at which inputs are dropped.
        adversarial: How far each training row is moved in the direction that raises its loss most,
            as a share of the rows' distance from their mean. Try 0.15.
        weight_decay: Each step shrinks matrices by this times the learning rate.
        patience: Stop after this many epochs without a better validation score.
        random_start: Discard the pretrained weights: the control for what they are worth.
        reading: More options of `lz.read`, such as `encoding` and `ignore`.
    """
    given = as_model(stack)
    source = encoder_of(given)
    dataset = source.read(x, label, id, None if y is x else y, **reading)
    summary = summarise_input(dataset, source.rows_of(dataset))
    if source.architecture.inputs.kind == "counts":
        finite_check(dataset, counts=True)(summary.low[None], 0)
    check_learnable(source, dataset, summary)
    name = check_value("task", "reconstruct" if y is x and not task else task, TaskName | None)
    kind = TASKS[name or infer_task(known_labels(dataset)[1])]
    objective = kind.for_data(dataset, source.architecture.inputs)
    index, targets = objective.examples(dataset)
    rows = len(dataset.rows if targets is None else targets)
    frozen = _frozen_depth(source, freeze, objective, random_start)
    settings = settings_for(
        source,
        objective.tuning,
        rows,
        frozen,
        validation,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer or "adam",
        dropout=dropout,
        masking=masking,
        adversarial=adversarial,
        weight_decay=weight_decay,
        patience=patience,
        seed=seed,
    )
    runs = list(source.provenance.runs)
    provenance = Provenance(
        dataset.name, rows, summary.fingerprint, settings.seed, runs, given.origin
    )
    model = _copy_with_head(source, objective, frozen, provenance, dataset)
    tuner = Tuner(model, frozen, settings)
    everything = tuner.labelled(dataset, index, targets)
    if random_start:
        tuner.forget(everything.rows)

    if isinstance(validation, tuple | list):
        # The model knows which columns hold labels. A file of labels is for the training rows only.
        held = model.read(validation[0], y=None if objective.decodes else validation[1], **reading)
        held = dataclasses.replace(held, name="The validation data")
        held.check_finite()
        run, _ = tuner.fit(everything, tuner.labelled(held, *objective.examples(held)))
    else:
        run = fit_with_split(tuner, everything, check_value("validation", validation, Rate | None))
    objective.finish(model)
    runs.append(run)
    return model


def _frozen_depth(source: Stack, freeze: int, task: Task, random_start: bool) -> int:
    if check_value("freeze", freeze, Natural) > source.depth:
        raise LayerzooError(
            f"Cannot freeze {freeze} layers of a stack of {source.depth}. Freeze fewer."
        )
    stuck = [
        depth
        for depth, stage in enumerate(source.stages, 1)
        if not hints_of(stage.encoder).differentiable or stage.is_sparse
    ]
    frozen = max([freeze, *stuck])
    if task.decodes:
        source.check_decodes()
    if task.decodes and frozen == source.depth:
        raise LayerzooError(
            "Every layer is frozen or has no gradient, so nothing can learn to reconstruct. "
            "Freeze fewer."
        )
    if random_start and frozen:
        raise LayerzooError(
            f"A random start needs every layer to train, and {frozen} are frozen or have no "
            "gradient. Use a stack that can be tuned throughout, with no freeze."
        )
    return frozen


def _copy_with_head(
    source: Stack, task: Task, frozen: int, provenance: Provenance, dataset: Dataset
) -> FineTuned:
    head, decoder = task.head, "untied" if task.decodes else "stale"
    stages = [
        stage.copy(decoder=decoder) if i >= frozen else stage.copy()
        for i, stage in enumerate(source.stages)
    ]
    if frozen == source.depth:
        # No layer can adapt to the task, so the head gets all that the sparse ones know.
        sparse = [
            d
            for d in range(1, frozen)
            if stages[d - 1].is_sparse and source.units(d) <= _WIDEST_TAP
        ]
        head = msgspec.structs.replace(head, taps=[*sparse, frozen] if sparse else [])
    inputs = source.architecture.inputs
    inputs = msgspec.structs.replace(
        inputs,
        names=dataset.names or inputs.names,
        labels=list(dataset.label_names) or inputs.labels,
        id=dataset.id_name or inputs.id,
    )
    if inputs.schema and inputs.names:
        inputs = msgspec.structs.replace(inputs, schema=inputs.schema.renamed(inputs.names))
    return FineTuned(
        Architecture(inputs, [stage.record for stage in stages], source.units(), head),
        provenance,
        stages,
    )
