"""The recipe `map` and `lz.cluster` on images, beside UMAP in the same run."""

import functools
import multiprocessing
import warnings

import numpy as np
import scipy.optimize
from sklearn import metrics

import layerzoo as lz
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    alone,
    fashion,
    five_nearest,
    header,
    images,
    row,
    unit,
)

COLUMNS = ("Method", "Rows", "5-NN", "Seconds", "Of those, for 10,000 new rows", "Peak GB")
# UMAP is stopped once it has taken this many times as long as `map`.
PATIENCE = 2.5


@functools.cache
def compiled_umap():
    import umap

    warnings.filterwarnings("ignore", module="umap|tests")
    x = unit(images()[0])
    # Large enough to take the code paths of the full data.
    umap.UMAP().fit(x[:5000]).transform(x[5000:5500])
    return umap.UMAP


@functools.cache
def load_layerzoo():
    """Import all that a map needs. Its step is compiled for each size, and that is timed."""
    lz.pretrain("map", images()[0][:100])


def beside_umap(data, rows=None):
    """Fit, and map the training rows and then the test rows."""
    x, y, test, test_labels = data[0][:rows], data[1][:rows], *data[2:]
    load_layerzoo()
    model, scaled, scaled_test = compiled_umap()(), unit(x), unit(test)
    header(*COLUMNS)

    def report(name, fit, new):
        with Measured() as run:
            fitted, points = fit()
            with Measured() as placing:
                new_points = fitted.transform(new)
        accuracy = f"{five_nearest(points, y, new_points, test_labels):.4f}"
        row(name, len(x), accuracy, run.seconds, placing.seconds, run.gigabytes)
        return fitted

    report("UMAP", lambda: (model, model.fit_transform(scaled)), scaled_test)
    for name in ("map", "map, compiled")[: 2 if rows else 1]:
        stack = report(name, lambda: lz.pretrain_transform("map", x), test)
    return stack


def mnist():
    test, labels = images()[2:]
    title = "MNIST's 10,000 test rows, on a map that never saw a label"
    figure = lz.plot(beside_umap(images()), test, y=labels, title=title)
    figure.savefig(PICTURES / "map.png", dpi=90)


def million_rows():
    """MNIST's first 50 principal components many times over, each time with new noise."""
    x, rng = images()[0], np.random.default_rng(0)
    codes = lz.pretrain_transform("pca:units=50", x)[1]
    rows = np.resize(codes, (1_000_000, 50))
    rows += codes.std() / 3 * rng.standard_normal(rows.shape, "float32")
    return rows


def fit_umap(ready):
    model, rows = compiled_umap()(), million_rows()
    ready.set()
    model.fit(rows)


def map_a_million():
    rows = million_rows()
    with Measured() as run:
        lz.pretrain_transform("map", rows)
    return run.seconds, run.gigabytes


def million():
    seconds, gigabytes = alone(map_a_million)
    header("Method", "Seconds", "Peak GB")
    row("map", seconds, gigabytes)

    context = multiprocessing.get_context("spawn")
    peer = context.Process(target=fit_umap, args=(ready := context.Event(),))
    peer.start()
    while peer.is_alive() and not ready.wait(1):
        pass
    with Measured() as waiting:
        peer.join(PATIENCE * seconds)
    outcome = {None: "stopped after ", 0: ""}.get(peer.exitcode, "failed after ")
    row("UMAP", f"{outcome}{waiting.seconds:.0f}", "")
    peer.kill()
    peer.join()


def clusters():
    x, y, test, test_labels = images()
    x, y = np.vstack([x, test]), np.concatenate([y, test_labels])
    with Measured() as run:
        found = lz.cluster(x, clusters=10).classify(x)
    counts = metrics.confusion_matrix(y, found)
    matched = counts[scipy.optimize.linear_sum_assignment(counts, maximize=True)].sum()
    header("Accuracy", "NMI", "Seconds")
    row(f"{matched / len(y):.4f}", metrics.normalized_mutual_info_score(y, found), run.seconds)


PARTS = {
    "small": lambda: beside_umap(images(), 6000),
    "mnist": mnist,
    "fashion": lambda: beside_umap(fashion()),
    "million": million,
    "clusters": clusters,
}
