"""Fine-tuning a stack to classify, regress or reconstruct."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from layerzoo.data import Dataset, Rows
from layerzoo.data.summary import summarise
from layerzoo.engine.gradients import Optimizer
from layerzoo.errors import LayerzooError
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.options import Natural, Rate, check_value
from layerzoo.records import Architecture, Head, Provenance, Task
from layerzoo.training.settings import settings_for
from layerzoo.training.targets import Encoding, infer_task, known_labels
from layerzoo.training.tuner import Tuner
from layerzoo.training.validation import fit_with_split, given_rows

_WIDEST_TAP = 100_000


def finetune(
    stack: Model,
    x: Any,
    y: Any = None,
    *,
    task: Task | None = None,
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
) -> FineTuned:
    """Teach a copy of a stack a task. The head is solved first, and then all is trained together.

    Args:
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
    """
    source = _source(stack)
    dataset = source.read(x, label, id, None if y is x else y)
    task = check_value("task", "reconstruct" if y is x and not task else task, Task | None)
    summary = summarise(dataset.rows, dataset.name, dataset.names)
    head, encoding, rows, targets = _problem(source, dataset, task)
    frozen = _frozen_depth(source, freeze, head.task, random_start)
    settings = settings_for(
        source,
        head.task,
        len(rows),
        frozen,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,
        dropout=dropout,
        masking=masking,
        adversarial=adversarial,
        weight_decay=weight_decay,
        patience=patience,
        seed=seed,
    )
    provenance = Provenance(
        dataset.name,
        len(rows),
        summary.fingerprint,
        settings.seed,
        list(source.provenance.runs),
        stack.origin,
    )
    model = _copy_with_head(source, head, frozen, provenance, dataset)
    tuner = Tuner(model, frozen, settings)
    everything = (tuner.frozen_codes(rows), targets)
    if random_start:
        tuner.forget(everything[0])

    if isinstance(validation, tuple | list):
        held = source.read(validation[0], label, id, None if targets is None else validation[1])
        run, _ = tuner.fit(everything, given_rows(tuner, held, encoding))
    else:
        run = fit_with_split(tuner, everything, check_value("validation", validation, Rate | None))
    if head.task == "regress":
        model.kernel.assign(model.kernel * encoding.spread.astype("float32"))
        model.bias.assign(np.asarray(model.bias) * encoding.spread + encoding.mean)
    provenance.runs.append(run)
    return model


def _source(stack: Any) -> Stack:
    if not isinstance(stack, Model):
        raise LayerzooError(
            f"Cannot fine-tune {stack!r:.60}. Pass what lz.pretrain or lz.zoo.load gave."
        )
    return encoder_of(stack)


def _problem(
    source: Stack, dataset: Dataset, task: Task | None
) -> tuple[Head, Encoding, Rows, np.ndarray | None]:
    """The head to train, how it codes its targets, and the rows and targets to train it on."""
    if task == "reconstruct":
        source.check_decodes()
        head = Head(task, dataset.rows.columns, names=source.architecture.inputs.names or [])
        return head, Encoding(), dataset.rows, None
    labelled, labels = known_labels(dataset)
    task = task or infer_task(labels)
    encoding = Encoding.fit(labels, task)
    classes = None if encoding.classes is None else encoding.classes.tolist()
    flat = task == "regress" and np.asarray(dataset.labels).ndim == 1
    head = Head(task, encoding.outputs, classes, flat, names=list(dataset.label_names))
    return head, encoding, dataset.rows.subset(labelled), encoding.encode(labels)


def _frozen_depth(source: Stack, freeze: int, task: Task, random_start: bool) -> int:
    if check_value("freeze", freeze, Natural) > source.depth:
        raise LayerzooError(
            f"Cannot freeze {freeze} layers of a stack of {source.depth}. Freeze fewer."
        )
    stuck = [
        depth
        for depth, stage in enumerate(source.stages, 1)
        if not stage.encoder.differentiable or stage.is_sparse
    ]
    frozen = max([freeze, *stuck])
    if task == "reconstruct" and frozen == source.depth:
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
    source: Stack, head: Head, frozen: int, provenance: Provenance, dataset: Dataset
) -> FineTuned:
    decoder = "untied" if head.task == "reconstruct" else "stale"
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
        inputs, labels=list(dataset.label_names) or inputs.labels, id=dataset.id_name or inputs.id
    )
    return FineTuned(
        Architecture(inputs, [stage.record for stage in stages], source.units(), head),
        provenance,
        stages,
    )
