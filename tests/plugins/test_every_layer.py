"""What must hold for every layer. The registry fills the table, so a new layer joins by itself."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from sklearn.model_selection import train_test_split

import layerzoo as lz
from layerzoo.layers.registry import plugins
from tests.helpers import FAMILIES, P_LABELS, P, dense, probe, python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CLASSES = {e.name: e.make for e in plugins().entries if e.package == "layerzoo" and not e.is_recipe}
# These two work only together, and on images. `test_conv.py` has them.
del CLASSES["patches"], CLASSES["pool"]
STEPPING = [name for name, layer in CLASSES.items() if "learning_rate" in layer.options()]
BATCHING = [name for name, layer in CLASSES.items() if "batch_size" in layer.options()]
every_layer = pytest.mark.parametrize("name", CLASSES)


def small(name, epochs=150, **options):
    """A quick layer. `epochs` is for those that have any. Other options must be the layer's own."""
    quick = {"drm": {"experts": 8}, "pca": {"units": 2}, "sne": {}}.get(name, {"units": 8})
    return lz.layer(name, **quick | ({"epochs": epochs} if name in STEPPING else {}) | options)


def same_weights(one, other):
    return all(
        np.array_equal(a, b)
        for a, b in zip(one.arrays().values(), other.arrays().values(), strict=True)
    )


@every_layer
@pytest.mark.slow
def test_the_contract(name):
    lz.testing.check_layer(small(name, epochs=5))


@every_layer
@pytest.mark.both_backends
def test_a_code_does_not_depend_on_the_batch(name):
    stack = lz.pretrain(small(name), P)
    alone = dense(stack.transform(P[:1]))
    for batch, position in ((P, 0), (P[::-1], -1), (np.vstack([P[0], np.full(8, 100)]), 0)):
        np.testing.assert_allclose(dense(stack.transform(batch))[[position]], alone, atol=1e-5)


@pytest.mark.slow
@every_layer
def test_range_and_container_change_nothing(name):
    expected = dense(lz.pretrain(small(name), P).transform(P))
    assert probe(expected, P_LABELS) == 1
    containers = (scipy.sparse.csr_matrix, scipy.sparse.csr_array, scipy.sparse.coo_array)
    for x in [(P * 255).astype("uint8"), P * 255.0, P - 0.5, *(kind(P) for kind in containers)]:
        np.testing.assert_allclose(
            dense(lz.pretrain(small(name), x).transform(x)), expected, atol=1e-5
        )


@every_layer
@pytest.mark.both_backends
def test_real_valued_columns_in_any_units_separate_two_blobs(name, rng):
    y = np.arange(200) % 2
    x = (rng.normal(size=(200, 5)) + 6 * y[:, None] - 3) * [1, 10_000, 1, 1, 0]
    assert probe(lz.pretrain(small(name, epochs=50), x).transform(x), y) > 0.98


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"units": units}) for name in STEPPING for units in (2, 512) if name != "sne"),
        *((name, {"units": 512, "learning_rate": 10}) for name in STEPPING if name != "sne"),
        ("sne", {"units": 10, "learning_rate": 1000}),
        *(("drm", {"experts": experts}) for experts in (2, 512)),
        *(("pca", {"units": units}) for units in (2, 8)),
    ],
    ids=str,
)
def test_a_wide_layer_or_wild_rate_gives_finite_weights_or_a_clear_error(name, options):
    layer = small(name, epochs=30, **options)
    try:
        stack = lz.pretrain(layer, 2 * P - 1, scaling="none")
    except lz.LayerzooError as error:
        assert "learning_rate" in options
        assert f"layer 1 ({name}) at epoch" in str(error)
    else:
        assert all(np.isfinite(array).all() for array in stack.arrays().values())


def test_unbounded_codes_train_the_layers_above_without_saturation():
    codes = lz.pretrain(["rfn", "dae", "rbm"], 10 * P).transform(10 * P)
    assert (np.ptp(codes, axis=0) > 0.01).mean() > 0.5
    assert probe(codes, P_LABELS) == 1


@every_layer
@pytest.mark.parametrize(("rows", "batch_size"), [(13, 10), (11, 10), (3, 100)])
def test_the_last_row_of_a_short_batch_counts(name, rows, batch_size, rng):
    x = np.vstack([np.eye(8)[0], 1 - np.eye(8)[0], rng.random((rows - 2, 8))])
    changed = np.vstack([x[:-1], 1 - x[-1]])
    layer = small(name, epochs=1, **{"batch_size": batch_size} if name in BATCHING else {})
    assert not same_weights(*(lz.pretrain(layer, data, scaling="none") for data in (x, changed)))


@every_layer
def test_one_unit_at_each_level(name):
    one = small(name, epochs=3, **{"experts": 1, "k_max": 1} if name == "drm" else {"units": 1})
    stack = lz.pretrain([one, one, one], P)
    assert [stack.transform(P, depth).shape for depth in (1, 2, 3)] == [(64, 1)] * 3


@every_layer
def test_a_layer_object_can_be_fitted_again(name):
    layer = small(name, epochs=5)
    first = lz.pretrain(layer, P)
    codes = dense(first.transform(P))
    assert same_weights(lz.pretrain(layer, P[:, :5]), lz.pretrain(small(name, epochs=5), P[:, :5]))
    np.testing.assert_array_equal(dense(first.transform(P)), codes)


@every_layer
@pytest.mark.both_backends
def test_decoding_is_in_the_inputs_units_or_names_the_layer(name):
    stack = lz.pretrain(small(name, epochs=None), P + 10)
    if hasattr(CLASSES[name], "decode"):
        assert np.abs(stack.inverse_transform(stack.transform(P + 10)) - (P + 10)).mean() < 0.3
    else:
        with pytest.raises(lz.LayerzooError, match=rf"Layer 1 \({name}\) cannot decode"):
            stack.inverse_transform(stack.transform(P + 10))


@pytest.mark.slow
def test_seeds_repeat_in_a_new_process_and_differ_between_layers():
    specs = [
        "rbm:units=8,epochs=3",
        "dae:units=8,epochs=3",
        "rfn:units=8,dropout=0.2",
        "drm:experts=3",
        "pca:units=2",
    ]
    np.save("p.npy", P)
    python(
        "-c",
        f"import numpy, layerzoo as lz; numpy.savez('w', **lz.pretrain({specs}, 'p.npy', "
        "seed=7).arrays())",
    )
    seven, eight = (lz.pretrain(specs, P, seed=seed).arrays() for seed in (7, 8))
    assert all(np.array_equal(stored, seven[key]) for key, stored in np.load("w.npz").items())
    assert not np.array_equal(seven["1.encoder.kernel"], eight["1.encoder.kernel"])
    twins = lz.pretrain(["dae:units=8,epochs=1,learning_rate=1e-9"] * 2, P)
    assert np.abs(np.asarray(twins[0].kernel) - np.asarray(twins[1].kernel)).mean() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("pair", list(itertools.product(FAMILIES, repeat=2)), ids="-".join)
def test_any_layer_can_follow_any_other(pair, digits):
    train, test, train_labels, test_labels = train_test_split(
        *digits, train_size=500, test_size=400, random_state=0
    )
    stack = lz.pretrain(pair, train)
    assert probe(stack.transform(train), train_labels, stack.transform(test), test_labels) >= 0.85
