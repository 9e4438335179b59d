"""A 1,024-unit RFN on MNIST, beside the same equations in NumPy."""

import os
from unittest import mock

from sklearn.linear_model import RidgeClassifier

import layerzoo as lz
from tests.benchmarks.common import (
    PICTURES,
    Measured,
    epoch_seconds,
    header,
    images,
    median_seconds,
    row,
    unit,
)
from tests.benchmarks.peers import NumPyRFN


def speed():
    x, y, test, test_labels = images()
    with Measured() as default:
        stack = lz.pretrain("rfn:units=1024", x)
    numpy_step = median_seconds(NumPyRFN(unit(x), 1024).step)
    header("Full-batch step", "Seconds", "NumPy", "Ratio", "Compiling", "Peak GB")
    for precision in sorted({"float32", lz.ops.training_precision()}):
        with mock.patch.dict(os.environ, LAYERZOO_PRECISION=precision), Measured() as full:
            step, compiling = epoch_seconds(
                lz.pretrain("rfn:units=1024,batch_size=60000,epochs=5", x)
            )
        row(precision, step, numpy_step, numpy_step / step, compiling, full.gigabytes)
    error = 1 - RidgeClassifier().fit(stack.transform(x), y).score(
        stack.transform(test), test_labels
    )
    print()
    header("Default, with compiling", "Ratio to 100 NumPy steps", "Ridge error", "Peak GB")
    row(default.seconds, 100 * numpy_step / default.seconds, f"{error:.2%}", default.gigabytes)
    lz.plot(stack, out=PICTURES / "rfn-filters.png", kind="filters")


PARTS = {"speed": speed}
