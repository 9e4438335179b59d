import numpy as np
import pytest
from keras import ops
from sklearn import datasets
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import layerzoo as lz
from layerzoo.training.descent import Stopping
from layerzoo.training.noise import worsen
from tests.helpers import P_LABELS, P, dense, probe

both_backends = pytest.mark.both_backends


@both_backends
def test_a_classifier_uses_the_users_labels_and_leaves_the_stack_alone(small_stack, digits):
    x, names = digits[0], np.array(list("jihgfedcba"), object)[digits[1]]
    before, known = small_stack.transform(x), np.where(np.arange(len(x)) % 4, None, names)
    model = lz.finetune(small_stack, x, known, epochs=20, validation=0)
    assert model.classes.tolist() == list("abcdefghij")
    assert (model.classify(x) == names).mean() > 0.92
    np.testing.assert_allclose(model.predict(x).sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(small_stack.transform(x), before)
    assert np.abs(model.transform(x) - before).max() > 0.01
    with pytest.raises(lz.LayerzooError, match="fine-tuning moved"):
        model.inverse_transform(before)


@pytest.mark.parametrize("layer", ["rfn", "rbm:epochs=2", "dae:epochs=2", "drm", "pca"])
def test_fine_tuning_starts_from_the_pretrained_codes(layer):
    stack = lz.pretrain(layer, P)
    model = lz.finetune(stack, P, P_LABELS, epochs=0)
    np.testing.assert_array_equal(dense(model.transform(P)), dense(stack.transform(P)))
    assert model.classify(P).tolist() == P_LABELS.tolist()


def test_gaps_in_the_numbering_and_a_class_with_one_example(patterns):
    x, y = P[:49], np.array([-1, 10, 30, 700])[P_LABELS[:49]]
    assert lz.finetune(patterns, x, y).classify(x).tolist() == y.tolist()


@both_backends
@pytest.mark.parametrize("two", [False, True])
def test_regression_predicts_in_the_targets_units(rng, two):
    x = rng.random((300, 3))
    y = np.column_stack([5000 + 1000 * x[:, 0], x[:, 1] / 1000]) if two else 5000 + 1000 * x[:, 0]
    predicted = lz.finetune(
        lz.pretrain("rbm" if two else "rfn", x[:200]), x[:200], y[:200]
    ).predict(x[200:])
    assert predicted.shape == y[200:].shape
    assert r2_score(y[200:], predicted, multioutput="raw_values").min() > 0.9


@pytest.mark.parametrize("layer", ["rfn", "dae"])
@pytest.mark.slow
def test_on_small_tables_it_is_about_as_good_as_a_linear_model(layer):
    train, test, y_train, y_test = train_test_split(
        *datasets.load_breast_cancer(return_X_y=True), random_state=0
    )
    accuracy = (
        lz.finetune(lz.pretrain(layer, train), train, y_train).classify(test) == y_test
    ).mean()
    assert accuracy > probe(train, y_train, test, y_test, standardise=True) - 0.03
    train, test, y_train, y_test = train_test_split(
        *datasets.load_diabetes(return_X_y=True), random_state=0
    )
    score = r2_score(y_test, lz.finetune(lz.pretrain(layer, train), train, y_train).predict(test))
    assert score > RidgeCV().fit(train, y_train).score(test, y_test) - 0.05


@both_backends
def test_unrolling_into_an_autoencoder_lowers_the_error(small_stack, digits):
    x = digits[0]
    model = lz.finetune(
        small_stack, x[:1500], task="reconstruct", epochs=15, validation=(x[1500:], None)
    )
    before, after = (
        np.square(rebuilt - x).mean()
        for rebuilt in (small_stack.inverse_transform(small_stack.transform(x)), model.predict(x))
    )
    assert after < 0.7 * before
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(x)), model.predict(x), atol=1e-4
    )
    assert lz.evaluate(model, x)["error"] == pytest.approx(64 * after, rel=1e-4)


def test_freezing_plain_sgd_and_the_random_control(small_stack, digits):
    options = {"epochs": 3, "validation": 0, "optimizer": "sgd"}
    kept, fresh = (
        lz.finetune(small_stack, *digits, **options, **extra).body
        for extra in ({"freeze": 1}, {"random_start": True})
    )
    np.testing.assert_array_equal(np.asarray(kept[0].kernel), np.asarray(small_stack[0].kernel))
    likeness = [
        np.corrcoef(np.ravel(body[1].kernel), np.ravel(small_stack[1].kernel))[0, 1]
        for body in (kept, fresh)
    ]
    assert 0.8 < likeness[0] < 1
    assert abs(likeness[1]) < 0.3


def test_weight_decay_shrinks_matrices_by_its_product_with_the_rate(patterns):
    options = {"epochs": 1, "batch_size": 64, "optimizer": "sgd", "learning_rate": 0.1}
    plain, decayed = (
        lz.finetune(patterns, P, P_LABELS, validation=0, weight_decay=decay, **options).body[0]
        for decay in (0, 0.5)
    )
    np.testing.assert_allclose(
        plain.kernel - decayed.kernel, 0.05 * np.asarray(patterns[0].kernel), atol=1e-5
    )
    np.testing.assert_array_equal(np.asarray(plain.bias), np.asarray(decayed.bias))


@both_backends
def test_adversarial_noise_moves_rows_up_the_gradient(rng):
    x, slopes = rng.normal(size=(2, 6, 4)).astype("float32")
    slopes[0] *= 1e-25
    moved = worsen(ops.convert_to_tensor(x), lambda rows: ops.sum(rows * slopes), 0.3)
    directions = slopes / np.linalg.norm(slopes.astype("float64"), axis=1, keepdims=True)
    spread = np.sqrt(np.square(x - x.mean(axis=0)).sum(axis=1).mean())
    np.testing.assert_allclose(moved, x + 0.3 * spread * directions, atol=1e-4)


@both_backends
def test_adversarial_training_makes_a_classifier_harder_to_disturb(small_stack, digits, rng):
    x, y = digits[0][:600], digits[1][:600]
    disturbed = x + rng.normal(0, 4, x.shape)
    options = {"epochs": 15, "learning_rate": 0.01, "validation": 0, "masking": 0, "dropout": 0}
    plain, hardened = (
        lz.finetune(small_stack, x, y, adversarial=share, **options).classify(disturbed) == y
        for share in (0, 0.2)
    )
    assert hardened.mean() > plain.mean() + 0.02


def test_on_few_rows_a_later_epoch_is_kept_unless_it_is_clearly_worse(rng):
    best, luck = rng.random(100), np.resize([0.2, -0.2], 100)
    epochs = [best + 0.5, best, best + luck + 0.01, best + luck + 0.03]
    for margin, expected in ((0, [True, True, False, False]), (1, [True, True, True, False])):
        stopping = Stopping(iter(epochs).__next__, margin)
        assert [stopping.prefers_now() for _ in epochs] == expected


def test_early_stopping_keeps_the_best_epoch(small_stack, digits, rng):
    x, noise = digits[0][:400], rng.normal(size=400)
    model = lz.finetune(
        small_stack,
        x[:200],
        noise[:200],
        validation=(x[200:], noise[200:]),
        epochs=200,
        patience=5,
        learning_rate=0.01,
    )
    scores = model.provenance.runs[-1].curves["validation"]
    assert len(scores) < 100
    assert (
        np.mean(np.square(model.predict(x[200:]) - noise[200:])) / noise[:200].var()
        <= min(scores) + 1e-4
    )


@both_backends
def test_layers_without_a_gradient_stay_frozen_under_a_trained_head(deep_map, digits):
    model = lz.finetune(deep_map, digits[0][:300], digits[1][:300], epochs=5)
    np.testing.assert_array_equal(model.transform(digits[0]), deep_map.transform(digits[0]))
    assert (model.classify(digits[0]) == digits[1]).mean() > 0.88


def test_a_head_on_sparse_codes_keeps_its_exact_solution(deep_map, digits):
    default, solved = (
        lz.finetune(deep_map, digits[0][:300], digits[1][:300], epochs=n) for n in (None, 0)
    )
    np.testing.assert_array_equal(np.asarray(default.kernel), np.asarray(solved.kernel))
    assert (default.classify(digits[0]) == digits[1]).mean() > 0.88


def test_a_dense_layer_above_a_frozen_one_is_tuned():
    stack = lz.pretrain(["drm:experts=4", "dae:units=8,epochs=2"], P)
    model = lz.finetune(stack, P, P_LABELS, epochs=3, validation=0)
    assert np.abs(model.transform(P) - stack.transform(P)).max() > 0


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (P_LABELS[:10], {}, "10 labels for the 64 rows"),
        (np.ones(64), {}, "only one class"),
        (None, {}, "has no labels"),
        (np.full(64, np.nan), {}, "No row"),
        (np.eye(4)[P_LABELS], {}, "classes or amounts"),
        (P_LABELS.astype(str), {"task": "regress"}, "needs numbers"),
        (P_LABELS, {"task": "cluster"}, "Choose from: classify"),
        (P_LABELS, {"freeze": 2}, "Freeze fewer"),
        (P_LABELS, {"freeze": 1, "random_start": True}, "every layer to train"),
        (P_LABELS, {"dropout": 1}, "dropout cannot be 1"),
        (P_LABELS, {"validation": (P, P_LABELS + 1)}, "4 are in no training row"),
    ],
)
def test_bad_input_is_refused(patterns, y, options, message):
    with pytest.raises(lz.LayerzooError, match=message):
        lz.finetune(patterns, P, y, **options)


@pytest.mark.parametrize("epochs", [None, 1])
def test_adversarial_noise_is_refused_on_sparse_codes(deep_map, epochs):
    with pytest.raises(lz.LayerzooError, match="Leave adversarial out"):
        lz.finetune(deep_map, "digits", epochs=epochs, adversarial=0.1)


def test_a_stack_that_cannot_decode_cannot_reconstruct(deep_map):
    with pytest.raises(lz.LayerzooError, match=r"Layer 1 \(drm\) cannot decode"):
        lz.finetune(deep_map, "digits", task="reconstruct")


def likeness_to_weights(stack, rows):
    """Each row's highest cosine with any stored vector of its width."""
    matrices = [m for a in stack.arrays().values() if a.ndim == 2 for m in (a, a.T)]
    vectors = np.vstack([m for m in matrices if m.shape[1] == rows.shape[1]])
    return np.abs(cosine_similarity(stack.input_of(0, rows), vectors)).max(axis=1)


@both_backends
def test_a_distilled_stack_keeps_the_map_and_none_of_the_rows(deep_map, digits):
    x, y = digits
    student = lz.distill(deep_map, x[:1400], units=[128, 128], epochs=100)
    maps = [stack.transform(x) for stack in (deep_map, student)]
    teacher_score, student_score = (
        KNeighborsClassifier().fit(m[:1400], y[:1400]).score(m[1400:], y[1400:]) for m in maps
    )
    assert r2_score(*maps) > 0.8
    assert student_score > teacher_score - 0.04

    # The search finds training rows in the teacher's weights, and favours none in the student's.
    assert np.median(likeness_to_weights(deep_map, x)) > 0.9999
    seen, unseen = (likeness_to_weights(student, rows) for rows in (x[:1400], x[1400:]))
    assert seen.max() < 0.9
    assert seen.mean() == pytest.approx(unseen.mean(), abs=0.02)
    lz.zoo.push(lz.zoo.publish(student, "student"), "team")
