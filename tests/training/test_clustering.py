import numpy as np
import pandas as pd
import pytest
import scipy.special
from sklearn.metrics import adjusted_rand_score, silhouette_score

import layerzoo as lz
from layerzoo.training.clustering import _silhouette
from tests.helpers import P_LABELS, P, blobs


@pytest.mark.both_backends
def test_it_finds_the_number_and_labels_new_rows():
    x, y = blobs([400, 300, 200, 100, 60])
    model = lz.cluster(x[::2])
    np.testing.assert_array_equal(model.classify(x[1::2]), y[1::2])


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[500], [700, 700, 540, 20, 20, 20], [25] * 40], ids=len)
def test_it_finds_one_cluster_or_rare_ones_or_many(sizes):
    x, y = blobs(sizes)
    assert adjusted_rand_score(y, lz.cluster(x).classify(x)) == 1


def test_the_head_gives_each_clusters_probability(rng):
    """Two unit Gaussians, 4 apart, of which the first is twice as common."""
    x = rng.normal(size=(6000, 2)) + np.outer(np.arange(6000) % 3 == 0, [4, 0])
    second = scipy.special.expit(4 * x[:, 0] - 8 - np.log(2))
    assert np.abs(lz.cluster(x, 2, stack="pca").predict(x)[:, 1] - second).mean() < 0.01


def test_the_silhouette_is_scikit_learns(rng):
    points, labels = rng.normal(size=(40, 3)), np.append(rng.integers(3, size=39), 7)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert _silhouette(distances, labels) == pytest.approx(silhouette_score(points, labels))


def test_sparse_codes_serve():
    x, y = blobs([60, 50, 40])
    assert adjusted_rand_score(y, lz.cluster(x, 3, stack="drm").classify(x)) == 1


def test_too_many_clusters_are_refused(patterns):
    assert adjusted_rand_score(P_LABELS, lz.cluster(P, stack=patterns).classify(P)) == 1
    for clusters, cause in ((5, "only 4 different"), (65, "in 64 rows"), (0, "cannot be 0")):
        with pytest.raises(lz.LayerzooError, match=cause):
            lz.cluster(P, clusters, stack=patterns)


def test_the_command_publishes_a_classifier_and_writes_each_rows_cluster(cli):
    x, y = blobs([50, 30])
    table = pd.DataFrame(x).add_prefix("c").assign(key=[f"r{n}" for n in range(80)])
    table.to_csv("rows.csv", index=False)
    with pytest.raises(SystemExit, match="would be lost"):
        cli("cluster", "rows.csv")
    options = ("--id", "key", "--stack", "pca", "--name", "groups", "-o", "found.csv")
    assert cli("cluster", "rows.csv", *options).strip() == "groups@1"
    found = pd.read_csv("found.csv")
    assert (list(found["key"]), list(found["label"])) == (list(table["key"]), list(y))
    assert list(lz.cluster(table, 2, stack="groups").classify(table)) == list(y)
