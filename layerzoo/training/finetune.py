"""Fine-tuning a stack to classify, regress or reconstruct."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from layerzoo.data import Dataset
from layerzoo.data.sources import short_name
from layerzoo.data.summary import summarise_input
from layerzoo.engine.gradients import Optimizer
from layerzoo.engine.guard import guarded
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.layers.hints import hints_of
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.lineage import commands_for, parent_of
from layerzoo.models.model import Model
from layerzoo.models.span import spans
from layerzoo.models.stack import Stack
from layerzoo.models.targets import ClassWeight, infer_task, known_labels
from layerzoo.models.tasks import TASKS, Task
from layerzoo.options import Natural, Rate, check_value
from layerzoo.records import DATA, LABELS, Architecture, Provenance, TaskName
from layerzoo.training.learnable import learnable_rows
from layerzoo.training.pool import is_wide
from layerzoo.training.resuming import Checkpoints
from layerzoo.training.settings import settings_for, wants_teachers
from layerzoo.training.teaching import Course, can_teach, lesson_size
from layerzoo.training.tuner import Tuner
from layerzoo.training.validation import fit_on_labels
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

# The head has a row of weights for each column that it reads, so wider codes are passed over.
_WIDEST_TAP = 100_000
# A funnel narrows at least this many columns by this factor.
_FUNNEL_COLUMNS, _FUNNEL = 512, 4
# With more codes of patches than this for each image, a layer is tuned only if that is asked for.
_LARGEST_TUNED_MAP = 2**16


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
    class_weight: ClassWeight = None,
    teachers: bool | None = None,
    freeze: int | None = None,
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
    checkpoints: PathLike | None = None,
    **reading: Any,
) -> FineTuned:
    """Teach a copy of a stack a task. The head is solved first, and then all is trained together.

    Unlabelled rows are learnt from too. The score on held-out rows, beside that of a linear model,
    is in the result's `provenance.metrics`. An option that could not act is refused.

    Args:
        stack: A model, or the name of one in the zoo.
        y: A label, or a row of targets, for each row; or the name of a column, or a file. Rows
            whose label is NaN, `None` or empty have none. By default the data's own labels.
        task: `"classify"`, `"regress"` or `"reconstruct"`. By default what the labels imply.
        label: The column, or columns, that hold the labels.
        validation: The share of labels held out to stop early and to score, or `(x, y)`, or 0.
        class_weight: `"balanced"`, or a dict of classes and the cost of missing each.
        teachers: Whether the network learns from exact models of the labels, on all rows. By
            default it does, unless every row has a label and an option of the descent is set.
        freeze: How many layers, from the bottom, stay as they are. So does any without a gradient.
            By default none, except large layers on patches, which would take hours to tune.
        epochs: The most passes over the data. With 0, only the head is solved.
        optimizer: `"adam"`, `"momentum"`, or the papers' plain `"sgd"` at a constant rate.
        dropout: The rate at which hidden units are dropped.
        masking: The rate at which inputs are dropped.
        adversarial: How far each training row is moved in the direction that raises its loss most,
            as a share of the rows' distance from their mean. Try 0.15.
        weight_decay: Each step shrinks matrices by this times the learning rate.
        patience: Stop after this many epochs without a better validation score.
        random_start: Discard the pretrained weights: the control for what they are worth.
        checkpoints: A folder to save progress in. An interrupted call goes on when it is repeated.
            The files stay until the model is published.
        reading: More options of `lz.read`, such as `encoding` and `ignore`.
    """
    given = as_model(stack)
    source = encoder_of(given)
    dataset = source.read(x, label, id, None if y is x else y, **reading)
    rows, summary = learnable_rows(source, dataset)
    name = check_value("task", "reconstruct" if y is x and not task else task, TaskName | None)
    kind = TASKS[name or infer_task(known_labels(dataset)[1])]
    objective = kind.for_data(dataset, source.architecture.inputs)
    index, targets = objective.examples(dataset)
    objective.weigh_classes(class_weight, targets)
    count = len(rows if targets is None else targets)
    frozen = _frozen_depth(source, freeze, objective, random_start)
    options = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "optimizer": optimizer or "adam",
        "dropout": dropout,
        "masking": masking,
        "adversarial": adversarial,
        "weight_decay": weight_decay,
        "patience": patience,
        "seed": seed,
    }
    possible = targets is not None and can_teach(count, objective.head.outputs, rows)
    taught = wants_teachers(teachers, possible, count < len(rows), frozen == source.depth, options)
    if taught and not random_start and _starts_with_a_funnel(source):
        frozen = max(frozen, 1)
        objective.head = msgspec.structs.replace(objective.head, shortcut=True)
    size = lesson_size(rows) if taught else count
    settings = settings_for(source, objective.tuning, size, frozen, validation, taught, **options)

    runs = list(source.provenance.runs)
    asked = {"task": name, "teachers": teachers, "freeze": freeze, **options}
    asked |= {"class_weight": class_weight, "random_start": random_start or None}
    provenance = Provenance(
        *(dataset.name, count, summary.fingerprint, settings.seed, runs, parent_of(given)),
        commands=_commands(given, dataset, validation, asked),
    )
    model = _copy_with_head(source, objective, frozen, provenance, dataset)
    held, held_key = _validation(model, objective, validation, reading)
    job = [summary.fingerprint, index, targets, model.architecture, frozen, *held_key]
    saving = None if checkpoints is None else Checkpoints(Path(checkpoints), job, model.checkpoints)
    tuner = Tuner(model, frozen, settings, saving)
    if random_start:
        tuner.forget(rows)
    held = tuner.labelled(*held) if isinstance(held, tuple) else held
    if taught and targets is not None:
        runs += Course(tuner, rows, index, targets).run(held)
    else:
        runs.append(fit_on_labels(tuner, tuner.labelled(rows.subset(index), targets), held))
    objective.finish(model)
    return model


def _validation(
    model: FineTuned, task: Task, validation: Any, reading: dict[str, Any]
) -> tuple[Any, list[Any]]:
    """A share, or rows and their targets; and what tells them from any others."""
    if not isinstance(validation, tuple | list):
        return check_value("validation", validation, Rate | None), [validation]
    # The model knows which columns hold labels. A file of labels is for the training rows only.
    held = model.read(validation[0], y=None if task.decodes else validation[1], **reading)
    held = dataclasses.replace(held, name="The validation data")
    held.check_finite()
    index, targets = task.examples(held)
    rows = model.rows_of(held)
    return (rows.subset(index), targets), [summarise_input(held, rows).fingerprint, index, targets]


def _commands(given: Model, dataset: Dataset, validation: Any, asked: dict[str, Any]) -> Any:
    """Options at their defaults are left out."""
    asked |= {"validation": validation}
    if isinstance(validation, tuple | list):
        reading = getattr(validation[0], "reading", {})
        labels = short_name(validation[1]) or (validation[1] is not None and LABELS)
        asked["validation"] = short_name(validation[0]) or reading.get(DATA, DATA)
        asked["validation_label"] = labels or reading.get("label")
    defaults = {"optimizer": "adam", "adversarial": 0, "seed": 0}
    options = {name: value for name, value in asked.items() if value != defaults.get(name)}
    return commands_for(
        "finetune", [given, DATA], dataset.reading | {"image_size": None}, **options
    )


def _starts_with_a_funnel(stack: Stack) -> bool:
    """Such a layer would take most of a student's time. So it stays frozen, and a shortcut carries
    what a linear teacher finds in the columns past it. On narrower rows, others see more."""
    if not is_wide((bottom := stack.stages[0]).record.input):
        return False
    narrows = bottom.record.input.columns >= max(_FUNNEL_COLUMNS, _FUNNEL * bottom.width)
    return narrows and stack.depth > 1 and not bottom.output_profile.positions


def _frozen_depth(source: Stack, freeze: int | None, task: Task, random_start: bool) -> int:
    if freeze is None:
        costly = [
            end
            for end, span in spans(source.stages)
            if (top := span.stages[-1]).record.input.positions
            and top.positions * top.record.input.columns > _LARGEST_TUNED_MAP
        ]
        freeze = 0 if random_start else max(costly, default=0)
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
    while 0 < frozen < source.depth and not source.stages[frozen].tuned_weights():
        frozen += 1  # A pool has nothing to tune.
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
            for d, _ in spans(stages)
            if d < frozen and stages[d - 1].is_sparse and source.units(d) <= _WIDEST_TAP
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
