import itertools

import numpy as np
import pytest
import scipy.special
from keras import ops

import layerzoo as lz
from tests.helpers import P, built, value

pytestmark = pytest.mark.both_backends

V, H = (np.array(list(itertools.product([0.0, 1], repeat=n))) for n in (4, 3))


def tiny(rng, rows=100, **options):
    layer = built(lz.layer("rbm", units=3, seed=0, **options), 4, rows)
    for weight in (layer.kernel, layer.bias, layer.visible_bias):
        weight.assign(rng.normal(size=weight.shape))
    return layer


def log_joint(layer):
    """−E(v, h) for every v and h."""
    return (
        V @ value(layer.kernel) @ H.T
        + (V @ value(layer.visible_bias))[:, None]
        + H @ value(layer.bias)
    )


def exact_gradient(layer, x):
    joint = scipy.special.softmax(log_joint(layer))
    h = scipy.special.expit(x @ value(layer.kernel) + value(layer.bias))
    return (
        x.T @ h / len(x) - V.T @ joint @ H,
        h.mean(axis=0) - joint.sum(axis=0) @ H,
        x.mean(axis=0) - joint.sum(axis=1) @ V,
    )


def moves(layer, x):
    """What one step adds to each weight. The step is then undone."""
    weights = (layer.kernel, layer.bias, layer.visible_bias)
    before = [value(w) for w in weights]
    layer.pretrain_step(ops.convert_to_tensor(x, "float32"))
    changes = [value(w) - old for w, old in zip(weights, before, strict=True)]
    for weight, old in zip(weights, before, strict=True):
        weight.assign(old)
    return changes


@pytest.mark.parametrize(("options", "calls"), [({"k": 50}, 1), ({"persistent": True}, 25)])
def test_the_long_chain_gradient_matches_enumeration(rng, options, calls):
    x = V[rng.integers(5, size=40_000)]
    layer = tiny(
        rng, len(x), batch_size=len(x), learning_rate=1, momentum=0, weight_decay=0, **options
    )
    for _ in range(calls):
        found = moves(layer, x)
    for ours, exact in zip(found, exact_gradient(layer, x), strict=True):
        np.testing.assert_allclose(ours, exact, atol=0.012)


def test_momentum_decay_and_sparsity_add_their_terms():
    x, plain = V[:6], {"learning_rate": 0.1, "momentum": 0, "weight_decay": 0}
    base, decayed, sparse, heavy = (
        tiny(np.random.default_rng(1), **plain | extra)
        for extra in (
            {},
            {"weight_decay": 0.5},
            {"sparsity": 0.1, "sparsity_cost": 2},
            {"momentum": 0.4},
        )
    )
    first, second = moves(base, x), moves(base, x)
    np.testing.assert_allclose(
        moves(decayed, x)[0], first[0] - 0.05 * value(base.kernel), atol=1e-5
    )
    activity = np.asarray(base(x.astype("float32"))).mean(axis=0)
    np.testing.assert_allclose(moves(sparse, x)[1], first[1] + 0.2 * (0.1 - activity), atol=1e-5)
    moves(heavy, x)
    np.testing.assert_allclose(moves(heavy, x)[0], second[0] + 0.4 * first[0], atol=1e-5)


def test_probabilities_match_enumeration(rng):
    layer = tiny(rng)
    marginal = scipy.special.logsumexp(log_joint(layer), axis=1)
    log_z = scipy.special.logsumexp(marginal)
    np.testing.assert_allclose(layer.free_energy(V), -marginal, atol=1e-5)
    assert layer.log_partition(chains=500, steps=200) == pytest.approx(log_z, abs=0.02)
    np.testing.assert_allclose(
        layer.log_likelihood(V, chains=500, steps=200), marginal - log_z, atol=0.02
    )
    np.testing.assert_allclose(
        layer.sample(20_000, steps=30).mean(axis=0), np.exp(marginal - log_z) @ V, atol=0.012
    )
    exact = sum(marginal[5] - np.logaddexp(marginal[5], marginal[5 ^ bit]) for bit in (1, 2, 4, 8))
    assert layer.pseudo_likelihood(np.tile(V[5], (20_000, 1))).mean() == pytest.approx(
        exact, rel=0.03
    )


def test_the_partition_function_of_gaussian_units_matches_its_closed_form(rng):
    layer = tiny(rng, visible="gaussian")
    means = H @ value(layer.kernel).T + value(layer.visible_bias)
    exact = scipy.special.logsumexp(
        H @ value(layer.bias) + (means**2).sum(axis=1) / 2
    ) + 2 * np.log(2 * np.pi)
    assert layer.log_partition(chains=1000, steps=500) == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("hidden", ["bernoulli", "rectified", "linear"])
@pytest.mark.slow
def test_each_pair_of_units_learns_to_rebuild_the_patterns(visible, hidden):
    stack = lz.pretrain(f"rbm:units=8,visible={visible},hidden={hidden}", P)
    assert np.abs(stack.inverse_transform(stack.transform(P)) - P).mean() < 0.25


def test_rectified_units_and_raw_rows_are_refused_a_probability(rng):
    with pytest.raises(lz.LayerzooError, match="Rectified"):
        tiny(rng, hidden="rectified").free_energy(V)
    with pytest.raises(lz.LayerzooError, match="input_of"):
        tiny(rng).free_energy(255 * V)
