"""Fine-tuning on MNIST, each figure beside the same network started at random."""

import itertools
import os

import numpy as np

import layerzoo as lz
from tests.benchmarks.common import Measured, fashion, header, images, row, unit

SEEDS = range(int(os.environ.get("LAYERZOO_BENCHMARK_SEEDS", 3)))
CONTROLS = int(os.environ.get("LAYERZOO_BENCHMARK_CONTROLS", 3))

BEST = ["rbm:units=768,hidden=rectified,epochs=8", "rbm:units=512,epochs=8"]


def compare(pretrained, labelled, test, controls=CONTROLS, **options):
    """`pretrained(seed)` gives a stack, and `labelled(seed)` what to fine-tune it on."""
    header("Seed", "Test error", "Seconds to fine-tune", "Random start")
    form = "{:.3f}" if options.get("task") == "reconstruct" else "{:.2%}"
    errors, random_errors = [], []
    for seed in SEEDS:
        stack, train = pretrained(seed), labelled(seed)
        with Measured() as run:
            model = lz.finetune(stack, *train, seed=seed, **options)
        errors.append(lz.evaluate(model, *test)["error"])
        if seed < controls:
            model = lz.finetune(stack, *train, seed=seed, random_start=True, **options)
            random_errors.append(lz.evaluate(model, *test)["error"])
        row(seed, form.format(errors[-1]), run.seconds, *map(form.format, random_errors[seed:]))
    means = [form.format(np.mean(found)) if found else "" for found in (errors, random_errors)]
    row("Mean", means[0], "", means[1])


def on(layers, x):
    return lambda seed: lz.pretrain(layers, x, seed=seed)


def full_split():
    """50,000 rows to train on, 10,000 to validate, and 10,000 to test."""
    x, y, *test = images()
    return (x[:50_000], y[:50_000]), (x[50_000:], y[50_000:]), test


def basic_split():
    """10,000 rows to train on, 2,000 to validate, and 50,000 others to test."""
    x, y, test, test_labels = images()
    others = (
        np.concatenate([x[12_000:52_000], test]),
        np.concatenate([y[12_000:52_000], test_labels]),
    )
    return (x[:10_000], y[:10_000]), (x[10_000:12_000], y[10_000:12_000]), others


def rfn(layers, split, **options):
    train, validation, test = split()
    compare(on(layers, train[0]), lambda _: train, test, validation=validation, **options)


def best():
    x, y, *test = images()
    noise = {"masking": 0.1, "dropout": 0.1, "adversarial": 0.16}
    compare(on(BEST, x), lambda _: (x, y), test, validation=0, **noise)


def some_of_each(y, count, seed):
    order = np.random.default_rng(seed).permutation(len(y))
    return np.concatenate([order[y[order] == digit][: count // 10] for digit in range(10)])


def few(recipe, *counts):
    """One stack serves all seeds, which choose the labelled rows."""
    x, y, *test = images()
    stack = lz.pretrain(recipe, x)
    for count in counts:

        def labelled(seed, count=count):
            chosen = some_of_each(y, count, seed)
            return x[chosen], y[chosen]

        print(f"\n{count:,} labels\n")
        compare(
            lambda _: stack,
            labelled,
            test,
            controls=CONTROLS if recipe == "dbn" else 0,
            teachers=False,
        )


def unlabelled(data, *counts):
    """Default settings on all rows, of which a few have labels. The control starts at random, and
    sees those few alone."""
    x, y, *test = data()
    with Measured() as pretraining:
        stack = lz.pretrain("auto", x)
    header("Labels", "Seed", "Test error", "Seconds in all", "Control")
    for count, seed in itertools.product(counts, SEEDS):
        chosen, some = some_of_each(y, count, seed), np.full(len(y), np.nan)
        some[chosen] = y[chosen]
        with Measured() as run:
            model = lz.finetune(stack, x, some, seed=seed)
        control = lz.finetune(stack, x[chosen], y[chosen], seed=seed, random_start=True)
        errors = [f"{lz.evaluate(each, *test)['error']:.2%}" for each in (model, control)]
        row(count, seed, errors[0], pretraining.seconds + run.seconds, errors[1])


def autoencoder():
    """The error is the sum over an image's pixels, in [0, 1]."""
    x, _, test, _ = images()
    stacks = on("dbn:components=30,epochs=5", x := unit(x))
    compare(stacks, lambda _: (x,), (unit(test),), task="reconstruct", validation=0)


PARTS = {
    "rfn": lambda: rfn("rfn:units=1024", full_split, epochs=60, weight_decay=0.2),
    "basic": lambda: rfn(["rfn:units=768", "rfn:units=512"], basic_split, epochs=80),
    "best": best,
    "few-dbn": lambda: few("dbn", 1000, 100),
    "few-ddrm": lambda: few("ddrm:components=10", 1000, 100),
    "unlabelled-100": lambda: unlabelled(images, 100),
    "unlabelled-1000": lambda: unlabelled(images, 1000),
    "unlabelled-fashion": lambda: unlabelled(fashion, 1000),
    "autoencoder": autoencoder,
}
