"""Real data sets, raw for layerzoo and prepared as a practised user would for its peers.

The folder in LAYERZOO_TEST_REAL lists them in `sets.csv`, with the columns name, label and task.
A set is a table `NAME.csv.gz`, images `NAME.npz` with `x` and `y`, or sparse counts `NAME.npz`
beside `NAME_labels.csv`.
"""

import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import compose, decomposition, impute, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfTransformer

MOST_ROWS, NEW_SHARE = 8000, 0.25


def folder():
    if "LAYERZOO_TEST_REAL" not in os.environ:
        sys.exit("Set LAYERZOO_TEST_REAL to a folder of data sets with a sets.csv.")
    return Path(os.environ["LAYERZOO_TEST_REAL"])


@dataclass
class RealSet:
    """Training rows `x` with labels `y`, and `new` rows with their `truth`."""

    name: str
    task: str
    classes: int
    x: Any
    y: np.ndarray
    new: Any
    truth: np.ndarray

    @functools.cached_property
    def prepared(self):
        """`x` and `new` as dense numbers."""
        steps = self._preparation()
        return tuple(
            np.asarray(a, "float32")
            for a in (steps.fit_transform(self.x), steps.transform(self.new))
        )

    def _preparation(self):
        apply = preprocessing.FunctionTransformer
        if isinstance(self.x, np.ndarray):
            return apply(lambda pixels: pixels / np.float32(255))
        if self.name.startswith("pbmc"):
            return pipeline.make_pipeline(
                apply(
                    lambda cells: (1e4 * preprocessing.normalize(cells.astype("f"), "l1")).log1p()
                ),
                decomposition.PCA(50, svd_solver="arpack", random_state=0),
            )
        if scipy.sparse.issparse(self.x):
            return pipeline.make_pipeline(
                TfidfTransformer(sublinear_tf=True),
                decomposition.TruncatedSVD(100, random_state=0),
                preprocessing.Normalizer(),
            )
        numbers = pipeline.make_pipeline(
            impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()
        )
        words = preprocessing.OneHotEncoder(
            min_frequency=5, handle_unknown="infrequent_if_exist", sparse_output=False
        )
        by_type = compose.make_column_transformer(
            (numbers, compose.make_column_selector(dtype_include="number")), remainder=words
        )
        return pipeline.make_pipeline(apply(dates_as_days), by_type)


def dates_as_days(table):
    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        dates = pd.to_datetime(table[name], format="%Y-%m-%d", errors="coerce")
        if dates.notna().all():
            table[name] = (dates - pd.Timestamp("2000-01-01")).dt.days
    return table


def real_sets(tasks, split=0, names=()):
    """The sets that have one of these tasks, each cut in two by the seed `split`."""
    for name, label, task in pd.read_csv(folder() / "sets.csv")[["name", "label", "task"]].values:
        if task in tasks and (name in names or not names):
            x, y = _read(name, label, task)
            order = np.random.default_rng(split).permutation(len(y))[:MOST_ROWS]
            cut = int(NEW_SHARE * len(order))
            training, new = ((_take(x, part), y[part]) for part in (order[cut:], order[:cut]))
            yield RealSet(name, task, len(np.unique(y)), *training, *new)


def _read(name, label, task):
    table, labels = folder() / f"{name}.csv.gz", folder() / f"{name}_labels.csv"
    if table.exists():
        x = pd.read_csv(table, keep_default_na=False, na_values=[""])
        # A copy of a training row is no new row. Among anomalies, though, copies are the norm.
        x = x if task == "anomaly" else x.drop_duplicates()
        x, y = x.drop(columns=label), x[label]
    elif labels.exists():
        x, y = scipy.sparse.load_npz(folder() / f"{name}.npz").tocsr(), pd.read_csv(labels)[label]
    else:
        with np.load(folder() / f"{name}.npz") as arrays:
            x, y = arrays["x"].reshape(len(arrays["y"]), -1), arrays["y"]
    return x, np.asarray(y).astype(float if task == "regress" else str)


def _take(x, rows):
    return x.iloc[rows].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[rows]
