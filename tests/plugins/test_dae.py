import numpy as np
import pytest
from keras import ops
from scipy.special import expit

import layerzoo as lz
from layerzoo.engine.gradients import Descent
from tests.helpers import built, value

pytestmark = pytest.mark.both_backends


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("loss", ["cross-entropy", "squared"])
def test_the_gradient_matches_one_derived_by_hand(rng, monkeypatch, tied, loss):
    layer = built(
        lz.layer("dae", units=4, tied=tied, loss=loss, activation="sigmoid", level=0.3), 6
    )
    weights = layer.learned_weights
    for weight in weights:
        weight.assign(rng.normal(size=weight.shape))
    old = {weight.name: value(weight) for weight in weights}
    x, draws = rng.random((10, 6)), rng.random((10, 6), "float32")
    monkeypatch.setattr(lz.ops, "uniform", lambda shape, _: ops.convert_to_tensor(draws))
    step = Descent(
        layer.pretrain_loss, weights, layer.variables, [1.0] * len(weights), lambda _: 1.0, "sgd"
    )
    step(ops.convert_to_tensor(x, "float32"), 0.0)

    noisy, decoder = x * (draws >= 0.3), old["kernel" if tied else "output_kernel"]
    h = expit(noisy @ old["kernel"] + old["bias"])
    z = h @ decoder.T + old["output_bias"]
    dz = (expit(z) - x if loss == "cross-entropy" else 2 * (z - x)) / len(x)
    da = dz @ decoder * h * (1 - h)
    expected = {
        "kernel": noisy.T @ da + tied * dz.T @ h,
        "bias": da.sum(axis=0),
        "output_bias": dz.sum(axis=0),
        "output_kernel": dz.T @ h,
    }
    for weight in weights:
        np.testing.assert_allclose(
            old[weight.name] - value(weight), expected[weight.name], atol=1e-5
        )


@pytest.mark.parametrize(
    ("spec", "zeros", "ones", "spread"),
    [
        ("dae", 0.2, 0, None),
        ("dae:noise=salt-and-pepper", 0.1, 0.1, None),
        ("dae:noise=gaussian", 0, 0, 0.2),
        ("ae", 0, 0, 0),
    ],
)
def test_noise_has_its_level(spec, zeros, ones, spread):
    noisy = np.asarray(lz.layer(spec, seed=0).corrupt(ops.full((300, 300), 0.5)))
    assert ((noisy == 0).mean(), (noisy == 1).mean()) == pytest.approx((zeros, ones), abs=0.01)
    assert spread is None or noisy.std() == pytest.approx(spread, abs=0.01)


@pytest.mark.parametrize("recipe", ["dbn", "sdae", "sae"])
def test_the_competitors_end_in_the_components_asked_for(digits, recipe):
    stack = lz.pretrain(f"{recipe}:components=3,epochs=1", digits[0][:200])
    assert stack.depth == 4
    assert stack.transform(digits[0]).shape == (1797, 3)
