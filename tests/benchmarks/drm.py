"""Deep DRMs as maps, beside UMAP."""

import functools
import gc
import warnings

import numpy as np

import layerzoo as lz
from layerzoo.analysis.evaluation import clustering_accuracy
from layerzoo.analysis.plots import draw_maps
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    fashion,
    five_nearest,
    header,
    images,
    remembered,
    row,
    unit,
)

COLUMNS = ("Method", "5-NN", "Clustering", "Seconds", "Peak GB")


def mapped(recipe, data, seed=0):
    """Fit, and map the training and the test rows.

    Clustering is on the first ten components of the top PCA, which `components=10` would give.
    """
    x, y, test, test_labels = data
    gc.collect()
    with Measured() as run:
        if recipe in ("ddrm-sub", "ddrm-full"):
            stack, codes = lz.pretrain_transform(f"{recipe}:components=10", x, seed=seed)
            codes = np.vstack([codes, stack.transform(test)])
            points = codes[:, :2]
        else:
            stack = lz.pretrain(recipe, x, seed=seed)
            codes = stack.transform(np.vstack([x, test]), depth=stack.depth - 1)
            points = np.asarray(stack.stages[-1](codes))
    nearest = five_nearest(points[: len(x)], y, points[len(x) :], test_labels)
    clustering = clustering_accuracy(codes[:, :10], np.concatenate([y, test_labels]))
    row(f"{recipe}, seed {seed}", nearest, clustering, run.seconds, run.gigabytes)
    return stack, {"seconds": run.seconds, "nearest": nearest, "points": points[len(x) :].tolist()}


@functools.cache
def compiled_umap():
    import umap

    warnings.filterwarnings("ignore", module="umap|tests")
    x = unit(images()[0])
    # Large enough to take the code paths of the full data.
    umap.UMAP().fit(x[:12_000]).transform(x[12_000:12_500])
    return umap.UMAP


def umap_row(data):
    x, y, test, test_labels = data
    model, x, test = compiled_umap()(), unit(x), unit(test)
    with Measured() as run:
        points = model.fit_transform(x)
        with Measured() as transforming:
            test_points = model.transform(test)
    row("UMAP", five_nearest(points, y, test_points, test_labels), "", run.seconds, "")
    return transforming.seconds


def default():
    header(*COLUMNS)
    (stack, result), _, _ = (mapped("ddrm", images(), seed) for seed in range(3))
    points = np.array(result["points"])
    test, labels = images()[2:]
    draw_maps({"MNIST's 10,000 test rows, mapped by ddrm": points}, labels).savefig(
        PICTURES / "ddrm.png", dpi=90
    )
    lz.plot(stack, test, PICTURES / "ddrm-layers.png", y=labels, kind="layers", rows=2000)


def on_fashion():
    header(*COLUMNS)
    mapped("ddrm", fashion())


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


def growth():
    x, rng = images()[0], np.random.default_rng(0)
    header("Rows", "Seconds", "Seconds for 1,000 rows", "Peak GB")
    for count in (6000, 60_000, 600_000):
        rows = np.resize(x, (count, x.shape[1]))
        # So that no two rows are alike.
        rows[:, rng.integers(784, size=8)] = rng.integers(256, size=(count, 8))
        with Measured() as run:
            lz.pretrain_transform("ddrm", rows)
        row(count, run.seconds, 1000 * run.seconds / count, run.gigabytes)


def beside_umap():
    x, y, test, test_labels = images()
    header(*COLUMNS)
    umap_seconds = umap_row(images())
    teacher, _ = mapped("ddrm", images())
    paper("ddrm-sub")
    print()
    header("Map", "5-NN", "Seconds for 10,000 rows", "Ratio to UMAP")
    for name, stack in (("ddrm", teacher), ("distilled", lz.distill(teacher, x))):
        points = stack.transform(x)
        with Measured() as run:
            test_points = stack.transform(test)
        row(
            name,
            five_nearest(points, y, test_points, test_labels),
            run.seconds,
            umap_seconds / run.seconds,
        )


PARTS = {
    "default": default,
    "fashion": on_fashion,
    "growth": growth,
    "umap": beside_umap,
    "large": large,
    "full": lambda: paper("ddrm-full"),
}
