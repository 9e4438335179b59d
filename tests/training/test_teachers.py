"""Fine-tuning that learns from unlabelled rows."""

import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from sklearn import datasets, kernel_ridge, metrics, preprocessing
from sklearn.linear_model import LogisticRegression, Ridge

import layerzoo as lz
from layerzoo.training import committee, kernels, teaching
from layerzoo.training.pool import Pool
from layerzoo.training.tuner import Tuner
from tests.helpers import P_LABELS, P


def hide(y, keep):
    return np.where(np.isin(np.arange(len(y)), keep), y, np.nan)


def titles(model):
    return [run.title for run in model.provenance.runs]


@pytest.fixture(scope="module")
def moons():
    x, y = datasets.make_moons(600, noise=0.06, random_state=0)
    return lz.pretrain(["dae:units=64,epochs=2"] * 2, x), x, y


@pytest.mark.parametrize("shape", ["linear", "Gaussian", "Laplace"])
def test_left_out_predictions_are_those_of_a_fit_without_the_row(shape, rng, monkeypatch):
    monkeypatch.setattr(kernels, "_best_penalty", lambda *_: 0.3)
    x, y = rng.normal(size=(30, 4)), rng.normal(size=(30, 2))
    ridge = kernels.KernelRidge(shape, x[:25], y[:25], np.ones(25, bool))
    distances = metrics.pairwise_distances(x) / np.sqrt(2 * x[:25].var(axis=0).sum())
    kernel = {"Gaussian": np.exp(-2 * distances**2), "Laplace": np.exp(-distances)}.get(shape)

    def reference(fitted, asked):
        if kernel is None:
            return Ridge(0.3).fit(x[fitted], y[fitted]).predict(x[asked])
        centre = preprocessing.KernelCenterer().fit(own := kernel[np.ix_(fitted, fitted)])
        model, mean = kernel_ridge.KernelRidge(0.3, kernel="precomputed"), y[fitted].mean(axis=0)
        model.fit(centre.transform(own), y[fitted] - mean)
        return mean + model.predict(centre.transform(kernel[np.ix_(asked, fitted)]))

    expected = [reference(np.delete(np.arange(25), row), [row])[0] for row in range(25)]
    np.testing.assert_allclose(ridge.left_out, expected, atol=1e-5)
    new = np.arange(25, 30)
    np.testing.assert_allclose(ridge.predict(x[new]), reference(np.arange(25), new), atol=1e-5)


@pytest.mark.both_backends
def test_unlabelled_rows_carry_a_few_labels_along_their_clusters(moons):
    stack, x, y = moons
    model = lz.finetune(stack, x, hide(y, range(20)), epochs=8, validation=0)
    alone = lz.finetune(stack, x[:20], y[:20], validation=0)
    assert (model.classify(x) == y).mean() > 0.98 > (alone.classify(x) == y).mean()
    assert model.provenance.notes["teachers"].startswith("long walks")
    assert [stage.record.layer for stage in model.stages] == ["dae", "dae"]


@pytest.mark.slow
def test_consistency_is_kept_on_digits_and_beats_the_labels_alone(digits):
    x, y = digits
    stack = lz.pretrain("auto", x)
    model = lz.finetune(stack, x, hide(y, range(30)), validation=0)
    alone = lz.finetune(stack, x[:30], y[:30], validation=0)
    assert titles(model)[-2:] == ["learning from teachers", "consistency"]
    assert (model.classify(x) == y).mean() > (alone.classify(x) == y).mean() + 0.05


def test_consistency_is_not_tried_where_classes_cut_across_clusters(moons):
    stack, x, _ = moons
    y = np.sin(3 * x[:, 1]) + np.random.default_rng(0).normal(0, 0.5, len(x)) > 0
    model = lz.finetune(stack, x, hide(y, range(100)), epochs=1, validation=0)
    assert titles(model)[-1] == "learning from teachers"


@pytest.mark.parametrize(("validation", "slack"), [(0, teaching._SLACK), (0.5, 1)])
def test_the_labels_and_those_held_out_can_each_reject_consistency(
    moons, monkeypatch, validation, slack
):
    def harm(tuner, lesson, reach):
        tuner.scale_outputs(-1)
        return tuner.model.provenance.runs[0]

    monkeypatch.setattr(teaching, "_SLACK", slack)
    monkeypatch.setattr(Tuner, "make_consistent", harm)
    monkeypatch.setattr(committee, "_CLEAR_WIN", np.inf)
    stack, x, y = moons
    model = lz.finetune(stack, x, hide(y, range(40)), epochs=2, validation=validation)
    assert (model.classify(x) == y).mean() > 0.8


@pytest.mark.parametrize("teachers", [True, False])
def test_the_held_out_score_is_at_chance_on_random_labels(small_stack, digits, rng, teachers):
    x, y = digits[0][:300], rng.integers(4, size=300)
    model = lz.finetune(small_stack, x, y, teachers=teachers, epochs=4)
    ours, linear, rows = model.provenance.metrics.values()
    assert max(ours, linear) < 0.4
    assert rows == sum(np.bincount(y) // 5)
    assert model.predict(digits[0][300:]).max(axis=1).mean() < 0.4


def test_the_card_has_the_scores_on_the_validation_rows(small_stack, digits):
    x, y = digits
    held = x[1200:], y[1200:]
    model = lz.finetune(small_stack, x[:1200], hide(y[:1200], range(90)), epochs=2, validation=held)
    ours, linear, _ = model.provenance.metrics.values()
    assert ours == pytest.approx((model.classify(held[0]) == held[1]).mean())
    reference = LogisticRegression(alpha=0.1).fit(x[:90] / 16, y[:90]).score(held[0] / 16, held[1])
    assert linear == pytest.approx(reference, abs=0.02)
    card = (lz.zoo.path(lz.zoo.publish(model, "m")) / "README.md").read_text()
    assert f"`held-out accuracy`: {ours:.4g}" in card


def test_probabilities_are_near_the_true_ones_and_weights_shift_them(rng):
    x = rng.normal(size=(1000, 3))
    truth = 1 / (1 + np.exp(2 - 2 * x[:, 0]))
    y, stack = hide(rng.random(1000) < truth, range(400)), lz.pretrain("pca", x)
    plain, weighted = (
        lz.finetune(stack, x, y, epochs=1, validation=0, class_weight=weights).predict(x)
        for weights in (None, {"1": 3})
    )
    assert scipy.stats.entropy([1 - truth, truth], plain.T).mean() < 0.02
    odds = [p[:, 1] / p[:, 0] for p in (plain, weighted)]
    np.testing.assert_allclose(odds[1], 3 * odds[0], rtol=1e-3)


def test_balanced_weights_undo_the_shares_of_the_classes(patterns):
    y = (P_LABELS == 0).astype(int)
    plain, balanced = (
        lz.finetune(patterns, P, y, epochs=0, class_weight=w).predict(P) for w in (None, "balanced")
    )
    odds = [p[:, 1] / p[:, 0] for p in (plain, balanced)]
    np.testing.assert_allclose(odds[1], odds[0] * (y == 0).sum() / y.sum(), rtol=1e-3)


@pytest.mark.parametrize("counts", [(60, 40, 1), (1, 1, 1)])
def test_a_class_with_one_label_is_found_among_unlabelled_rows(counts):
    x, y = datasets.make_blobs([300, 200, 30], centers=8 * np.eye(3), random_state=0)
    keep = np.concatenate([np.flatnonzero(y == c)[:n] for c, n in enumerate(counts)])
    model = lz.finetune(lz.pretrain("pca", x), x, hide(y, keep), task="classify", epochs=2)
    assert metrics.recall_score(y, model.classify(x), average=None).min() > 0.8


@pytest.mark.slow
def test_unlabelled_rows_of_other_classes_do_no_harm(digits):
    x, y = digits
    stack, ours = lz.pretrain("auto", x[:1300]), np.flatnonzero(y < 5)
    known, test = ours[:50], ours[ours >= 1300]
    mixed = lz.finetune(stack, x[:1300], hide(y[:1300], known))
    alone = lz.finetune(stack, x[known], y[known])
    with_others, without = ((m.classify(x[test]) == y[test]).mean() for m in (mixed, alone))
    assert with_others >= without


def test_sparse_counts_are_regressed_on_with_several_targets(rng):
    topics = rng.dirichlet(np.ones(3), 300)
    x = scipy.sparse.csr_array(rng.poisson(60 * topics @ rng.dirichlet(np.full(1200, 0.02), 3)))
    y = np.where(np.arange(300)[:, None] < 60, 100 * topics[:, :2], np.nan)
    stack = lz.pretrain(["pca:units=8", "dae:units=32,epochs=2"], x, scaling="counts")
    model = lz.finetune(stack, x, y, epochs=3)
    assert metrics.r2_score(100 * topics[60:, :2], model.predict(x[60:])) > 0.8
    np.testing.assert_array_equal(np.asarray(model.body[0].kernel), np.asarray(stack[0].kernel))


@pytest.mark.parametrize("columns", [600, 1200])
def test_a_column_that_a_funnel_drops_is_still_learnt(rng, columns):
    x = rng.normal(size=(900, columns)) * np.where(np.arange(columns) < 8, 2, 0.1)
    x[:, -1] *= 10
    y = x[:, -1] > 0
    stack = lz.pretrain(["pca:units=4", "dae:units=8,epochs=1"], x[:400], scaling="none")
    options = {"teachers": True, "epochs": 3, "learning_rate": 0.05}
    model = lz.finetune(stack, x[:400], y[:400], validation=(x[400:], y[400:]), **options)
    assert model.head.shortcut == (columns == 1200)
    accuracy = (model.classify(x[400:]) == y[400:]).mean()
    assert accuracy > 0.8
    assert model.provenance.metrics["held-out accuracy"] == pytest.approx(accuracy)
    stored = lz.zoo.load(lz.zoo.publish(model, "m"))
    np.testing.assert_array_equal(stored.predict(x), model.predict(x))
    if model.head.shortcut and sys.platform == "linux":
        (served,) = lz.testing.run_saved_model(lz.zoo.path("m"), x)
        np.testing.assert_allclose(served["probabilities"], model.predict(x), atol=1e-4)


@pytest.mark.parametrize("columns", [3, 1200])
def test_no_blend_of_a_held_out_row_is_taught(rng, columns):
    x, held = rng.normal(size=(60, columns)).astype("float32"), np.arange(10)
    x[held, 0] = 5  # Enough to tell them by, and little enough to leave them other neighbours.
    x[10:, 0] = 0
    pool = Pool(x, 1200, lz.Profile(60, columns), lambda rows: rows.dense(slice(None)), 0)
    marked, taught = pool.input[:, 0] > 0, pool.apart_from(held)
    # A narrow blend also takes a few cells from any row at all.
    assert marked[taught].mean() <= (0.03 if columns == 3 else 0) < 0.1 < marked.mean()
    assert len(taught) > 600


def test_only_the_best_teachers_go_on_to_many_labels(small_stack, digits, monkeypatch):
    monkeypatch.setattr(committee, "_AUDITION_ROWS", 50)
    monkeypatch.setattr(teaching, "_ENOUGH_ROWS", 0)
    x, y = digits
    model = lz.finetune(small_stack, x[:400], y[:400], validation=0)
    assert model.provenance.notes["teachers"].count("%") <= 4
    assert (model.classify(x[400:]) == y[400:]).mean() > 0.8


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (P_LABELS, {"teachers": True, "patience": 3}, "runs all its epochs"),
        (P_LABELS, {"teachers": True, "epochs": 0}, "runs all its epochs"),
        (P, {"teachers": True}, "Leave teachers out"),
        (P_LABELS, {"class_weight": {7: 2}}, "no class 7"),
        (P_LABELS, {"class_weight": {1: 0}}, "cannot be 0"),
        (P_LABELS, {"class_weight": [1, 2]}, "Give 'balanced'"),
        (P_LABELS, {"class_weight": "balanced", "task": "regress"}, "no classes to weigh"),
        (hide(P_LABELS, [0]), {}, "only one class"),
    ],
)
def test_what_cannot_act_is_refused(patterns, y, options, message):
    with pytest.raises(lz.LayerzooError, match=message):
        lz.finetune(patterns, P, y, **options)
