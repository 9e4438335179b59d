"""Table 1 of the RFN paper. Each finished cell is saved, so the command goes on where it stopped.

The grid is reduced: one architecture for each method, and the masking noise chosen from
{0, 0.25} on the validation rows. Put the original .amat files in $LAYERZOO_TEST_AMAT to use them.
"""

import functools
import os
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import layerzoo as lz
from tests.benchmarks import variations
from tests.benchmarks.common import header, remembered, row, unit
from tests.benchmarks.finetune import basic_split, full_split

NETWORKS = {
    "RBM": "rbm:units=1024,epochs=10",
    "DBN": ["rbm:units=500,epochs=10"] * 3,
    "SAE": ["ae:units=500,epochs=5"] * 3,
    "SDAE": ["dae:units=500,epochs=5"] * 3,
    "RFN": "rfn:units=1024",
    "Random start": "rfn:units=1024,epochs=1",
}
MASKING = (0.0, 0.25)
EPOCHS = {"large": 20, "small": 40}

ORIGINALS = {
    "bg-rand": "mnist_background_random",
    "bg-img": "mnist_background_images",
    "rect": "rectangles",
    "rect-img": "rectangles_im",
    "convex": "convex",
}


def split(x, y, train, validation):
    return [
        (x[part], y[part])
        for part in (
            slice(train),
            slice(train, train + validation),
            slice(train + validation, None),
        )
    ]


def joined(*sources):
    datasets = [lz.read(source) for source in sources]
    return np.concatenate([d.rows.dense(slice(None)) for d in datasets]), np.concatenate(
        [d.labels for d in datasets]
    )


def variation(name):
    """The title of a row, and its three parts."""
    train, validation = (1000, 200) if name == "rect" else (10_000, 2000)
    folder = Path(os.environ.get("LAYERZOO_TEST_AMAT", "."))
    files = [folder / f"{ORIGINALS[name]}_{part}.amat" for part in ("train", "test")]
    if all(file.exists() for file in files):
        known = len(lz.read(files[0]).rows)
        return name, split(
            *joined(*files), known - min(validation, known // 4), min(validation, known // 4)
        )
    rng = np.random.default_rng(2007)
    if name.startswith("bg"):
        x, y = (np.concatenate(part) for part in zip(*basic_split(), strict=True))
        x = (variations.on_noise if name == "bg-rand" else variations.on_photographs)(unit(x), rng)
    else:
        make = {
            "rect": variations.rectangles,
            "rect-img": variations.rectangles_on_photographs,
            "convex": variations.convex_sets,
        }
        x, y = make[name](train + validation + 50_000, rng)
    return f"{name} (regenerated; not comparable digit for digit)", split(x, y, train, validation)


def from_tfds(name, validation_share):
    known = len(lz.read(f"tfds:{name}:train").rows)
    held = round(known * validation_share)
    return split(*joined(f"tfds:{name}:train", f"tfds:{name}:test"), known - held, held)


def data_of(name):
    if name == "MNIST":
        return name, full_split()
    if name == "basic":
        return name, basic_split()
    if name in ORIGINALS:
        return variation(name)
    return name, from_tfds({"NORB": "smallnorb", "CIFAR-10": "cifar10"}[name], 0.2)


def svm_error(train, _validation, test):
    """A Gaussian kernel at scikit-learn's default width, with C = 10."""
    model = SVC(C=10, cache_size=4000).fit(x := train[0].astype("float32"), train[1])
    # libsvm predicts a row at a time. The same votes from matrix products take seconds.
    ends, wrong = np.cumsum([0, *model.n_support_]), 0
    pairs = [(i, j) for i in range(len(ends) - 1) for j in range(i + 1, len(ends) - 1)]
    weights = np.zeros((ends[-1], len(pairs)))
    for column, (i, j) in enumerate(pairs):
        for own, other in ((i, j - 1), (j, i)):
            weights[ends[own] : ends[own + 1], column] = model.dual_coef_[
                other, ends[own] : ends[own + 1]
            ]
    for start in range(0, len(test[1]), 2000):
        rows, labels = (part[start : start + 2000] for part in test)
        margins = (
            rbf_kernel(rows.astype("float32"), x[model.support_], 1 / (x.shape[1] * x.var()))
            @ weights
            + model.intercept_
        )
        first_wins = (margins > 0) != (
            len(pairs) == 1
        )  # scikit-learn flips the sign for two classes.
        votes = np.eye(len(ends) - 1, dtype="int8")[np.where(first_wins, *np.transpose(pairs))].sum(
            axis=1
        )
        wrong += int((model.classes_[votes.argmax(axis=1)] != labels).sum())
    return wrong / len(test[1])


def network_error(method, train, validation, test):
    stack = lz.pretrain(NETWORKS[method], train[0])
    options = {
        "task": "classify",
        "validation": validation,
        "epochs": EPOCHS["large" if len(train[0]) > 20_000 else "small"],
        "random_start": method == "Random start",
    }
    models = [lz.finetune(stack, *train, masking=masking, **options) for masking in MASKING]
    return lz.evaluate(
        min(models, key=lambda model: lz.evaluate(model, *validation)["error"]), *test
    )["error"]


def fill(name):
    header("Data", "SVM", *NETWORKS)
    try:
        title, parts = data_of(name)
    except lz.LayerzooError as error:
        return row(name, f"not run: {error}")
    cells = []
    for method in ("SVM", *NETWORKS):
        compute = svm_error if method == "SVM" else functools.partial(network_error, method)
        error = remembered(
            (title, method, NETWORKS.get(method), MASKING, EPOCHS),
            functools.partial(compute, *parts),
        )
        margin = 1.96 * np.sqrt(error * (1 - error) / len(parts[2][1]))
        cells.append(f"{100 * error:.2f} ± {100 * margin:.2f}")
    return row(title, *cells)


PARTS = {
    name: lambda name=name: fill(name)
    for name in ("MNIST", "basic", *ORIGINALS, "NORB", "CIFAR-10")
}
