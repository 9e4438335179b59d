"""Deep DRMs as maps, beside UMAP."""

import functools
import gc
import warnings

import numpy as np

import layerzoo as lz
from layerzoo.evaluation import clustering_accuracy
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    fashion,
    five_nearest,
    header,
    images,
    row,
    unit,
)

COLUMNS = ("Method", "5-NN", "Clustering", "Seconds", "Peak GB")


def mapped(recipe, data, seed=0):
    """Fit, and map the training and the test rows. The first two of ten components are the map."""
    x, y, test, test_labels = data
    gc.collect()
    with Measured() as run:
        stack, points = lz.pretrain_transform(f"{recipe}:components=10", x, seed=seed)
        test_points = stack.transform(test)
    clustering = clustering_accuracy(
        np.vstack([points, test_points]), np.concatenate([y, test_labels])
    )
    row(
        f"{recipe}, seed {seed}",
        five_nearest(points[:, :2], y, test_points[:, :2], test_labels),
        clustering,
        run.seconds,
        run.gigabytes,
    )
    return stack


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
    stack, _, _ = (mapped("ddrm", images(), seed) for seed in range(3))
    lz.plot(
        stack, images()[2], PICTURES / "ddrm-layers.png", y=images()[3], kind="layers", rows=5000
    )


def on_fashion():
    header(*COLUMNS)
    mapped("ddrm", fashion())


def paper(recipe):
    header(*COLUMNS)
    stack = mapped(recipe, images())
    print("\nSeconds for each layer:", *(run.seconds for run in stack.provenance.runs))
    lz.plot(
        stack,
        images()[2],
        PICTURES / f"{recipe}-layers.png",
        y=images()[3],
        kind="layers",
        rows=2000,
    )


def large():
    header(*COLUMNS)
    mapped("ddrm-large", images())


def growth():
    x, rng = images()[0], np.random.default_rng(0)
    header("Rows", "Seconds", "Seconds for 1,000 rows", "Peak GB")
    for count in (6000, 60_000, 600_000):
        rows = np.resize(x, (count, x.shape[1]))
        rows[:, rng.integers(784, size=8)] = rng.integers(
            256, size=(count, 8)
        )  # No two rows alike.
        with Measured() as run:
            lz.pretrain_transform("ddrm", rows)
        row(count, run.seconds, 1000 * run.seconds / count, run.gigabytes)


def beside_umap():
    x, y, test, test_labels = images()
    header(*COLUMNS)
    umap_seconds = umap_row(images())
    mapped("ddrm", images())
    mapped("ddrm-sub", images())
    teacher = lz.pretrain("ddrm:components=2", x)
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
    "sub": lambda: paper("ddrm-sub"),
    "growth": growth,
    "umap": beside_umap,
    "large": large,
    "full": lambda: paper("ddrm-full"),
}
