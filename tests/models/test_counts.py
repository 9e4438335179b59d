"""Counts: their scaling, and the layers that keep them sparse."""

import sys

import numpy as np
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer

import layerzoo as lz
from layerzoo.data import Rows
from layerzoo.training import intake
from tests.helpers import dense, probe, topics

X, Y = topics()
LAYERS = [
    "rfn:units=8",
    "pca:units=4",
    "dae:units=8,epochs=60",
    "rbm:units=8,epochs=40",
    "drm:experts=8",
]


@pytest.fixture(scope="module")
def factors():
    return lz.pretrain("rfn:units=12", X)


@pytest.mark.both_backends
def test_the_scaling_is_tf_idf_of_log_counts_at_the_median_depth(factors):
    depths = X.sum(axis=1)
    logs = np.log1p(X.toarray() * (np.median(depths) / depths)[:, None])
    expected = TfidfTransformer().fit_transform(logs).toarray() * float(
        factors.stages[0].scaling.length
    )
    for rows in (X, X.toarray(), X * 7):
        np.testing.assert_allclose(dense(factors.input_of(0, rows)), expected, atol=1e-5)
    assert np.isfinite(factors.transform(0 * X[:2])).all()


def test_a_layer_gets_counts_in_the_range_that_it_needs():
    unit, standard = (
        dense(lz.pretrain(f"rbm:units=2,epochs=1,visible={units}", X).input_of(0, X))
        for units in ("bernoulli", "gaussian")
    )
    assert (unit.min(), unit.max()) == (0, 1)
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=1e-4)
    assert np.median(standard[:, :80].std(axis=0)) == pytest.approx(1, abs=1e-3)
    assert standard.max() <= 8


def test_the_inverse_gives_a_rows_proportions():
    stack = lz.pretrain("pca:units=100", x := X[:100], scaling="counts")
    rebuilt = stack.inverse_transform(stack.transform(x))
    assert (
        np.median([np.corrcoef(pair)[0, 1] for pair in zip(rebuilt, x.toarray(), strict=True)])
        > 0.99
    )


@pytest.mark.both_backends
@pytest.mark.parametrize("layer", LAYERS)
def test_sparse_and_dense_input_give_the_same_model(layer):
    sparse, full = (lz.pretrain(layer, rows) for rows in (X, X.toarray()))
    codes = dense(sparse.transform(X))
    np.testing.assert_allclose(dense(full.transform(X.toarray())), codes, atol=1e-3)
    assert probe(codes, Y, standardise=True) > 0.9


@pytest.mark.parametrize(
    "layer",
    [
        "rfn:units=8,batch_size=100,centre=median",
        "fa:units=4,epochs=20",
        "pca:units=3,exact=true",
        "dae:units=8,epochs=3,noise=gaussian",
        "rbm:units=8,epochs=2",
        "drm:experts=8,k_max=40,alpha=0.1,similarity=euclidean,features=0.5",
    ],
)
def test_the_sparse_arithmetic_trains_the_model_that_dense_arithmetic_would(layer, monkeypatch):
    sparse = lz.pretrain(layer, X)
    monkeypatch.setattr(intake, "_FULLEST_SPARSE", 0)
    full = lz.pretrain(layer, X)
    assert (sparse.stages[0].takes_ragged_rows, full.stages[0].takes_ragged_rows) == (True, False)
    np.testing.assert_allclose(dense(sparse.transform(X)), dense(full.transform(X)), atol=2e-3)


@pytest.mark.parametrize("layer", ["rfn:units=8", "pca:units=4"])
def test_rows_are_never_made_dense(layer, monkeypatch):
    x, _ = topics(2000)
    monkeypatch.setattr(lz.SparseBatch, "dense", lambda *_: pytest.fail("a batch was made dense"))
    monkeypatch.setattr(Rows, "read", lambda *_: pytest.fail("rows were read as dense"))
    assert lz.pretrain(layer, x).transform(x).shape[0] == 2000


@pytest.mark.both_backends
def test_pca_by_products_finds_the_singular_vectors():
    stack = lz.pretrain("pca:units=3", (x := topics(2000)[0]))
    rows = dense(stack.input_of(0, x)).astype("float64")
    u, s, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(np.abs(stack.transform(x)), np.abs(u[:, :3] * s[:3]), atol=1e-3)
    np.testing.assert_allclose(stack[0].variance, s[:3] ** 2 / 1999, rtol=1e-3)


def test_codes_are_as_sparse_as_asked(factors):
    assert (factors.transform(X) == 0).mean() == pytest.approx(0.77, abs=0.01)
    for share in (0.4, 0.9):
        codes = lz.pretrain(f"rfn:units=12,sparsity={share}", X).transform(X)
        assert (codes == 0).mean() == pytest.approx(share, abs=0.01)
    with pytest.raises(lz.LayerzooError, match="Leave sparsity out"):
        lz.layer("fa", sparsity=0.5)


def test_no_unit_measures_depth(rng):
    """Deep rows reach the rare columns, which makes depth the strongest factor."""
    labels, depths = np.arange(600) % 3, np.exp(rng.uniform(0, 3, 600))
    rates = 3 / np.arange(1, 1001) * np.where(np.arange(1000) % 6 == labels[:, None], 4, 1)
    x = scipy.sparse.csr_array(rng.poisson(rates * depths[:, None]))
    linear, codes = (lz.pretrain(f"{name}:units=12", x).transform(x) for name in ("pca", "rfn"))
    with_depth = [np.abs(np.corrcoef(h.T, depths)[-1, :-1]).max() for h in (linear, codes)]
    assert with_depth[1] < 0.5 < with_depth[0]
    assert probe(codes, labels) > 0.95


def test_a_varying_baseline_does_not_hide_the_peaks(rng):
    heights, axis = rng.normal(size=(600, 3)), np.linspace(0, 1, 80)
    peaks = np.exp(-np.square((axis - np.array([[0.25], [0.5], [0.75]])) / 0.05))
    x = rng.random((600, 1)) + 0.02 * heights @ peaks + 0.001 * rng.normal(size=(600, 80))
    codes, y = lz.pretrain("rfn:units=32", x).transform(x), heights[:, 0] > 0
    assert probe(codes[:400], y[:400], codes[400:], y[400:]) > 0.9


@pytest.mark.both_backends
def test_counts_can_be_fine_tuned_distilled_and_evaluated(factors):
    model = lz.finetune(factors, X[:200], Y[:200], epochs=2, adversarial=0.1)
    assert lz.evaluate(model, X[200:], Y[200:])["error"] < 0.1
    rebuilt = lz.finetune(factors, X, task="reconstruct", epochs=1, validation=0.2).predict(X)
    assert (rebuilt[:, :80].reshape(-1, 4, 20).sum(axis=2).argmax(axis=1) == Y).mean() > 0.9
    assert probe(lz.distill(factors, X, units=[16], epochs=30).transform(X), Y) > 0.9
    assert lz.evaluate(factors, X, Y)["depths"][1]["linear_probe"] > 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="the runner loads Linux libraries")
@pytest.mark.parametrize("layers", [["rfn:units=8"], ["drm:experts=8", "pca:units=3"]])
def test_the_scaling_travels_in_the_export(layers):
    folder = lz.zoo.path(lz.zoo.publish(stack := lz.pretrain(layers, X), "m"))
    (reply,) = lz.testing.run_saved_model(folder, X[:50].toarray())
    np.testing.assert_allclose(reply["features"], stack.transform(X[:50]), atol=1e-4)
    np.testing.assert_array_equal(lz.zoo.load("m").transform(X), stack.transform(X))
    with pytest.raises(RuntimeError, match="no count can be negative"):
        lz.testing.run_saved_model(folder, -X[:1].toarray())


def test_negative_counts_are_refused(factors):
    faulty = X.tolil()
    faulty[3, 7] = -2
    for scaling in ("auto", "counts"):
        with pytest.raises(lz.LayerzooError, match="negative count -2 in column 7"):
            lz.pretrain("rfn", faulty, scaling=scaling)
    for job in (factors.transform, lambda x: lz.finetune(factors, x, Y)):
        for rows in (faulty, faulty.toarray()):
            with pytest.raises(lz.LayerzooError, match="takes raw counts"):
                job(rows)
