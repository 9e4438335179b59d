"""RBMs on MNIST, beside scikit-learn's."""

import copy
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

import layerzoo as lz
from tests.benchmarks.common import Measured, epoch_seconds, header, images, row, unit
from tests.benchmarks.peers import scikit_learn_rbm

EPOCHS = 3


def speed():
    """Our time is the median of three runs, which can differ by a third on a shared machine."""
    x, _, test, _ = images()
    binary = (test > 127).astype("float32")
    header(
        "Units, batch",
        "Seconds an epoch",
        "scikit-learn",
        "Ratio",
        "Compiling",
        "Pseudo-likelihood",
        "scikit-learn's",
    )
    for units, batch_size in ((256, 10), (500, 100), (1024, 100)):
        spec = f"rbm:persistent=true,units={units},batch_size={batch_size},epochs={EPOCHS}"
        stacks = [lz.pretrain(spec, x, seed=seed) for seed in range(3)]
        stack, (seconds, compiling) = stacks[0], np.median([*map(epoch_seconds, stacks)], axis=0)
        peer, peer_seconds = scikit_learn_rbm(unit(x), units, batch_size, EPOCHS)
        # Both are scored by scikit-learn's code, on the same flipped bits.
        ours = copy.copy(peer)
        ours.components_ = np.asarray(stack[0].kernel).T
        ours.intercept_hidden_, ours.intercept_visible_ = (
            np.asarray(stack[0].bias),
            np.asarray(stack[0].visible_bias),
        )
        scores = (float(model.score_samples(binary).mean()) for model in (ours, peer))
        row(
            f"{units}, {batch_size}",
            seconds,
            peer_seconds,
            peer_seconds / seconds,
            compiling,
            *scores,
        )


def probe(spec):
    x, y, test, test_labels = images()
    with Measured() as training:
        stack = lz.pretrain(spec, x)
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(max_iter=300).fit(stack.transform(x), y)
    header("Layer", "Seconds", "Logistic regression's test error")
    row(spec, training.seconds, f"{1 - model.score(stack.transform(test), test_labels):.2%}")


PARTS = {"speed": speed, "probe": lambda: probe("rbm:units=1024")}
