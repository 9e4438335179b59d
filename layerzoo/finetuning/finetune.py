"""Fine-tuning a stack to classify, regress or reconstruct."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from layerzoo.data import Dataset
from layerzoo.data.summary import summarise
from layerzoo.engine.gradients import Optimizer
from layerzoo.errors import LayerzooError
from layerzoo.finetuning.descent import Settings
from layerzoo.finetuning.targets import Encoding, infer_task, known_labels
from layerzoo.finetuning.tuner import Labelled, Tuner
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.options import Natural, Rate, check_value
from layerzoo.records import Architecture, Head, Provenance, Run, Task

# With fewer rows than this, those held out are too many to lose, so the run is repeated on all.
_FEW_ROWS = 2000
_MOST_HELD_OUT = 5000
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
    weight_decay: float = 0.0,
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
        weight_decay: Each step shrinks matrices by this times the learning rate.
        patience: Stop after this many epochs without a better validation score.
        random_start: Discard the pretrained weights: the control for what they are worth.
    """
    source = _source(stack)
    dataset = source.read(x, label, id, None if y is x else y)
    task = check_value("task", "reconstruct" if y is x and not task else task, Task | None)
    summary = summarise(dataset.rows, dataset.name, dataset.names)
    rows, targets, encoding = dataset.rows, None, Encoding()
    if task == "reconstruct":
        source.check_decodes()
        head = Head(task, rows.columns, names=source.architecture.inputs.names or [])
    else:
        labelled, labels = known_labels(dataset)
        task = task or infer_task(labels)
        encoding = Encoding.fit(labels, task)
        rows, targets = rows.subset(labelled), encoding.encode(labels)
        classes = None if encoding.classes is None else encoding.classes.tolist()
        flat = task == "regress" and np.asarray(dataset.labels).ndim == 1
        head = Head(task, encoding.outputs, classes, flat, names=list(dataset.label_names))

    frozen = _frozen_depth(source, freeze, task)
    if random_start and frozen:
        raise LayerzooError(
            f"A random start needs every layer to train, and {frozen} are frozen or have no "
            "gradient. Use a stack that can be tuned throughout, with no freeze."
        )
    given = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "optimizer": optimizer,
        "dropout": dropout,
        "masking": masking,
        "weight_decay": weight_decay,
        "patience": patience,
        "seed": seed,
    }
    settings = _settings(given, source, task, len(rows), frozen)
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
        run, _ = tuner.fit(everything, _validation_rows(tuner, held, encoding))
    else:
        run = _fit_with_split(tuner, everything, check_value("validation", validation, Rate | None))
    if task == "regress":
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


def _frozen_depth(source: Stack, freeze: int, task: Task) -> int:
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
    return frozen


def _settings(given: dict[str, Any], source: Stack, task: Task, rows: int, frozen: int) -> Settings:
    batch_size = given["batch_size"] or (128 if rows >= _FEW_ROWS else 32)
    # Columns that are few, or measurements, each say something that no other does.
    redundant = source.stages[0].record.input.bounded and source.architecture.inputs.columns >= 32
    defaults: dict[str, Any] = {
        "batch_size": batch_size,
        "epochs": min(
            200, max(40 if frozen < source.depth else 5, math.ceil(1500 * batch_size / rows))
        ),
        "learning_rate": {"adam": 1e-3, "momentum": 0.01, "sgd": 0.1}.get(given["optimizer"]),
        "dropout": 0.3 if task == "classify" else 0.0,
        "masking": 0.25 if task == "classify" and redundant else 0.0,
    }
    types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    checked = {
        name: check_value(name, v, types[name]) for name, v in given.items() if v is not None
    }
    return Settings(**defaults | checked)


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


def _validation_rows(tuner: Tuner, held: Dataset, encoding: Encoding) -> Labelled:
    summarise(held.rows, "The validation data", held.names)  # For its check of every value.
    if tuner.model.task == "reconstruct":
        return held.rows, None
    labelled, labels = known_labels(held)
    return tuner.frozen_codes(held.rows.subset(labelled)), encoding.encode(labels)


def _fit_with_split(tuner: Tuner, everything: Labelled, share: float | None) -> Run:
    rows, targets = everything
    few = share is None and len(rows) < _FEW_ROWS
    if share is None:
        share = 0.2 if few else min(0.1, _MOST_HELD_OUT / len(rows))
    groups = (
        np.zeros(len(rows)) if tuner.model.task != "classify" or targets is None else targets[:, 0]
    )
    held = _hold_out(groups, share, tuner.settings.seed)
    if not held.any() or not tuner.settings.epochs:
        return tuner.fit(everything, None)[0]
    start = tuner.model.arrays() if few else {}
    train, validation = (
        (rows.subset(np.flatnonzero(m)), None if targets is None else targets[m])
        for m in (~held, held)
    )
    run, best = tuner.fit(train, validation)
    if few:
        for name, weight in tuner.model.named_weights().items():
            weight.assign(start[name])
        tuner.fit(everything, None, stop_after=best)
    return run


def _hold_out(groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A share of each group, rounded down, so that a class with one example keeps it."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    _, first, counts = np.unique(groups[order], return_index=True, return_counts=True)
    held = np.empty(len(groups), bool)
    held[order] = np.arange(len(groups)) - np.repeat(first, counts) < np.repeat(
        np.floor(counts * share), counts
    )
    return held
