"""Deep DRMs as maps."""

import gc

import numpy as np

import layerzoo as lz
from layerzoo.analysis.evaluation import clustering_accuracy
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    five_nearest,
    header,
    images,
    remembered,
    row,
    unit,
)
from tests.benchmarks.maps import compiled_umap

COLUMNS = ("Method", "5-NN", "Clustering", "Seconds", "Peak GB")


def mapped(recipe, data, seed=0):
    """Fit, and map the training and the test rows.

    Clustering is on ten components for the paper's networks, and on the map for the others.
    """
    x, y, test, test_labels = data
    spec = f"{recipe}:components=10" if recipe in ("ddrm-sub", "ddrm-full") else recipe
    gc.collect()
    with Measured() as run:
        stack, codes = lz.pretrain_transform(spec, x, seed=seed)
        codes = np.vstack([codes, stack.transform(test)])
        points = codes[:, :2]
    nearest = five_nearest(points[: len(x)], y, points[len(x) :], test_labels)
    clustering = clustering_accuracy(codes, np.concatenate([y, test_labels]))
    row(f"{recipe}, seed {seed}", nearest, clustering, run.seconds, run.gigabytes)
    return stack, {"seconds": run.seconds, "nearest": nearest, "points": points[len(x) :].tolist()}


def default():
    header(*COLUMNS)
    stack, _ = mapped("ddrm", images())
    test, labels = images()[2:]
    lz.plot(stack, test, PICTURES / "ddrm-layers.png", y=labels, kind="layers", rows=2000)


def paper(recipe):
    header(*COLUMNS)
    stack, result = mapped(recipe, images())
    remembered(("map", recipe), lambda: result, anew=True)
    print("\nSeconds for each layer:", *(run.seconds for run in stack.provenance.runs), flush=True)
    test, labels = images()[2:]
    lz.plot(stack, test, PICTURES / f"{recipe}-layers.png", y=labels, kind="layers", rows=2000)


def large():
    header(*COLUMNS)
    mapped("ddrm-large", images())


def umap():
    """The peer, once compiled. It comes last, so that its memory counts against no other."""
    x, y, test, test_labels = images()
    model = compiled_umap()()
    with Measured() as run:
        points, new_points = model.fit_transform(unit(x)), model.transform(unit(test))
    clustering = clustering_accuracy(np.vstack([points, new_points]), np.append(y, test_labels))
    header(*COLUMNS[:-1])
    row("UMAP", five_nearest(points, y, new_points, test_labels), clustering, run.seconds)


PARTS = {
    "default": default,
    "large": large,
    "sub": lambda: paper("ddrm-sub"),
    "full": lambda: paper("ddrm-full"),
    "umap": umap,
}
