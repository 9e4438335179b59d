"""Keras fixes its backend at import, so JAX needs a process of its own."""

import keras
import pytest

from tests.helpers import ROOT, python


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() == "jax", reason="this is the run on JAX")
@pytest.mark.parametrize("half", ["every_layer", "not every_layer"])
def test_the_marked_tests_pass_on_jax(half):
    report = python(
        "-m",
        "pytest",
        ROOT / "tests",
        "-k",
        half,
        "-m",
        "both_backends and not slow",
        "-p",
        "no:cacheprovider",
        KERAS_BACKEND="jax",
    )
    print(report.stdout)
    assert " passed" in report.stdout


@pytest.mark.slow
def test_jax_trains_and_loads_without_tensorflow(published):
    script = """
import sys
sys.modules["tensorflow"] = None
import layerzoo as lz
codes = lz.zoo.load("digits").transform("digits")
model = lz.finetune(lz.pretrain("rfn:units=8", codes), codes, codes[:, 0] > 0, epochs=1)
print(model.predict(codes).shape)
"""
    assert python("-c", script, KERAS_BACKEND="jax").stdout == "(1797, 2)\n"
