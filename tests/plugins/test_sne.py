import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from keras import ops
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier

import layerzoo as lz
from layerzoo_sne import forces, graph
from layerzoo_sne.landmarks import Landmarks
from tests.helpers import blobs, purity

both_backends = pytest.mark.both_backends


def drawn(recipe, x, **options):
    return lz.pretrain_transform(recipe, x, **options)[1]


@pytest.fixture(scope="module")
def digits_map(digits):
    return lz.pretrain_transform("map", digits[0][:1300])


@both_backends
@pytest.mark.parametrize(("similarity", "metric"), [("euclidean", "sqeuclidean"), ("cosine",) * 2])
def test_the_search_finds_the_nearest_rows(similarity, metric, rng):
    rows, new = (rng.normal(2, size=(count, 12)).astype("float32") for count in (1001, 50))
    landmarks = Landmarks(1001, 8, 12, similarity)
    landmarks.store(rows, whiten=0)
    nearest = np.asarray(landmarks.call(ops.convert_to_tensor(new))[1])
    true = cdist(new, rows, metric)
    np.testing.assert_allclose(
        np.take_along_axis(true, nearest, 1), np.sort(true)[:, :8], rtol=0.01
    )


@both_backends
def test_the_forces_are_the_gradients_of_their_energies(rng):
    points, outline, ties = rng.normal(size=(9, 2)), rng.normal(size=(9, 3)), rng.random((9, 9))
    ties, apart = ties + ties.T, 1 - np.eye(9)
    weights = 0.25 + 0.75 * squareform(pdist(outline, "sqeuclidean"))

    def closeness(y):
        return 1 / (1 + squareform(pdist(y, "sqeuclidean")))

    def gradient(energy):
        nudges = 1e-6 * np.eye(18).reshape(18, 9, 2)
        slopes = [(energy(closeness(points + n)) - energy(closeness(points - n))) for n in nudges]
        return np.reshape(slopes, (9, 2)).T / 2e-6 / 4

    y, shape, strengths = (ops.convert_to_tensor(a.T, "float32") for a in (points, outline, ties))
    everyone = ops.arange(9, dtype="int32")
    pull = forces.attraction(y, ops.tile(everyone[:, None], (1, 9)), strengths)
    np.testing.assert_allclose(pull, gradient(lambda q: (ties * (q - np.log(q))).sum()), atol=1e-4)
    push = gradient(lambda q: -(weights * q).sum()) / ((closeness(points) * apart).sum() / 9)
    np.testing.assert_allclose(forces.repulsion(y, everyone, shape, 0.75), push, atol=1e-4)


def test_ties_are_symmetric_and_a_mutual_one_is_stronger():
    partners, strengths = graph.ties(np.ones((3, 1)), np.array([[1], [0], [1]]), kept=2)
    matrix = np.zeros((3, 3))
    np.add.at(matrix, (np.tile(np.arange(3), (2, 1)), partners), strengths)
    np.testing.assert_allclose(matrix, matrix.T)
    assert matrix[0, 1] > 2 * matrix[1, 2] > matrix[0, 2] == 0
    assert matrix.sum() == pytest.approx(3)


@both_backends
def test_new_digits_land_among_their_kind_and_alike_in_any_batch(digits_map, digits):
    (stack, training_points), (x, y) = digits_map, digits
    points = stack.transform(x)
    np.testing.assert_allclose(training_points, points[:1300], atol=1e-4)
    assert KNeighborsClassifier().fit(points[:1300], y[:1300]).score(points[1300:], y[1300:]) > 0.93
    alone = np.vstack([stack.transform(row[None]) for row in x[1300:1400]])
    np.testing.assert_allclose(alone, points[1300:1400], atol=1e-4)


@pytest.mark.parametrize("recipe", ["map", pytest.param("ddrm", marks=pytest.mark.slow)])
def test_rare_groups_stand_apart(recipe):
    x, y = blobs([700, 700, 560, 20, 10, 10])
    points = drawn(recipe, x)
    for group in (3, 4, 5):
        inside = points[y == group]
        assert cdist(inside, points[y != group]).min() > pdist(inside).max()


@pytest.mark.parametrize(
    "recipe", ["map", pytest.param("ddrm:components=3", marks=pytest.mark.slow)]
)
def test_many_groups_do_not_mix(recipe):
    x, y = blobs([20] * 100)
    assert purity(drawn(recipe, x), y) > 0.99


def test_a_round_cluster_is_drawn_round():
    x, y = blobs([700, 700, 600])
    points = drawn("map", x)
    for group in range(3):
        short, long = np.linalg.eigvalsh(np.cov(points[y == group].T)) ** 0.5
        assert long < 1.5 * short


def test_a_branching_shape_is_not_torn(rng):
    """A trunk along x, with four legs."""
    along, limb = rng.random(2000), rng.integers(8, size=2000)
    legs = np.column_stack([limb % 2 * 4, (limb // 2 * 2 - 1) * along, -2 * along])
    x = np.where(limb[:, None] < 4, legs, np.outer(along, [4, 0, 0])) + rng.normal(
        0, 0.1, (2000, 3)
    )
    assert spearmanr(pdist(x[::4]), pdist(drawn("map", x)[::4])).statistic > 0.7


def test_coordinates_keep_their_proportions(rng):
    x = rng.normal(size=(300, 2)) * [100, 30] + [0, 1000]
    scaled = lz.pretrain("sne:epochs=1", x).input_of(0, x)
    np.testing.assert_allclose(scaled.std(axis=0), x.std(axis=0) / x[:, 0].std(), rtol=1e-3)


@pytest.mark.slow
def test_gaps_trades_detail_for_gaps(digits):
    from sklearn.metrics import silhouette_score

    x, y = digits
    near = np.argsort(cdist(x, x))[:, 1:11]
    gaps, kept = [], []
    for points in (drawn(f"map:gaps={value}", x) for value in (0.5, 4)):
        gaps.append(silhouette_score(points, y))
        kept.append((np.argsort(cdist(points, points))[:, 1:11, None] == near[:, None]).sum())
    assert gaps[0] < gaps[1]
    assert kept[0] > kept[1]


@both_backends
def test_copies_land_together_and_a_far_outlier_squeezes_nothing():
    x, y = blobs([100] * 3)
    x = np.vstack([x, np.tile(x[0], (99, 1)), np.full(30, 1e9)])
    stack, points = lz.pretrain_transform("map", x, scaling="none")
    assert (points[300:399] == points[0]).all()
    assert purity(points[:300], y) == 1
    assert np.ptp(points[:300], axis=0).max() > np.ptp(points, axis=0).max() / 2
    assert np.isfinite(stack.transform(np.full((1, 30), 1e30))).all()


@pytest.mark.slow
@pytest.mark.parametrize("columns", [3, 200])
def test_ten_rows_are_mapped(columns):
    x, y = blobs([5, 5], columns, apart=8)
    points = drawn("map:components=3", x)
    assert points.shape == (10, 3)
    assert purity(points, y, neighbours=2) == 1


@pytest.mark.slow
def test_rows_that_are_all_the_same_are_one_point():
    stack, points = lz.pretrain_transform("map", np.ones((20, 4)), scaling="none")
    np.testing.assert_array_equal(np.vstack([points, stack.transform(np.ones((1, 4)))]), 0)


@pytest.mark.slow
def test_rows_beyond_the_landmarks_are_placed_among_them():
    x, y = blobs([600] * 5)
    points = drawn("map:landmarks=300", x)
    assert purity(points, y) == 1
    assert len(np.unique(points, axis=0)) > 2900


def test_rare_levels_do_not_decide_a_tables_map(rng):
    x, y = blobs([200, 200], columns=2, apart=0)
    table = pd.DataFrame(x + 8 * y[:, None], columns=["a", "b"])
    table["word"] = rng.choice([f"w{n}" for n in range(40)], 400)
    assert purity(drawn("map", table), y, neighbours=15) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("words", [20, 1500], ids=["texts", "cells"])
def test_counts_are_mapped_by_their_topic_and_not_their_depth(words, rng):
    y, topics = np.arange(600) % 3, rng.dirichlet(np.full(6000, 0.02), 3)
    counts = rng.poisson(topics[y] * words * rng.uniform(0.5, 3, (600, 1)))
    assert purity(drawn("map", scipy.sparse.csr_array(counts)), y) > 0.98


@pytest.mark.slow
def test_a_map_is_guarded_as_holding_rows_and_its_student_is_not(digits_map, digits):
    (stack, _), (x, y) = digits_map, digits
    lz.zoo.publish(stack, "teacher")
    with pytest.raises(lz.LayerzooError, match="training rows"):
        lz.zoo.push("teacher", "team")
    student = lz.distill(stack, x[:1300])
    assert purity(student.transform(x), y) > 0.9
    lz.zoo.push(lz.zoo.publish(student, "student"), "team")


def test_a_batch_size_is_refused():
    with pytest.raises(lz.LayerzooError, match="batch_size"):
        lz.layer("sne:batch_size=10")
