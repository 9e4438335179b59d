"""Keras fixes its backend at import, so JAX needs a process of its own."""

import keras
import pytest

from tests.helpers import ROOT, python


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="this is the run on JAX")
def test_the_marked_tests_pass_on_jax():
    report = python(
        "-m",
        "pytest",
        ROOT / "tests",
        "-m",
        "both_backends",
        "-p",
        "no:cacheprovider",
        KERAS_BACKEND="jax",
    )
    assert " passed" in report.stdout
