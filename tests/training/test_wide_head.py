import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

import layerzoo as lz
from layerzoo.training.normal_equations import NormalEquations


def test_the_equations_give_scikit_learns_ridge_as_rows_are_added(rng):
    x, y = 1 + rng.normal(size=(900, 600)).astype("float32"), rng.normal(size=(900, 3))
    equations, weights = NormalEquations(600), np.zeros((601, 3))
    for end, penalty in ((300, 1.0), (600, 0.1), (900, 0.01)):
        equations.add(x[end - 300 : end])
        equations.factorise(penalty)
        rows = np.column_stack([x[:end], np.ones(end)])
        weights = equations.corrected(weights, rows.T @ (y[:end] - rows @ weights))
        ridge = Ridge(penalty * rows.var(axis=0).sum()).fit(rows[:, :-1], y[:end])
        np.testing.assert_allclose(weights[:-1], ridge.coef_.T, atol=1e-4)
        np.testing.assert_allclose(rows @ weights, ridge.predict(rows[:, :-1]), atol=5e-3)


@pytest.fixture
def every_head_is_wide(monkeypatch):
    monkeypatch.setattr("layerzoo.training.head.MOST_ROWS", 20)
    monkeypatch.setattr("layerzoo.training.wide_head._PENALTIES", (1.0,))


@pytest.mark.both_backends
def test_a_wide_regression_is_a_ridge_on_every_row(small_stack, digits, every_head_is_wide):
    (x, y), codes = digits, small_stack.transform(digits[0]).astype("float64")
    model = lz.finetune(small_stack, x, y, task="regress", freeze=2)
    expected = Ridge(codes.var(axis=0).sum()).fit(codes, y).predict(codes)
    np.testing.assert_allclose(model.predict(x), expected, atol=0.01)
    assert model.provenance.metrics["held-out rows"] > 300
    assert not lz.finetune(small_stack, x, y, freeze=2, validation=0).provenance.metrics


def test_a_wide_classifier_is_a_calibrated_support_vector_machine(
    small_stack, digits, every_head_is_wide, monkeypatch
):
    monkeypatch.setattr("layerzoo.training.wide_head._LAST_PASSES", 300)
    (x, y), codes = digits, small_stack.transform(digits[0]).astype("float64")
    model, codes = lz.finetune(small_stack, x, y, freeze=2), codes - codes.mean(axis=0)
    # Its margins are at -1 and 1, and its intercept is nearly free on so large a constant.
    peer = LinearSVC(C=0.5 / codes.var(axis=0).sum(), intercept_scaling=1000, tol=1e-8, dual=False)
    expected, kernel = peer.fit(codes, y).coef_.T, np.asarray(model.kernel)
    np.testing.assert_allclose(*(k / np.abs(k).max() for k in (kernel, expected)), atol=0.01)
    confidence = model.predict(x).max(axis=1).mean()
    assert confidence == pytest.approx((model.classify(x) == y).mean(), abs=0.03)
