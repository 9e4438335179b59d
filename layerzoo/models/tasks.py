"""The tasks that a stack can be taught. Each owns its targets, loss, score and outputs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from keras import ops

from layerzoo.data import Dataset, Rows
from layerzoo.data.dates import DAY
from layerzoo.errors import LayerzooError, abridge
from layerzoo.layers.protocol import Tensor
from layerzoo.models.precision import find_origin, with_origin
from layerzoo.models.targets import (
    ClassWeight,
    amounts,
    class_weights,
    classes_of,
    known_labels,
    positions_in,
)
from layerzoo.records import Head, Inputs, TaskName

# Each class keeps this share of the target, so that logits need not grow without end.
_SMOOTHING = 0.01
_Z_95 = 1.959964


class Tuning(NamedTuple):
    """The defaults of fine-tuning that depend on the task.

    Attributes:
        masking: For input whose columns are redundant, as pixels are.
        rate_growth: The most by which Adam's rate is raised on many rows.
        weight_decay: What goes with that rate.
        margin: On few rows, the standard errors by which a later epoch may be worse and still be
            kept. Only noise makes such long training safe.
    """

    dropout: float = 0.0
    masking: float = 0.0
    rate_growth: float = 1.0
    weight_decay: float = 0.0
    margin: float = 0.0


class Task:
    """What a model with this head is for.

    The model's raw outputs are logits, standardised targets or scaled rows. The loss and the
    errors are on those, and `present` turns them into what the user gets.
    """

    output, score_name = "predictions", "R²"
    tuning = Tuning()
    decodes = False
    """Whether the outputs are the input itself, rebuilt, and not those of a linear head."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.classes = None if head.classes is None else np.array(head.classes)

    @classmethod
    def for_data(cls, dataset: Dataset, inputs: Inputs) -> Task:
        """The task on this training data."""
        raise NotImplementedError

    def examples(self, dataset: Dataset) -> tuple[Any, np.ndarray | None]:
        """Which rows can be learnt from, and a float32 row of targets for each."""
        return slice(None), None

    def groups(self, targets: Any, rows: int) -> np.ndarray:
        """The group of each row. Validation takes the same share of every group."""
        return np.zeros(rows)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ops.mean(ops.square(outputs - targets))

    def imitation(self, outputs: Tensor, taught: Tensor) -> Tensor:
        """The loss against a teacher's raw outputs."""
        return self.loss(outputs, taught)

    def errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's part in the validation score."""
        return np.square(outputs - targets).mean(axis=1)

    def misses(self, outputs: np.ndarray, targets: Any) -> np.ndarray:
        """Each row's part in the score that the user is shown."""
        return self.errors(outputs, targets)

    def score(self, misses: np.ndarray, targets: Any) -> float:
        """That score, which is NaN if the targets do not vary."""
        return 1 - float(misses.mean()) / (float(targets.var(axis=0).mean()) or math.nan)

    def weigh_classes(self, class_weight: ClassWeight, targets: Any) -> None:
        if class_weight is not None:
            raise LayerzooError(
                f"The task is to {self.head.task}, so there are no classes to weigh. Leave "
                "class_weight out."
            )

    def finish(self, model: Any) -> None:
        """Runs when training has ended."""

    def present(self, outputs: Tensor) -> Tensor:
        return outputs

    def output_names(self) -> list[str]:
        return self.head.names or [f"prediction_{i}" for i in range(self.head.outputs)]

    def measure(self, batches: Iterator[np.ndarray], dataset: Dataset) -> dict[str, Any]:
        """The `metric` of these predictions, as its `error` and a 95% `interval`."""
        raise NotImplementedError


class Classify(Task):
    output, score_name = "probabilities", "accuracy"
    tuning = Tuning(dropout=0.2, masking=0.3, rate_growth=6, weight_decay=0.1, margin=1)
    classes: np.ndarray
    _log_weights: Any = 0.0

    @classmethod
    def for_data(cls, dataset: Dataset, inputs: Inputs) -> Task:
        classes = classes_of(known_labels(dataset)[1]).tolist()
        return cls(Head("classify", len(classes), classes, names=list(dataset.label_names)))

    def examples(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        labelled, labels, positions = self._labels(dataset)
        if len(strangers := np.unique(labels[positions < 0])):
            raise LayerzooError(
                f"The labels {abridge(strangers)} are in no training row. Train on some of each."
            )
        return labelled, positions.astype("float32")[:, None]

    def groups(self, targets: Any, rows: int) -> np.ndarray:
        return targets[:, 0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        count = self.head.outputs
        right = ops.cast(targets == ops.arange(count, dtype="float32"), "float32")
        wanted = right * (1 - _SMOOTHING) + _SMOOTHING / count
        return ops.mean(-ops.sum(wanted * ops.log_softmax(outputs), axis=1))

    def imitation(self, outputs: Tensor, taught: Tensor) -> Tensor:
        return ops.mean(-ops.sum(ops.softmax(taught) * ops.log_softmax(outputs), axis=1))

    def errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The Brier score. It follows the error rate better than the log loss, and is as smooth."""
        gaps = scipy.special.softmax(outputs, axis=1)
        gaps[np.arange(len(gaps)), targets[:, 0].astype(int)] -= 1
        return np.square(gaps).sum(axis=1)

    def misses(self, outputs: np.ndarray, targets: Any) -> np.ndarray:
        return (outputs.argmax(axis=1) != targets[:, 0]).astype("float32")

    def score(self, misses: np.ndarray, targets: Any) -> float:
        return 1 - float(misses.mean(dtype="float64"))

    def weigh_classes(self, class_weight: ClassWeight, targets: Any) -> None:
        counts = np.bincount(targets[:, 0].astype(int))
        self._log_weights = np.log(class_weights(class_weight, self.classes, counts))

    def finish(self, model: Any) -> None:
        """A weighted log loss is lowest where each probability is multiplied by its weight."""
        model.bias.assign(np.asarray(model.bias) + self._log_weights)

    def present(self, outputs: Tensor) -> Tensor:
        # Clustering may find a single class, and Keras warns of a softmax over one.
        return ops.softmax(outputs) if self.head.outputs > 1 else ops.ones_like(outputs)

    def output_names(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    def labels_from(self, batches: Iterator[np.ndarray]) -> np.ndarray:
        return self.classes[np.concatenate([batch.argmax(axis=1) for batch in batches])]

    def measure(self, batches: Iterator[np.ndarray], dataset: Dataset) -> dict[str, Any]:
        import scipy.stats

        labelled, labels, positions = self._labels(dataset)
        if (positions < 0).all():
            raise LayerzooError(
                f"None of the labels {abridge(np.unique(labels), 5)} is among the classes "
                f"{abridge(self.classes, 5)}. Write them as in training."
            )
        wrong = np.concatenate([batch.argmax(axis=1) for batch in batches])[labelled] != positions
        ends = scipy.stats.binomtest(int(wrong.sum()), len(wrong)).proportion_ci(method="wilson")
        return _mean_of(wrong) | {"metric": "error rate", "interval": list(map(float, ends))}

    def _labels(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labelled, labels = known_labels(dataset)
        if labels.ndim > 1:
            raise LayerzooError("A classifier takes one label a row. Name one column.")
        return labelled, labels, positions_in(self.classes, labels)


class Regress(Task):
    """Trains on standardised targets, and then folds their units into the head."""

    _mean: Any = 0.0
    _spread: Any = 1.0

    @classmethod
    def for_data(cls, dataset: Dataset, inputs: Inputs) -> Task:
        values = amounts(known_labels(dataset)[1])
        outputs, flat = values.shape[1], np.ndim(dataset.labels) == 1  # type: ignore[arg-type]
        names = list(dataset.label_names) if len(dataset.label_names) == outputs else []
        task = cls(Head("regress", outputs, None, flat, [], names, find_origin(Rows(values))[0]))
        deviations = values.std(axis=0)
        task._mean, task._spread = values.mean(axis=0), np.where(deviations > 0, deviations, 1)
        return task

    def examples(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        labelled, values = self._amounts(dataset)
        return labelled, ((values - self._mean) / self._spread).astype("float32")

    def finish(self, model: Any) -> None:
        offset = self._mean - np.array(self.head.origin or 0.0)
        model.kernel.assign(model.kernel * self._spread.astype("float32"))
        model.bias.assign(np.asarray(model.bias) * self._spread + offset)

    def measure(self, batches: Iterator[np.ndarray], dataset: Dataset) -> dict[str, Any]:
        from sklearn.metrics import r2_score

        labelled, values = self._amounts(dataset)
        predicted = np.concatenate(list(batches))[labelled]
        result = _mean_of(np.square(predicted - values).mean(axis=1))
        result["error"] = math.sqrt(result["error"])
        result["interval"] = [math.sqrt(end) for end in result["interval"]]
        r2 = {"r2": float(r2_score(values, predicted))} if len(values) > 1 else {}
        return result | {"metric": "root mean squared error"} | r2

    def _amounts(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        labelled, labels = known_labels(dataset)
        if (values := amounts(labels)).shape[1] != self.head.outputs:
            raise LayerzooError(
                f"The model predicts {self.head.outputs} numbers a row. Give as many targets."
            )
        return labelled, values


class Reconstruct(Task):
    tuning = Tuning(rate_growth=3, weight_decay=0.3)
    decodes = True

    @classmethod
    def for_data(cls, dataset: Dataset, inputs: Inputs) -> Task:
        names = inputs.names or []
        return cls(Head("reconstruct", inputs.columns, names=names, origin=inputs.origin))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().loss(outputs, targets) * self.head.outputs

    def errors(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return super().errors(outputs, targets) * self.head.outputs

    def measure(self, batches: Iterator[np.ndarray], dataset: Dataset) -> dict[str, Any]:
        errors = squared_errors(batches, dataset, self.head.origin)
        return _mean_of(errors) | {"metric": "squared error a row"}


TASKS: dict[TaskName, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "reconstruct": Reconstruct,
}


def squared_errors(rebuilt: Iterator[np.ndarray], dataset: Dataset, origin: Any) -> np.ndarray:
    """The squared distance of each row from its rebuilt self. In a table, a wrong category counts
    1, a date is measured in days, and a missing cell or an unused column counts nothing."""
    errors, done, rows = [], 0, dataset.rows.centred(origin)
    types = np.array([column.type for column in dataset.schema.placed] if dataset.schema else [])
    for batch in rebuilt:
        original = with_origin(rows.dense(slice(done, done + len(batch))), origin)
        gaps = batch - original
        if dataset.schema:
            gaps = np.nan_to_num(gaps) * (types != "ignore") / np.where(types == "date", DAY, 1)
            gaps = np.where(types == "category", gaps != 0, gaps)
        errors.append(np.square(gaps, dtype="float64").sum(axis=1))
        done += len(batch)
    return np.concatenate(errors)


def _mean_of(errors: np.ndarray) -> dict[str, Any]:
    mean = float(errors.mean())
    reach = _Z_95 * float(errors.std()) / math.sqrt(max(1, len(errors) - 1))
    return {"rows": len(errors), "error": mean, "interval": [max(0.0, mean - reach), mean + reach]}
