"""Measuring a model on data."""

import itertools
import warnings
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from sklearn import cluster, exceptions, linear_model, metrics, neighbors

from layerzoo.analysis.report import Report
from layerzoo.data import Dataset
from layerzoo.data.summary import summarise_input
from layerzoo.errors import LayerzooError
from layerzoo.models.finetuned import FineTuned
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.models.targets import infer_task, known_labels
from layerzoo.models.tasks import squared_errors
from layerzoo.options import Count, check_value
from layerzoo.records import TaskName
from layerzoo.training.scoring import ROW_LENGTH
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

# Past this many columns a logistic probe takes minutes, and a ridge probe stands in.
_WIDEST_LOGISTIC = 4096


def evaluate(
    model: Model | Ref | str,
    data: Any,
    y: Any = None,
    *,
    label: Any = None,
    id: str | None = None,
    task: TaskName | None = None,
    rows: int = 10_000,
    seed: int = 0,
) -> Report:
    """Measure a model. The result is a dict of JSON values, which a notebook shows as a table.

    A fine-tuned model gets its `error` on all labelled rows, with a 95% `interval`.

    An encoder gets one entry in `depths` for the scaled input and one for each layer. With labels,
    `linear_probe` and `nearest_neighbours` are fitted on three quarters of the rows and scored on
    the rest, by accuracy or R², and `clustering` is the accuracy of k-means. `sparsity` is the
    share of zeros, `dead_units` the share of columns that never vary, and `reconstruction_error`
    the mean squared error in the input's units.

    Args:
        model: A model, or the name of one in the zoo.
        y: The labels, unless the data has its own or `label` names them.
        task: Whether an encoder's labels are to `"classify"` or `"regress"`, if that is unclear.
        rows: The most rows that an encoder is measured on.
    """
    model, task = as_model(model), check_value("task", task, TaskName | None)
    dataset = model.read(data, label, id, y)
    if isinstance(model, FineTuned):
        if task not in (None, model.task):
            raise LayerzooError(f"The model was fine-tuned to {model.task}. Leave the task out.")
        warn_of_training_rows(model, dataset)
        errors = model.objective.measure(model.predict_batches(dataset), dataset)
        return Report(task=model.task, **errors)
    probe = Probe(dataset, task, rows, seed)
    sample = dataset.subset(probe.chosen)
    all_codes = itertools.chain([(0, model.input_of(0, sample))], model.codes_by_depth(sample))
    depths = [
        {"depth": depth, "layer": model.stages[depth - 1].record.layer if depth else "input"}
        | probe.measure(model, codes, depth, sample)
        for depth, codes in all_codes
    ]
    return Report(task=probe.task, rows=len(probe.chosen), depths=depths)


def warn_of_training_rows(model: FineTuned, dataset: Dataset) -> None:
    if len(dataset.rows) < model.provenance.rows:
        return
    if summarise_input(dataset, model.rows_of(dataset)).fingerprint == model.provenance.fingerprint:
        warnings.warn(
            "These are the rows that the model was fine-tuned on, so its error on new rows will be "
            "higher. Evaluate it on rows that it has not seen.",
            stacklevel=3,
        )


def clustering_accuracy(codes: Any, labels: np.ndarray, seed: int = 0, restarts: int = 10) -> float:
    """The accuracy of k-means, under the best matching of its clusters to the classes."""
    found = cluster.KMeans(len(np.unique(labels)), n_init=restarts, random_state=seed).fit_predict(
        codes
    )
    counts = metrics.cluster.contingency_matrix(labels, found)
    return float(counts[scipy.optimize.linear_sum_assignment(-counts)].sum() / len(labels))


class Probe:
    """A sample of rows and its labels, on which any codes are measured alike.

    Attributes:
        chosen: The positions of the sample's rows, in random order.
        test: The part of the sample that is scored on. The rest is learnt from.
    """

    def __init__(self, dataset: Dataset, task: TaskName | None, most: int, seed: int) -> None:
        self.task, self._seed = check_value("task", task, TaskName | None), seed
        every = np.arange(len(dataset.rows))
        labelled, labels = (every, None) if dataset.labels is None else known_labels(dataset)
        order = np.random.default_rng(seed).permutation(len(labelled))
        order = order[: check_value("rows", most, Count)]
        self.chosen, self.test = labelled[order], slice(len(order) // 4)
        self._labels = None if labels is None else labels[order]
        if labels is not None:
            self.task = task or infer_task(labels)
            if len(order) < 8 or len(np.unique(labels[order[self.test.stop :]])) < 2:
                raise LayerzooError(
                    "Probing needs at least 8 labelled rows, and labels that differ. Give more."
                )

    def measure(self, stack: Stack, codes: Any, depth: int, sample: Dataset) -> dict[str, Any]:
        """`codes` are those of the sample after `depth` layers."""
        error = _reconstruction_error(stack, codes, depth, sample)
        entry = _shape_of(codes) | {"reconstruction_error": error}
        if self._labels is None:
            return entry
        return entry | _scores(codes, self._labels, self.test, self.task, self._seed)


def _shape_of(codes: Any) -> dict[str, Any]:
    filled = codes.nnz if scipy.sparse.issparse(codes) else np.count_nonzero(codes)
    varying = (codes.max(axis=0) != codes.min(axis=0)).sum()
    units = codes.shape[1]
    return {
        "units": units,
        "sparsity": float(1 - filled / (codes.shape[0] * units)),
        "dead_units": float(1 - varying / units),
    }


def _reconstruction_error(stack: Stack, codes: Any, depth: int, sample: Dataset) -> float | None:
    try:
        rebuilt = stack.cells_from(codes, depth, fill=True)
    except LayerzooError:
        return None  # It is the input itself, or a layer cannot decode.
    errors = squared_errors(iter([rebuilt]), sample, stack.architecture.inputs.origin)
    return float(errors.mean() / sample.rows.columns)


def _scores(
    codes: Any, labels: np.ndarray, test: slice, task: TaskName | None, seed: int
) -> dict[str, float]:
    sparse = scipy.sparse.issparse(codes)
    if sparse:
        codes = codes[:, np.unique(codes.indices)]
    else:
        # One scale for all columns: distances keep their proportions, and the penalty its meaning.
        codes = codes - codes.mean(axis=0, dtype="float64").astype("float32")
        codes = codes / (np.sqrt(codes.var(axis=0).sum()) / ROW_LENGTH or 1)
    train = slice(test.stop, None)
    wide, k = codes.shape[1] > _WIDEST_LOGISTIC, min(5, len(labels) // 2)
    if task == "regress":
        probe = linear_model.Ridge() if wide else linear_model.RidgeCV(np.logspace(-2, 4, 7))
        nearest = neighbors.KNeighborsRegressor(k)
    else:
        probe = (
            linear_model.RidgeClassifier()
            if wide
            else linear_model.LogisticRegression(max_iter=200)
        )
        nearest = neighbors.KNeighborsClassifier(k)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        scores = {
            name: float(estimator.fit(codes[train], labels[train]).score(codes[test], labels[test]))
            for name, estimator in (("linear_probe", probe), ("nearest_neighbours", nearest))
        }
        if task != "regress":
            scores["clustering"] = clustering_accuracy(
                codes, labels, seed, restarts=1 if wide else 4
            )
    return scores
