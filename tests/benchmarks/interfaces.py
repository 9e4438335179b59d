"""All that a user waits for, on shapes that nothing was tuned to.

Set KERAS_BACKEND=jax to measure the other backend.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse

import layerzoo as lz
from layerzoo.zoo.store import home
from tests.benchmarks import peers
from tests.benchmarks.common import Measured, epoch_seconds, header, median_seconds, row
from tests.helpers import python

SHAPES = {
    "small": (1500, 40),
    "tall": (200_000, 100),
    "wide": (3000, 5000),
    "sparse": (20_000, 3000),
}
UNITS = 300
LAYERS = {
    "rfn": f"rfn:units={UNITS}",
    "rbm": f"rbm:units={UNITS},epochs=2",
    "dae": f"dae:units={UNITS},epochs=2",
    "drm": "drm",
    "pca": "pca",
}


@functools.cache
def data(shape):
    rng = np.random.default_rng(0)
    rows, columns = SHAPES[shape]
    strength = rng.standard_normal((rows, 12), "float32") @ rng.standard_normal(
        (12, columns), "float32"
    )
    if shape == "sparse":
        return scipy.sparse.csr_array(strength > 8, dtype="float32")
    return np.clip(strength / 8 + 0.4, 0, 1)


@functools.cache
def peak_rate():
    a = np.ones((2048, 2048), "float32")
    return 2 * 2048**3 / median_seconds(lambda: a @ a)


def private_zoo(function):
    @functools.wraps(function)
    def run():
        with tempfile.TemporaryDirectory() as os.environ["LAYERZOO_HOME"]:
            function()

    return run


def training(shape):
    """The share counts the products that the equations need, against a large NumPy product."""
    from tests.benchmarks import torch_peers

    peer_columns = ("Other peer", "Its seconds", "Ratio", "PyTorch's seconds", "Ratio")
    header("Layer", "Input", "Seconds", *peer_columns, "Compiling", "Share of peak", "Peak GB")
    for layer in ("rfn", "rbm", "dae"):
        x = data(shape)
        full, (rows, columns) = x.toarray() if shape == "sparse" else x, x.shape
        options = f"batch_size={rows}" if layer == "rfn" else ""
        with Measured() as run:
            stack = lz.pretrain(f"{layer}:units={UNITS},epochs=5,{options}", x)
        (seconds, compiling), config = epoch_seconds(stack), stack[0].get_config()
        name, other = _other_peer(layer, full, config)
        torch = torch_peers.seconds_an_epoch(layer, full, UNITS, config["batch_size"], repeats=2)
        work = rows * UNITS * (4 * columns + UNITS if layer == "rfn" else 10 * columns)
        compared = (name, other, other / seconds, torch, torch / seconds)
        share = f"{work / seconds / peak_rate():.0%}"
        row(layer, shape, seconds, *compared, compiling, share, run.gigabytes)


def _other_peer(layer, x, config):
    if layer == "rfn":
        return "NumPy", median_seconds(peers.NumPyRFN(x, UNITS).step, 2)
    if layer == "rbm":
        return "scikit-learn", peers.scikit_learn_rbm(x, UNITS, config["batch_size"], 1)[1]
    return "Keras", peers.keras_dae(x, config, 2)[1]


@private_zoo
def every_step():
    """Seconds, with compilation. Fine-tuning and the SavedModel get up to 3,000 rows."""
    import tensorflow as tf

    header(
        "Layer",
        "Input",
        "pretrain",
        "finetune",
        "transform",
        "publish",
        "load",
        "SavedModel",
        "Peak GB",
    )
    for shape in SHAPES:
        x = data(shape)
        some = lz.read(x[:3000]).rows.dense(slice(None))
        for layer, spec in LAYERS.items():
            stamps = [time.perf_counter()]
            with Measured() as run:
                for _ in _steps(spec, x, some):
                    stamps.append(time.perf_counter())
            serve = tf.saved_model.load(lz.zoo.path("m")).signatures["serving_default"]
            served = median_seconds(functools.partial(serve, inputs=tf.constant(some)), 1)
            row(layer, shape, *np.diff(stamps).tolist(), served, run.gigabytes)


def _steps(spec, x, some):
    yield (stack := lz.pretrain(spec, x))
    yield lz.finetune(
        stack,
        some,
        some[:, :20].sum(axis=1) > np.median(some[:, :20].sum(axis=1)),
        epochs=2,
        validation=0,
    )
    yield stack.transform(x)
    yield lz.zoo.publish(stack, "m")
    yield lz.zoo.load("m")


def drm():
    """The default `drm` on the tall input, with compiling."""
    with Measured() as fitting:
        stack = lz.pretrain("drm", data("tall"))
    with Measured() as encoding:
        stack.transform(data("tall"))
    header("pretrain", "transform", "Peak GB")
    row(fitting.seconds, encoding.seconds, encoding.gigabytes)


def transform():
    header(
        "Stack",
        "Input",
        "Seconds",
        "NumPy's products",
        "Ratio",
        "One row, ms",
        "A new batch size, ms",
    )
    for shape, widths in (("tall", (600, 200)), ("wide", (700,)), ("wide", (900, 400, 50))):
        x = data(shape)
        stack = lz.pretrain([f"dae:units={units},epochs=1" for units in widths], x[:500])
        kernels = [np.asarray(stack[i].kernel) for i in range(stack.depth)]
        ours = median_seconds(functools.partial(stack.transform, x), 5)
        bare = median_seconds(functools.partial(functools.reduce, np.matmul, kernels, x), 5)
        one = median_seconds(functools.partial(stack.transform, x[:1]), 200)
        batches = iter([x[:size] for size in range(2, 30)])
        fresh = median_seconds(
            lambda stack=stack, batches=batches: stack.transform(next(batches)), 27
        )
        row("-".join(map(str, widths)), shape, ours, bare, ours / bare, 1000 * one, 1000 * fresh)


@private_zoo
def command_line():
    def seconds(*arguments, repeats=1):
        return median_seconds(lambda: python(*arguments), repeats)

    def once(*arguments):
        with Measured() as run:
            python(Path(sys.executable).with_name("layerzoo"), *arguments)
        return run.seconds

    header("Command", "Seconds", "Beyond importing Keras")
    row("import layerzoo", seconds("-c", "import layerzoo", repeats=5), "")
    row("layerzoo --help", seconds("-m", "layerzoo", "--help", repeats=5), "")
    (faulty := home().root / "faulty.csv").write_text("a,b\n1,2\n3,inf\n4,5\n")
    for title, file in (("a missing file", "missing.csv"), ("a faulty cell", faulty)):
        command = [sys.executable, "-m", "layerzoo", "pretrain", file, "--name", "m"]
        refused = functools.partial(subprocess.run, command, capture_output=True)
        row(f"pretrain, refusing {title}", median_seconds(refused, 5), "")
    row("import keras", keras := seconds("-c", "import keras", repeats=2), "")
    commands = [
        f"pretrain digits {layer} --name m" for layer in ("drm", "pca", "rbm", "dae", "rfn")
    ]
    for command in [
        *commands,
        f"encode m digits -o {home().root}/codes.npy",
        "finetune m digits --name tuned",
    ]:
        row(command.partition(" -")[0], taken := once(*command.split()), taken - keras)
    for number in range(6, 1001):
        shutil.copytree(home().root / "m/5", home().root / f"m/{number}", copy_function=os.link)
    row("zoo list, 1,000 versions", seconds("-m", "layerzoo", "zoo", "list", repeats=5), "")


PARTS = {
    **{shape: functools.partial(training, shape) for shape in ("tall", "wide", "sparse")},
    "steps": every_step,
    "drm": drm,
    "transform": transform,
    "cli": command_line,
}
