import pickle

import keras
import numpy as np
import pytest

import layerzoo as lz
from layerzoo.data import Rows
from layerzoo.data.summary import summarise
from layerzoo.training.data_kind import detect_kind
from tests.helpers import P


@pytest.mark.both_backends
def test_depths_shapes_and_single_rows(small_stack, digits):
    x = digits[0]
    codes = small_stack.transform(x)
    assert (small_stack.transform(x, depth=1).shape, codes.shape) == ((1797, 48), (1797, 24))
    np.testing.assert_array_equal(small_stack.transform(x.reshape(-1, 4, 4, 4)), codes)
    np.testing.assert_allclose(small_stack.transform(x[5]), codes[5:6], atol=1e-5)
    np.testing.assert_allclose(small_stack.transform(np.tile(x, (3, 1)))[-1797:], codes, atol=1e-5)


@pytest.mark.both_backends
def test_each_layer_trains_on_the_codes_below(small_stack, digits):
    upper = lz.pretrain(
        lz.layer("dae", **small_stack[1].get_config()),
        small_stack.transform(digits[0], depth=1),
        scaling="none",
    )
    np.testing.assert_array_equal(np.asarray(upper[0].kernel), np.asarray(small_stack[1].kernel))


@pytest.mark.both_backends
def test_a_stack_is_a_keras_model(small_stack, digits):
    x, y = digits
    stack, codes = pickle.loads(pickle.dumps(small_stack)), small_stack.transform(x)
    stack.save("stack.keras")
    np.testing.assert_allclose(
        keras.saving.load_model("stack.keras").transform(x), codes, atol=1e-5
    )
    model = keras.Sequential([keras.Input((64,)), stack, keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    losses = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    assert np.abs(stack.transform(x) - codes).max() > 0.01


@pytest.mark.parametrize(
    ("trained", "given", "repair"), [(1, 1 / 16, "Multiply it by 16"), (1 / 16, 1, "Divide it")]
)
def test_the_wrong_scale_is_refused(digits, trained, given, repair):
    stack = lz.pretrain("pca", digits[0] * trained)
    assert np.isfinite(stack.transform(np.zeros((1, 64)))).all()
    with pytest.raises(lz.LayerzooError, match=repair):
        stack.transform(digits[0] * given)


def test_kinds_of_data_are_told_apart(digits, rng):
    words = rng.poisson(5 / np.arange(1, 201), (500, 200))
    mixed = np.hstack([rng.integers(0, 101, (500, 6)), rng.random((500, 3)) / 100])
    kinds = [
        detect_kind(summarise(Rows(x), ""))
        for x in (digits[0], P + 10, words, rng.normal(size=(500, 9)), mixed)
    ]
    assert kinds == ["intensities", "intensities", "counts", "measurements", "measurements"]


@pytest.mark.both_backends
def test_scaling_tames_units_and_tails_and_can_be_undone(rng):
    x = np.column_stack(
        [
            rng.normal(1e4, 10, 900),
            rng.lognormal(0, 2.5, 900),
            rng.normal(0, 1e-6, 900),
            np.full(900, 7),
        ]
    )
    stack = lz.pretrain("pca:units=4", x)
    scaled = stack.input_of(0, x)
    np.testing.assert_allclose(scaled.std(axis=0), [1, 1, 1, 0], atol=0.01)
    assert np.abs(scaled).max() < 8
    np.testing.assert_allclose(
        stack.inverse_transform(stack.transform(x)) / x.max(axis=0), x / x.max(axis=0), atol=1e-3
    )


@pytest.mark.parametrize("scaling", ["auto", "none"])
def test_a_layer_gets_the_range_that_it_needs(rng, scaling):
    x = rng.normal(3, 20, (100, 4))
    unit = lz.pretrain("rbm:visible=bernoulli,epochs=1", x, scaling=scaling).input_of(0, x)
    np.testing.assert_allclose([unit.min(axis=0), unit.max(axis=0)], [[0] * 4, [1] * 4], atol=1e-6)


def with_cell(cell):
    x = P.astype("float64")
    x[3, 2] = cell
    return x


@pytest.mark.parametrize(
    ("layers", "data", "message"),
    [
        ("rfn", with_cell(np.nan), "NaN in row 3, column 2"),
        ("rfn", with_cell(-np.inf), "infinity"),
        ("rfn", with_cell(1e300), "beyond float32"),
        ("rfn", P[:0], "no rows"),
        ("rfn", [[1, 2], [3]], "rectangular"),
        ("rfn", np.zeros((1, 4_000_001), "uint8"), "limit is 4,000,000"),
        ("rnf", P, "Did you mean 'rfn'"),
        ("rfn:unit=3", P, "Did you mean 'units'"),
        ("rfn:units=0", P, "units cannot be 0"),
        ("rfn:units=1000001", P, "<= 1000000"),
        ("rfn:units=900000", P, "GB of memory.*Lower its units"),
        ("rfn:update=fast", P, "Choose from: newton, gradient"),
        ("rfn:units", P, "name:key=value"),
        ([], P, "no layers"),
        ([keras.layers.Dense], P, "not a layer"),
    ],
)
def test_bad_input_names_its_cause(layers, data, message):
    with pytest.raises(lz.LayerzooError, match=message) as caught:
        lz.pretrain(layers, data)
    assert "\n" not in str(caught.value)


def test_bad_rows_are_refused_by_a_trained_stack(small_stack):
    for call, message in [
        (lambda: small_stack.transform(P), "64 columns, and the data has 8"),
        (lambda: small_stack.transform(np.full((2, 64), np.nan)), "NaN in row 0"),
        (lambda: small_stack.transform("digits", depth=3), "from 1 to 2"),
        (lambda: small_stack.inverse_transform(P), "24 columns"),
    ]:
        with pytest.raises(lz.LayerzooError, match=message):
            call()
