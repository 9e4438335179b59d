"""Odd rows and empty cells with the default stack, beside the peers, on the scoreboard's sets."""

import os
import time

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, neighbors

import layerzoo as lz
from tests.benchmarks.common import header, row
from tests.benchmarks.real_sets import dates_as_days, real_sets

SPLIT = int(os.environ.get("LAYERZOO_BENCHMARK_SPLIT", "0"))
HIDDEN_SHARE, MOST_COLUMNS, MOST_LEVELS = 0.2, 40, 50


def print_with_mean(title, results):
    table = pd.DataFrame(results).T
    table.loc["mean"] = table.mean()
    header(title, *table)
    for name, values in table.iterrows():
        row(name, *(f"{value:.3f}" for value in values))


def anomalies():
    """The training rows hold odd ones too, and no method sees a label."""
    results = {}
    for real in real_sets(("anomaly",), SPLIT):
        x, new = real.prepared
        scores = {
            "isolation forest": -ensemble.IsolationForest(random_state=0).fit(x).score_samples(new),
            "fifth neighbour": neighbors.NearestNeighbors().fit(x).kneighbors(new)[0][:, -1],
            "layerzoo": lz.pretrain("auto", real.x).anomaly(real.new),
        }
        is_odd = real.truth == "1"
        results[real.name] = {k: metrics.roc_auc_score(is_odd, v) for k, v in scores.items()}
    print_with_mean("AUC", results)


def by_boosting(x, holed):
    both, filled = pd.concat([x, holed], ignore_index=True), holed.copy()
    words = both.select_dtypes(exclude="number").columns
    for name in words:
        is_common = both[name].isin(both[name].value_counts().index[:MOST_LEVELS])
        both[name] = both[name].where(is_common).astype("category")
    for name in both:
        known, others = both[name][: len(x)].dropna(), both.drop(columns=name)
        kind = ensemble.HistGradientBoostingRegressor
        if name in words:
            kind, known = ensemble.HistGradientBoostingClassifier, known.astype(str)
        model = kind(max_iter=50, l2_regularization=1).fit(others.loc[known.index], known)
        filled[name] = model.predict(others[len(x) :])
    return filled


def by_layerzoo(x, holed):
    return lz.pretrain("auto", x).impute(holed)


def skill(x, holed, whole, filled):
    """The share of the error of the mean, or of the commonest level, that filling removes."""
    skills = []
    for name, truth in whole.items():
        hidden = holed[name].isna() & truth.notna()
        if pd.api.types.is_numeric_dtype(truth):
            errors = [(truth - guess) ** 2 for guess in (filled[name], x[name].mean())]
        else:
            errors = [truth != guess for guess in (filled[name], x[name].mode()[0])]
        ours, plain = (error[hidden].mean() for error in errors)
        if plain > 0:
            skills.append(max(-1, 1 - ours / plain))
    return np.mean(skills)


def fill():
    """A fifth of the cells are hidden, in the training rows too. Times include the training."""
    results = {}
    for real in real_sets(("classify", "regress"), SPLIT):
        if not isinstance(real.x, pd.DataFrame) or real.x.shape[1] > MOST_COLUMNS:
            continue
        rng, tables = np.random.default_rng(SPLIT), [dates_as_days(t) for t in (real.x, real.new)]
        x, holed = (table.mask(rng.random(table.shape) < HIDDEN_SHARE) for table in tables)
        result = results[real.name] = {}
        for name, method in (("boosting", by_boosting), ("layerzoo", by_layerzoo)):
            start = time.perf_counter()
            filled = method(x, holed)
            seconds = time.perf_counter() - start
            result |= {name: skill(x, holed, tables[1], filled), f"{name}, s": seconds}
    print_with_mean("skill", results)


PARTS = {"anomalies": anomalies, "fill": fill}
