"""Columns far from zero give the answer that float64 would."""

import sys

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import layerzoo as lz
from tests.helpers import dense

NOW = 1.7e9


@pytest.fixture
def times(rng):
    """Unix times within a minute, beside two ordinary columns."""
    x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3))
    return x * [10, 1, 1] + [NOW, 0, 5]


@pytest.mark.both_backends
@pytest.mark.parametrize("scaling", ["auto", "none"])
@pytest.mark.parametrize("offset", [300, 1e6, NOW])
def test_pca_gives_the_float64_answer(times, scaling, offset):
    x = times - [NOW - offset, 0, 0]
    stack = lz.pretrain("pca:units=3", x, scaling=scaling)
    expected = PCA(svd_solver="full").fit_transform(scale(x) if scaling == "auto" else x)
    np.testing.assert_allclose(np.abs(stack.transform(x)), np.abs(expected), atol=1e-4)
    np.testing.assert_allclose(stack.inverse_transform(stack.transform(x)), x, rtol=0, atol=1e-3)


@pytest.mark.parametrize("layer", ["rfn:units=4", "dae:units=4,epochs=3", "drm:experts=4"])
def test_moving_a_column_far_from_zero_changes_no_code(times, layer):
    near = times - [NOW, 0, 0]
    codes = (dense(lz.pretrain(layer, x).transform(x)) for x in (times, near))
    np.testing.assert_allclose(*codes, atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="the runner loads Linux libraries")
def test_times_as_inputs_and_targets_keep_their_seconds_when_served(times):
    later = times[:, 0] + 3600
    model = lz.finetune(lz.pretrain("pca", times), times, later, epochs=0)
    np.testing.assert_allclose(model.predict(times), later, rtol=0, atol=0.01)
    (reply,) = lz.testing.run_saved_model(lz.zoo.path(lz.zoo.publish(model, "m")), times)
    np.testing.assert_allclose(reply["predictions"][:, 0], model.predict(times), rtol=0, atol=1e-4)
    np.testing.assert_array_equal(lz.zoo.load("m").predict(times), model.predict(times))


def test_an_autoencoder_rebuilds_times_to_the_second(times):
    model = lz.finetune(lz.pretrain("pca", times), times, task="reconstruct", epochs=0)
    np.testing.assert_allclose(model.predict(times), times, rtol=0, atol=1e-3)
    assert lz.evaluate(model, times)["error"] < 1e-6
