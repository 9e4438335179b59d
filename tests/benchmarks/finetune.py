"""Fine-tuning on MNIST, each figure beside the same network started at random."""

import os

import numpy as np

import layerzoo as lz
from tests.benchmarks.common import header, images, row

SEEDS = range(int(os.environ.get("LAYERZOO_BENCHMARK_SEEDS", 3)))
COLUMNS = ("Task", "Test error", "By seed", "Random start")

RFN = {"epochs": 40, "dropout": 0.3, "masking": 0.25}
BEST = (["dae:units=1024,epochs=8", "dae:units=1024,epochs=5"], {"epochs": 60})


def compare(name, layers, unlabelled, labelled, test, control=True, **options):
    """`labelled(seed)` gives the rows to fine-tune on, and their labels."""
    errors, controls = [], []
    for seed in SEEDS:
        stack = lz.pretrain(layers, unlabelled, seed=seed)
        model = lz.finetune(stack, *labelled(seed), seed=seed, **options)
        errors.append(lz.evaluate(model, *test)["error"])
        if control:
            model = lz.finetune(stack, *labelled(seed), seed=seed, random_start=True, **options)
            controls.append(lz.evaluate(model, *test)["error"])
    form = "{:.3f}" if options.get("task") == "reconstruct" else "{:.2%}"
    by_seed, random = (
        ", ".join(map(form.format, errors)),
        form.format(np.mean(controls)) if control else "no gradient",
    )
    row(name, form.format(np.mean(errors)), by_seed, random)


def rfn():
    x, y, *test = images()
    header(*COLUMNS)
    validation = (x[50_000:], y[50_000:])
    compare(
        "RFN",
        "rfn:units=1024",
        x[:50_000],
        lambda _: (x[:50_000], y[:50_000]),
        test,
        validation=validation,
        **RFN,
    )


def basic_split():
    """10,000 rows to train on, 2,000 to validate, and 50,000 others to test."""
    x, y, test, test_labels = images()
    others = (
        np.concatenate([x[12_000:52_000], test]),
        np.concatenate([y[12_000:52_000], test_labels]),
    )
    return (x[:10_000], y[:10_000]), (x[10_000:12_000], y[10_000:12_000]), others


def basic():
    train, validation, test = basic_split()
    header(*COLUMNS)
    compare(
        "RFN on basic",
        "rfn:units=1024",
        train[0],
        lambda _: train,
        test,
        validation=validation,
        **RFN | {"epochs": 100},
    )


def best():
    x, y, *test = images()
    header(*COLUMNS)
    compare("Best stack", BEST[0], x, lambda _: (x, y), test, validation=0, **BEST[1])


def few(recipe, count):
    x, y, *test = images()

    def labelled(seed):
        order = np.random.default_rng(seed).permutation(len(y))
        chosen = np.concatenate([order[y[order] == digit][: count // 10] for digit in range(10)])
        return x[chosen], y[chosen]

    header(*COLUMNS)
    compare(f"{count:,} labels, {recipe}", recipe, x, labelled, test, control=recipe != "ddrm")


def autoencoder():
    """The error is the sum over an image's pixels, in [0, 1]."""
    x, _, test, _ = images()
    x, test = x / np.float32(255), test / np.float32(255)
    header(*COLUMNS)
    compare(
        "784-1000-500-250-30",
        "dbn:components=30,epochs=8",
        x,
        lambda _: (x,),
        (test,),
        task="reconstruct",
        epochs=40,
    )


PARTS = {
    "rfn": rfn,
    "basic": basic,
    "best": best,
    "dbn-1000": lambda: few("dbn", 1000),
    "ddrm-1000": lambda: few("ddrm", 1000),
    "ddrm-100": lambda: few("ddrm", 100),
    "autoencoder": autoencoder,
}
