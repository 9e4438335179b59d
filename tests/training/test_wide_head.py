import numpy as np
import pytest
from sklearn.linear_model import Ridge

import layerzoo as lz
from layerzoo.training.normal_equations import NormalEquations


def test_the_equations_give_scikit_learns_ridge_as_rows_are_added(rng):
    x, y = 100 + rng.normal(size=(900, 600)).astype("float32"), rng.normal(size=(900, 3))
    equations = NormalEquations(600, 3)
    for end, penalty in ((300, 1.0), (600, 0.1), (900, 0.01)):
        equations.add(x[end - 300 : end], y[end - 300 : end])
        kernel, bias = equations.solve(penalty)
        rows = x[:end].astype("float64")
        ridge = Ridge(penalty * rows.var(axis=0).sum()).fit(rows, y[:end])
        np.testing.assert_allclose(kernel, ridge.coef_.T, atol=1e-4)
        np.testing.assert_allclose(x @ kernel + bias, ridge.predict(x), atol=5e-3)


@pytest.mark.both_backends
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_wide_head_is_a_ridge_on_every_row(small_stack, digits, task, monkeypatch):
    monkeypatch.setattr("layerzoo.training.head.MOST_ROWS", 20)
    monkeypatch.setattr("layerzoo.training.wide_head._PENALTIES", (0.1,))
    (x, y), codes = digits, small_stack.transform(digits[0]).astype("float64")
    model = lz.finetune(small_stack, x, y, task=task, freeze=2)
    wanted = y if task == "regress" else np.eye(10)[y]
    expected = Ridge(0.1 * codes.var(axis=0).sum()).fit(codes, wanted).predict(codes)
    if task == "regress":
        np.testing.assert_allclose(model.predict(x), expected, atol=0.01)
    else:
        assert (model.classify(x) == expected.argmax(axis=1)).mean() > 0.998
        confidence = model.predict(x).max(axis=1).mean()
        assert confidence == pytest.approx((model.classify(x) == y).mean(), abs=0.03)
    assert model.provenance.metrics["held-out rows"] > 300
