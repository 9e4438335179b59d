import numpy as np
import pytest
import scipy.stats
from keras import ops
from sklearn.decomposition import FactorAnalysis

import layerzoo as lz
from tests.helpers import built, value

pytestmark = pytest.mark.both_backends


def statistics(v, w, psi, keep=1.0):
    """U and S, by equations (2) to (6)."""
    sigma = np.linalg.inv(np.eye(w.shape[1]) + w.T @ np.diag(1 / psi) @ w)
    mu = keep * np.maximum(0, sigma @ w.T @ np.diag(1 / psi) @ v.T).T
    mu /= np.sqrt((mu**2).mean(axis=0))
    return v.T @ mu / len(v), mu.T @ mu / len(v) + sigma, sigma


def paper_step(v, w, psi, update, keep=1.0):
    u, s, _ = statistics(v, w, psi, keep)
    c = np.diag(v.T @ v / len(v) - u @ w.T - w @ u.T + w @ s @ w.T)
    direction = u @ np.linalg.inv(s) - w if update == "newton" else u - w @ s
    return w + 0.1 * direction, np.maximum(0.9, psi + 0.3 * (c - psi))


def started(rng, columns, units, **options):
    layer = built(
        lz.layer("rfn", units=units, learning_rate=0.1, noise_rate=0.3, min_noise=0.9, **options),
        columns,
    )
    layer.loadings.assign(rng.normal(0, 0.1, (columns, units)))
    layer.noise.assign(rng.uniform(0.3, 1.5, columns))
    layer.origin.assign(rng.normal(size=columns))
    return layer, value(layer.loadings), value(layer.noise)


@pytest.mark.parametrize("update", ["newton", "gradient"])
@pytest.mark.parametrize(
    ("rows", "columns", "units"), [(200, 12, 5), (200, 6, 14), (4500, 20, 390), (17_000, 20, 200)]
)
def test_a_step_equals_the_papers_equations(rng, update, rows, columns, units):
    layer, w, psi = started(rng, columns, units, update=update)
    v = rng.normal(size=(rows, columns))
    np.testing.assert_allclose(
        layer.posterior_variance, np.diag(statistics(v, w, psi)[2]), atol=1e-5
    )
    layer.pretrain_step(ops.convert_to_tensor(v + value(layer.origin), "float32"))
    w, psi = paper_step(v, w, psi, update)
    np.testing.assert_allclose(value(layer.loadings), w, atol=2e-5)
    np.testing.assert_allclose(value(layer.noise), psi, atol=2e-5)
    assert psi.min() == 0.9 < psi.max() or units > 100


def test_dropout_comes_before_the_normaliser(rng, monkeypatch):
    layer, w, psi = started(rng, 8, 5, dropout=0.4)
    v, draws = rng.normal(size=(200, 8)), rng.random((200, 5), "float32")
    monkeypatch.setattr(lz.ops, "uniform", lambda shape, _: ops.convert_to_tensor(draws))
    layer.pretrain_step(ops.convert_to_tensor(v + value(layer.origin), "float32"))
    np.testing.assert_allclose(
        value(layer.loadings), paper_step(v, w, psi, "newton", draws >= 0.4)[0], atol=2e-5
    )


def test_each_chunk_of_a_large_batch_gets_its_own_draws():
    class Counting(lz.LayerBase):
        def build(self, input_shape):
            self.sums = self.add_weight(shape=(1000,), initializer="zeros")

        def call(self, x):
            return x

        def pretrain_step(self, x):
            def draws(_, rng):
                return lz.ops.uniform((1000,), rng)

            self.sums.assign(lz.ops.sum_over_rows(draws, x, self.rng))
            return {}

    layer = lz.pretrain(Counting(batch_size=2**15, epochs=1), np.zeros((2**15, 1)))[0]
    # Sixteen independent draws add up their variances. The same draw would give 16 times more.
    assert value(layer.sums).var() == pytest.approx(16 / 12, rel=0.2)


@pytest.mark.both_backends
def test_dropout_trains_on_batches_of_the_default_size(rng):
    x = rng.random((4200, 6))
    plain, dropped = (
        lz.pretrain(f"rfn:units=4,epochs=1,dropout={rate}", x)[0] for rate in (0, 0.5)
    )
    assert np.abs(value(plain.loadings) - value(dropped.loadings)).max() > 0.01


def test_the_compiled_step_on_mostly_zero_rows_is_the_same_step(rng):
    x = rng.normal(size=(4500, 20)) * (rng.random((4500, 20)) < 0.2)
    spec = "rfn:units=30,batch_size=4500,learning_rate=0.1,noise_rate=0.3,min_noise=0.9,epochs="
    before, after = (lz.pretrain(f"{spec}{epochs}", 3 * x, scaling="none")[0] for epochs in (1, 2))
    w, psi = paper_step(3 * x, value(before.loadings), value(before.noise), "newton")
    np.testing.assert_allclose(value(after.loadings), w, atol=2e-5)
    np.testing.assert_allclose(value(after.noise), psi, atol=2e-5)


@pytest.mark.parametrize("batch_size", [1000, 200])
@pytest.mark.slow
def test_fa_reaches_the_likelihood_of_scikit_learn(rng, batch_size):
    x = (
        rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 15))
        + rng.normal(size=(1000, 15)) * rng.uniform(0.3, 2, 15)
        + 5
    )
    layer = lz.pretrain(f"fa:units=4,batch_size={batch_size}", x, scaling="none")[0]
    w = value(layer.loadings)
    ours = (
        scipy.stats.multivariate_normal(value(layer.origin), w @ w.T + np.diag(value(layer.noise)))
        .logpdf(x)
        .mean()
    )
    assert ours == pytest.approx(FactorAnalysis(4).fit(x).score(x), rel=0.01)


@pytest.mark.slow
def test_a_converged_rfn_is_at_the_fixed_point(rng):
    x = np.abs(rng.normal(size=(500, 3))) @ rng.normal(size=(3, 10)) + rng.normal(0, 0.5, (500, 10))
    layer = lz.pretrain("rfn:units=6,epochs=600,noise_rate=0.3,centre=mean", x, scaling="none")[0]
    v, w, psi = x - x.mean(axis=0), value(layer.loadings), value(layer.noise)
    _, s, _ = statistics(v, w, psi)
    np.testing.assert_allclose(psi + np.diag(w @ s @ w.T), v.var(axis=0), rtol=0.01)  # (15)


@pytest.mark.slow
def test_units_recover_planted_biclusters(rng):
    members = rng.random((600, 5)) < 0.15
    features = np.repeat(np.eye(5), 12, axis=1)
    stack = lz.pretrain(
        "rfn:units=10,epochs=100", (x := 3 * members @ features + rng.normal(size=(600, 60)))
    )
    match = np.corrcoef(members.T, stack.transform(x).T)[:5, 5:]
    assert match.max(axis=1).min() > 0.85
    for group, unit in enumerate(match.argmax(axis=1)):
        assert set(np.argsort(value(stack[0].loadings)[:, unit])[-12:]) == set(
            np.flatnonzero(features[group])
        )


@pytest.mark.parametrize("centre", ["median", "mean"])
def test_codes_are_rectified_normalised_posterior_means(digits, centre):
    stack = lz.pretrain(f"rfn:units=20,centre={centre}", digits[0])
    w, psi, x = value(stack[0].loadings), value(stack[0].noise), digits[0] / 16
    h = np.maximum(
        0, (x - getattr(np, centre)(x, axis=0)) @ np.linalg.solve(w @ w.T + np.diag(psi), w)
    )
    np.testing.assert_allclose(
        stack.transform(digits[0]), h / np.sqrt((h**2).mean(axis=0)), atol=1e-3
    )


def test_the_default_inverse_free_update_learns(digits):
    losses = (
        lz.pretrain("rfn:units=100,update=gradient", digits[0]).provenance.runs[0].curves["loss"]
    )
    assert losses[-1] < losses[0] / 3


def test_bfloat16_products_train_as_well(digits, monkeypatch):
    exact = lz.pretrain("rfn:units=160,epochs=8", digits[0]).provenance.runs[0].curves["loss"]
    monkeypatch.setenv("LAYERZOO_PRECISION", "bfloat16")
    rounded = lz.pretrain("rfn:units=160,epochs=8", digits[0]).provenance.runs[0].curves["loss"]
    assert rounded != exact
    assert rounded[-1] == pytest.approx(exact[-1], rel=0.05)
