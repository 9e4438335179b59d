import numpy as np
import pytest

import layerzoo as lz
from tests.helpers import P_LABELS, P


def test_an_encoder_is_measured_at_each_depth(small_stack, digits):
    x = digits[0]
    raw, first, _ = lz.evaluate(small_stack, "digits")["depths"]
    codes = small_stack.transform(x, depth=1)
    assert (raw["dead_units"], raw["reconstruction_error"]) == (3 / 64, None)
    assert first["sparsity"] == pytest.approx((codes == 0).mean(), abs=1e-4)
    assert first["reconstruction_error"] == pytest.approx(
        np.square(small_stack.inverse_transform(codes, 1) - x).mean(), rel=1e-3
    )
    assert min(raw["linear_probe"], raw["nearest_neighbours"]) > 0.95
    assert 0.7 < raw["clustering"] < 0.85
    assert (
        lz.evaluate(small_stack, x, np.random.default_rng(0).integers(10, size=len(x)))["depths"][
            1
        ]["linear_probe"]
        < 0.2
    )


def test_a_classifiers_error_has_a_wilson_interval(patterns):
    result = lz.evaluate(lz.finetune(patterns, P, P_LABELS, epochs=0), P, np.minimum(P_LABELS, 2))
    assert result["error"] == 0.25
    assert result["interval"] == pytest.approx([0.1601, 0.3682], abs=1e-4)


def test_pictures(small_stack, deep_map, digits):
    figure = lz.plot(
        deep_map, digits[0], "map.png", y=[f"${n}^" for n in digits[1]], kind="layers", rows=300
    )
    assert [len(axes.collections[0].get_offsets()) for axes in figure.axes] == [300] * 3
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["$0^", "$1^"]
    assert len(lz.plot(small_stack, digits[0], y=digits[0].sum(axis=1)).axes) == 2
    sheet = lz.plot(small_stack, kind="filters").axes[0].images[0].get_array()
    assert (
        np.corrcoef(sheet[:8, :8, 0].ravel(), np.asarray(small_stack[0].kernel)[:, 0])[0, 1] > 0.999
    )
    with pytest.raises(lz.LayerzooError, match="dense bottom layer"):
        lz.plot(deep_map, kind="filters")


def test_a_name_in_the_zoo_serves_as_a_model(published, small_stack, digits):
    x, y = digits[0][:200], digits[1][:200]
    assert lz.evaluate("digits", x, y) == lz.evaluate(small_stack, x, y)
    assert len(lz.plot("digits@1", x).axes[0].collections[0].get_offsets()) == 200
    assert lz.finetune("digits", x, y, epochs=0).provenance.parent == "digits@1"
    with pytest.raises(lz.LayerzooError, match="is no model"):
        lz.evaluate(x, y)


def test_another_task_than_the_models_is_refused(patterns):
    with pytest.raises(lz.LayerzooError, match="fine-tuned to classify"):
        lz.evaluate(lz.finetune(patterns, P, P_LABELS, epochs=0), P, P_LABELS, task="regress")
