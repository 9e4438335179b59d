"""The scoreboard's jobs with labels: `auto` and fine-tuning by default, beside scikit-learn."""

import time

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import compose, ensemble, linear_model, metrics, preprocessing, semi_supervised, svm

import layerzoo as lz

FEW_LABELS, DRAWS = 200, 3


def draws(real, few):
    """The positions of the labelled rows, for each draw."""
    rows = len(real.y)
    if not few:
        return [np.arange(rows)]
    return [np.random.default_rng([0, n]).permutation(rows)[:FEW_LABELS] for n in range(DRAWS)]


def score(real, said):
    measure = metrics.r2_score if real.task == "regress" else metrics.accuracy_score
    return measure(real.truth, np.asarray(said).astype(real.truth.dtype))


def ours(real, few, control=False):
    """The control starts at random, and sees the labelled rows alone. The seconds cover
    pretraining and one fine-tuning."""
    start = time.perf_counter()
    stack, rows = lz.pretrain("auto", real.x), []
    pretraining = time.perf_counter() - start
    for known in draws(real, few):
        start = time.perf_counter()
        if control:
            x = real.x.iloc[known] if isinstance(real.x, pd.DataFrame) else real.x[known]
            model = lz.finetune(stack, x, real.y[known], task=real.task, random_start=True)
        else:
            y = np.full(len(real.y), None if real.task == "classify" else np.nan)
            y[known] = real.y[known]
            model = lz.finetune(stack, real.x, y, task=real.task)
        seconds = pretraining + time.perf_counter() - start
        answer = model.classify if real.task == "classify" else model.predict
        rows.append({"score": score(real, answer(real.new)), "seconds": seconds})
        if real.task == "classify" and not control:
            linear = peer_models(real)["linear"].fit(real.prepared[0][known], real.y[known])
            rows[-1] |= {
                "log loss": log_loss(real, model.classes, model.predict(real.new)),
                "log loss of logistic regression": log_loss(
                    real, linear.classes_, linear.predict_proba(real.prepared[1])
                ),
            }
    return pd.DataFrame(rows).mean().to_dict()


def log_loss(real, classes, probabilities):
    """On the new rows whose class has a label."""
    is_right = real.truth[:, None] == np.asarray(classes, str)
    return -np.log(np.maximum(probabilities[is_right], 1e-15)).mean()


def peer_models(real):
    if real.task == "classify":
        is_text = scipy.sparse.issparse(real.x) and not real.name.startswith("pbmc")
        return {
            "linear": linear_model.LogisticRegression(alpha=0.1 if is_text else 1, max_iter=300),
            "forest": ensemble.RandomForestClassifier(random_state=0),
            "boosting": ensemble.HistGradientBoostingClassifier(random_state=0),
            "SVM": svm.SVC(C=10),
        }
    models = {
        "linear": linear_model.RidgeCV(np.logspace(-2, 3, 11)),
        "forest": ensemble.RandomForestRegressor(random_state=0),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "SVM": svm.SVR(C=3),
    }
    scaler = preprocessing.StandardScaler()
    return {n: compose.TransformedTargetRegressor(m, transformer=scaler) for n, m in models.items()}


def spreading(real, known):
    (x, new), codes = real.prepared, np.full(len(real.y), -1)
    classes, codes[known] = np.unique(real.y[known], return_inverse=True)
    model = semi_supervised.LabelSpreading("knn", n_neighbors=10, alpha=0.9)
    return classes[model.fit(x, codes).predict(new)]


def peers(real, few):
    (x, new), rows = real.prepared, []
    for known in draws(real, few):
        said = {
            n: m.fit(x[known], real.y[known]).predict(new) for n, m in peer_models(real).items()
        }
        if few and real.task == "classify":
            said["spreading"] = spreading(real, known)
        rows.append({name: score(real, answers) for name, answers in said.items()})
    return {name: {"score": mean} for name, mean in pd.DataFrame(rows).mean().items()}
