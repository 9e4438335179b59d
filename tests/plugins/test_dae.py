import numpy as np
import pytest
from keras import ops
from scipy.special import expit

import layerzoo as lz
from layerzoo.engine.gradients import Descent
from layerzoo.layers.building import build_layer
from layerzoo_dae import DAE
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
@pytest.mark.slow
def test_the_competitors_end_in_the_components_asked_for(digits, recipe):
    stack = lz.pretrain(f"{recipe}:components=3,epochs=1", digits[0][:200])
    assert stack.depth == 4
    assert stack.transform(digits[0]).shape == (1797, 3)


def of_a_table(**options):
    """A number with its flag, then a category of three levels, then a number."""
    profile = lz.Profile(4000, 6, groups=(0, 0, 1, 1, 1, 2), missing_flags=(1,))
    return build_layer(DAE, {"units": 5, "activation": "relu", **options}, profile)


@pytest.mark.both_backends
@pytest.mark.parametrize("noise", ["swap", "masking"])
def test_a_cell_of_a_table_is_corrupted_as_a_whole(noise):
    rows = np.repeat(np.arange(1, 4001, dtype="float32")[:, None], 6, axis=1)
    noisy = np.asarray(of_a_table(noise=noise, level=0.3).corrupt(rows))
    assert (noisy[:, 0] == noisy[:, 1]).all() and (noisy[:, 2:5] == noisy[:, 2:3]).all()
    hit = (noisy != rows)[:, [0, 2, 5]]
    np.testing.assert_allclose(hit.mean(axis=0), 0.3, atol=0.03)
    assert hit.all(axis=1).mean() < 0.05
    assert noisy[noisy != rows].mean() == pytest.approx(2000 if noise == "swap" else 0, rel=0.05)


@pytest.mark.both_backends
def test_a_missing_cell_takes_no_loss(rng):
    layer, x = of_a_table(noise="none"), rng.normal(size=(50, 6)).astype("float32")
    errors = np.square(np.asarray(layer.decode(layer.call(x))) - x)
    errors[x[:, 1] > 0, 0] = 0
    assert float(layer.pretrain_loss(x)) == pytest.approx(errors.sum() / 50, rel=1e-4)
