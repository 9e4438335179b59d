"""Table 1 of the RFN paper. Each finished cell is saved, so the command goes on where it stopped.

The grid is reduced: one architecture for each method, and the masking noise chosen from
{0, 0.25} on the validation rows. Put the original .amat files in $LAYERZOO_TEST_AMAT to use them.
The part CIFAR-10 comes through TFDS, and CIFAR-10-npz from the files in $LAYERZOO_TEST_CIFAR.
"""

import functools
import itertools
import os
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import layerzoo as lz
from tests.benchmarks import variations
from tests.benchmarks.common import header, remembered, row, unit
from tests.benchmarks.finetune import basic_split, full_split
from tests.benchmarks.images import cifar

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
    if name == "CIFAR-10-npz":
        x, y, new, truth = cifar()
        flat = np.concatenate([x, new]).reshape(len(x) + len(new), -1)
        return "CIFAR-10", split(flat, np.concatenate([y, truth]), 40_000, 10_000)
    return name, from_tfds({"NORB": "smallnorb", "CIFAR-10": "cifar10"}[name], 0.2)


def svm_error(train, _validation, test):
    """A Gaussian kernel at scikit-learn's default width, with C = 10, and a vote for each pair of
    classes. libsvm would take hours to compute the kernels that matrix products give in minutes."""
    x, y = train[0].astype("float32"), train[1]
    kernel = functools.partial(rbf_kernel, gamma=1 / (x.shape[1] * x.var()))
    classes = np.unique(y)
    pairs = list(itertools.combinations(range(len(classes)), 2))
    weights, intercepts = np.zeros((len(x), len(pairs))), np.zeros(len(pairs))
    for column, pair in enumerate(pairs):
        own = np.flatnonzero(np.isin(y, classes[list(pair)]))
        model = SVC(C=10, kernel="precomputed").fit(kernel(x[own]), y[own])
        weights[own[model.support_], column] = model.dual_coef_[0]
        intercepts[column] = model.intercept_[0]
    wrong = 0
    for start in range(0, len(test[1]), 2000):
        rows, labels = (part[start : start + 2000] for part in test)
        margins = kernel(rows.astype("float32"), x) @ weights + intercepts
        winners = np.where(margins < 0, *np.transpose(pairs))
        votes = np.eye(len(classes), dtype="int8")[winners].sum(axis=1)
        wrong += int((classes[votes.argmax(axis=1)] != labels).sum())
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
    for name in ("MNIST", "basic", *ORIGINALS, "NORB", "CIFAR-10", "CIFAR-10-npz")
}
