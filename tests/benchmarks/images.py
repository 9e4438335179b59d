"""Layers on patches, with a linear head on the frozen stack."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

import layerzoo as lz
from layerzoo.cli import app
from tests.benchmarks import common
from tests.benchmarks.common import PICTURES, Measured, header, median_seconds, row

FAMILIES = ("filters", "filters:rounds=0", "rfn", "rbm", "dae", "drm", "pca")


def cifar():
    if "LAYERZOO_TEST_CIFAR" not in os.environ:
        sys.exit("Set LAYERZOO_TEST_CIFAR to a folder with train.npz and test.npz, of x and y.")
    files = (
        np.load(Path(os.environ["LAYERZOO_TEST_CIFAR"], f"{n}.npz")) for n in ("train", "test")
    )
    return tuple(file[name] for file in files for name in "xy")


def squares(data):
    x, y, new, truth = data
    return x.reshape(-1, 28, 28), y, new.reshape(-1, 28, 28), truth


def accuracy(stack, x, y, new, truth):
    model = lz.finetune(stack, x, y, freeze=stack.depth)
    return 1 - lz.evaluate(model, new, truth)["error"]


def whole(title, data, layers="conv"):
    """Pretraining, the head, and the test rows' classes, all on the clock."""
    header("Data", "Stack", "Accuracy", "Seconds", "GB")
    with Measured() as measured:
        stack = lz.zoo.load(layers) if layers == "lz-photos" else lz.pretrain(layers, data[0])
        score = accuracy(stack, *data)
    row(title, stack, f"{score:.2%}", measured.seconds, measured.gigabytes)


def few():
    x, y, new, truth = cifar()
    stack = lz.pretrain("conv", x)
    header("Labels", "Accuracy")
    known = np.random.default_rng(0).permutation(len(x))[:1000]
    row(len(known), f"{accuracy(stack, x[known], y[known], new, truth):.2%}")


def families():
    """Small stacks on a part of CIFAR-10's training rows, scored on another part."""
    x, y = cifar()[:2]
    header("Layer", "Units", "Seconds to pretrain", "Accuracy")
    sizes = {"drm": "experts=8,k_min=32,k_max=32", "pca": "units=47"}
    for family in FAMILIES:
        spec = family + ("," if ":" in family else ":") + sizes.get(family, "units=256")
        with Measured() as measured:
            stack = lz.pretrain(["patches", spec, "pool"], x[:3000])
        score = accuracy(stack, x[:3000], y[:3000], x[-5000:], y[-5000:])
        row(f"`{spec}`", stack.stages[1].width, measured.seconds, f"{score:.1%}")


def speed():
    """PyTorch has no contrast to normalise, and gets its best layout and batch size too."""
    import torch
    from torch.nn import functional

    x = cifar()[0][:512]
    square = np.ones((3000, 3000), "float32")
    peak = 2 * 3000**3 / median_seconds(lambda: square @ square)
    header("Filters", "Ours, ms an image", "PyTorch, batches of 64", "At its best", "Of the peak")
    for units in (256, 2048):
        stack = lz.pretrain(f"conv:units={units}", x)
        kernel, bias = torch.randn(units, 3, 4, 4), torch.zeros(units)

        def peer(layout, size, kernel=kernel, bias=bias):
            images = torch.from_numpy(x).permute(0, 3, 1, 2).float()
            weights = kernel.contiguous(memory_format=layout)
            for batch in images.contiguous(memory_format=layout).split(size):
                functional.adaptive_avg_pool2d(functional.conv2d(batch, weights, bias).relu_(), 3)

        ours = median_seconds(lambda stack=stack: stack.transform(x))
        ways = [(torch.contiguous_format, 64), *itertools.product([torch.channels_last], (1, 2, 8))]
        theirs = [median_seconds(lambda way=way: peer(*way), 1) for way in ways]
        share = len(x) * 29**2 * 2 * 48 * units / ours / peak
        row(units, *(1000 * t / len(x) for t in (ours, theirs[0], min(theirs))), f"{share:.0%}")


def picture():
    command = ["plot", "lz-photos", "--kind", "filters", "-o", str(PICTURES / "photo-filters.png")]
    app(command, standalone_mode=False)


PARTS = {
    "cifar": lambda: whole("CIFAR-10", cifar()),
    "cifar-large": lambda: whole("CIFAR-10", cifar(), "conv:units=3584"),
    "few": few,
    "fashion": lambda: whole("Fashion-MNIST", squares(common.fashion())),
    "mnist": lambda: whole("MNIST", squares(common.images())),
    "photos": lambda: whole("CIFAR-10", cifar(), "lz-photos"),
    "families": families,
    "speed": speed,
    "picture": picture,
}
