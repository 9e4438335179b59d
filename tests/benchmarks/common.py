"""Data, clocks and printing for the benchmarks."""

import functools
import json
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import platformdirs
import psutil
from sklearn.neighbors import KNeighborsClassifier

import layerzoo as lz
from layerzoo.files import replacing

PICTURES = Path(__file__).parents[2] / "docs" / "pictures"


@functools.cache
def images(variable="LAYERZOO_TEST_MNIST"):
    """Training rows, their labels, test rows and their labels, from four idx files."""
    if variable not in os.environ:
        sys.exit(f"Set {variable} to a folder with the four idx files.")
    folder, arrays = Path(os.environ[variable]), []
    for split in ("train", "t10k"):
        dataset = lz.read(
            folder / f"{split}-images-idx3-ubyte.gz", label=folder / f"{split}-labels-idx1-ubyte.gz"
        )
        arrays += [dataset.rows.values, dataset.labels]
    return tuple(arrays)


def fashion():
    return images("LAYERZOO_TEST_FASHION")


def unit(x):
    return x / np.float32(255)


class Measured:
    """The seconds, and the peak of resident memory less mapped files, while a block runs."""

    def __enter__(self):
        self.gigabytes, self._done = 0.0, threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self._start
        self._done.set()
        self._watcher.join()

    def _watch(self):
        process = psutil.Process()
        while True:
            memory = process.memory_info()
            self.gigabytes = max(self.gigabytes, (memory.rss - getattr(memory, "shared", 0)) / 1e9)
            if self._done.wait(0.02):
                return


def alone(function, *arguments):
    """Call it in a new process, which inherits no other job's memory or compiled code."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_seconds(function, repeats=3):
    """The median time of a call, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def epoch_seconds(model):
    """The median time of an epoch once compiled, and what the first took beyond that."""
    first, *others = model.provenance.runs[-1].curves["seconds"]
    return float(np.median(others)), max(0.0, first - float(np.median(others)))


def five_nearest(train, train_labels, test, test_labels):
    return KNeighborsClassifier(5).fit(train, train_labels).score(test, test_labels)


def remembered(key, compute, anew=False):
    """A slow result, kept in the cache folder so that a long command can go on where it stopped."""
    file = platformdirs.user_cache_path("layerzoo", ensure_exists=True) / "benchmarks.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    key = repr((key, lz.__version__))
    if anew or key not in results:
        results[key] = compute()
        with replacing(file) as draft:
            draft.write_text(json.dumps(results))
    return results[key]


def row(*cells):
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def _text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 1000 else f"{cell:.3g}"


def header(*names):
    row(*names)
    row(*["---"] * len(names))
