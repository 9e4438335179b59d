"""Raw tables: how useful their default codes are, and how fast a large one is read."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import layerzoo as lz
from layerzoo.training.intake import take_in
from tests.benchmarks import real_sets
from tests.benchmarks.common import Measured, alone, header, row

WITH_WORDS = {
    "adult": ("income", "classify"),
    "credit_data": ("Status", "classify"),
    "ames": ("Sale_Price", "regress"),
    "hotel_rates": ("avg_price_per_room", "regress"),
}
LAYERS = ("rfn", "rbm", "dae")


def real(name):
    return pd.read_csv(real_sets.folder() / f"{name}.csv.gz", keep_default_na=False, na_values=[""])


def one_hot(frame):
    """What a user of scikit-learn writes."""
    numbers = list(frame.select_dtypes("number"))
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), numbers),
            (
                "words",
                OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype="float32"),
                [name for name in frame if name not in numbers],
            ),
        ]
    )


def probe(task, train, train_labels, test, test_labels):
    """Accuracy or R² of a linear model, with its penalty chosen on the training rows."""
    model = RidgeCV(np.logspace(-2, 4, 13))
    if task == "classify":
        model = GridSearchCV(LogisticRegression(max_iter=300), {"alpha": [100, 10, 1]}, cv=3)
    return model.fit(train.astype("float64"), train_labels).score(test, test_labels)


def scores(name, train, test, layers=LAYERS):
    """The probe's score on the one-hot input, and then on each layer's codes."""
    label, task = WITH_WORDS[name]
    features = train.drop(columns=label)
    encoders = [one_hot(features).fit(features), *(lz.pretrain(spec, features) for spec in layers)]
    return [
        probe(task, encoder.transform(train), train[label], encoder.transform(test), test[label])
        for encoder in encoders
    ]


def quality():
    header("Table", "One-hot", *LAYERS)
    for name in WITH_WORDS:
        train, test = train_test_split(real(name), test_size=0.25, random_state=0)
        row(name, *(f"{score:.3f}" for score in scores(name, train, test)))


def _ours(path):
    intake = take_in(lz.read(path, label="income"), "auto")
    return intake.rows.values.shape


def _theirs(path):
    features = pd.read_csv(path).drop(columns="income")
    return one_hot(features).fit_transform(features).shape


def _measure(job, path):
    times, memory = [], 0.0
    for _ in range(4):
        with Measured() as measured:
            shape = job(path)
        times.append(measured.seconds)
        memory = max(memory, measured.gigabytes)
    return f"{shape[0]:,} × {shape[1]}", times[0], float(np.median(times[1:])), memory


def speed():
    """Each runs in a process of its own, so that its memory is its own."""
    header("A million rows of adult", "Encoded", "First call", "Median of 3 more", "Peak GB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "adult.csv")
        real("adult").sample(1_000_000, replace=True, random_state=0).to_csv(path, index=False)
        for title, job in (("layerzoo", _ours), ("pandas and a ColumnTransformer", _theirs)):
            row(title, *alone(_measure, job, path))


PARTS = {"quality": quality, "speed": speed}
