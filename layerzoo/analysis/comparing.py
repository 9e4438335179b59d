"""Several models side by side."""

from collections.abc import Sequence
from typing import Any

from layerzoo.analysis.evaluation import Probe, warn_of_training_rows
from layerzoo.analysis.report import Report
from layerzoo.data import Dataset
from layerzoo.data.sources import with_labels
from layerzoo.errors import LayerzooError
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.model import Model
from layerzoo.records import TaskName
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model


def compare(
    models: Sequence[Model | Ref | str],
    data: Any,
    y: Any = None,
    *,
    task: TaskName | None = None,
    rows: int = 10_000,
    seed: int = 0,
    **reading: Any,
) -> Report:
    """Measure the codes of several models on the same rows, with the same split.

    `models` in the result has an entry for the input, as the first model scales it, and one for
    each model, with the measures of `lz.evaluate`. A classifier or regressor also has `own_score`:
    the accuracy or R² of its own predictions on the rows that the probes are scored on.

    Args:
        models: Models, or their names in the zoo.
        y: The labels, unless the data has its own or `label` names them.
        task: Whether the labels are to `"classify"` or `"regress"`, if that is unclear.
        rows: The most rows to measure on.
        reading: The options of `lz.read`, such as `label`.
    """
    if isinstance(models, Model | Ref | str) or not len(models):
        raise LayerzooError("Give the models to compare as a list, and then the data.")
    loaded = [as_model(model) for model in models]
    names = [model.origin or f"{number}: {model!r}" for number, model in enumerate(loaded, 1)]
    datasets = [_read(*named, data, y=y, **reading) for named in zip(loaded, names, strict=True)]
    # Only some of the models may remember which column holds the labels. All must heed it.
    labelled = next((dataset for dataset in datasets if dataset.labels is not None), datasets[0])
    probe, entries = Probe(labelled, task, rows, seed), list[dict[str, Any]]()
    for model, name, dataset in zip(loaded, names, datasets, strict=True):
        if labelled.labels is not None:
            dataset = _read(model, name, dataset, label=list(labelled.label_names))
            dataset = with_labels(dataset, labelled.labels)
        stack, sample = encoder_of(model), dataset.subset(probe.chosen)
        if not entries:
            scaled = stack.input_of(0, sample)
            entries.append({"model": "input"} | probe.measure(stack, scaled, 0, sample))
        entry = {"model": name} | probe.measure(stack, stack.transform(sample), stack.depth, sample)
        if isinstance(model, FineTuned) and _predicts(model, probe.task, dataset):
            warn_of_training_rows(model, dataset)
            tested = sample.subset(probe.test)
            result = model.objective.measure(model.predict_batches(tested), tested)
            entry["own_score"] = result.get("r2", 1 - result["error"])
        entries.append(entry)
    return Report(task=probe.task, rows=len(probe.chosen), models=entries)


def _read(model: Model, name: str, data: Any, **reading: Any) -> Dataset:
    try:
        return model.read(data, **reading)
    except LayerzooError as error:
        raise LayerzooError(f"For {name}: {error}") from None


def _predicts(model: FineTuned, task: TaskName | None, dataset: Dataset) -> bool:
    """Whether the model was taught these labels, as far as their names show."""
    taught, given = model.architecture.inputs.labels, list(dataset.label_names)
    is_other = bool(taught and given and taught != given) or model.head.finds_clusters
    return model.task == task and dataset.labels is not None and not is_other
