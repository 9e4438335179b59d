import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import layerzoo as lz
from tests.helpers import ROOT, P, topics


def people(count, seed):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 10, count)
    return pd.DataFrame(
        {
            "height": height,
            "weight": height - 100 + rng.normal(0, 3, count),
            "savings": rng.normal(500, 50, count),
            "job": rng.choice(["baker", "clerk"], count),
        }
    )


@pytest.fixture(scope="module")
def stack():
    return lz.pretrain("pca:units=3", people(1500, 0))


def test_an_odd_row_is_rare_and_its_columns_are_named(stack):
    new = people(400, 1).set_axis(range(100, 500))
    new.loc[100, "savings"], new.loc[101, "job"] = 1e30, "astronaut"
    new.loc[102, ["height", "weight"]] = 190, 50  # Each alone is within the usual range.
    new.loc[103, ["height", "weight"]] = 190, np.nan
    new.loc[104, ["height", "weight"]] = 190, 90
    new.loc[[103, 104], ["savings", "job"]] = 500, "baker"
    found = stack.anomaly(new, details=True)
    np.testing.assert_array_equal(found["score"], stack.anomaly(new))
    assert set(found.nlargest(3, "score").index) == {100, 101, 102}
    assert found["columns"][[100, 101]].tolist() == ["savings", "job"]
    assert set(found["columns"][102].split(", ")) == {"height", "weight"}
    assert found["rarity"][100] == pytest.approx(1 / 1501)
    # With the median weight in its place, row 103 would be odd.
    assert found["score"][103] < 1.5 * found["score"][104]
    assert (found["rarity"][5:] < 0.2).mean() == pytest.approx(0.2, abs=0.05)


def test_odd_training_rows_do_not_hide_their_like(rng):
    def rows(count):
        odd = rng.random(count) < 0.15
        return rng.normal(size=(count, 6)) + 4 * odd[:, None] * np.eye(6)[:3].sum(axis=0), odd

    (x, _), (new, odd) = rows(1000), rows(500)
    assert roc_auc_score(odd, lz.pretrain("pca", x).anomaly(new)) > 0.99


@pytest.mark.both_backends
def test_wide_rows_are_scored_by_what_the_layers_cannot_rebuild(rng):
    x = rng.normal(size=(60, 5)) @ rng.normal(size=(5, 40)) + rng.normal(size=(60, 40))
    reference = PCA(3).fit(x)
    errors = np.square(x - reference.inverse_transform(reference.transform(x))).sum(axis=1)
    stack = lz.pretrain(["pca:units=8", "pca:units=3"], x, scaling="none")
    np.testing.assert_allclose(stack.anomaly(x), errors, rtol=1e-3)
    assert list(stack.anomaly(x, details=True)) == ["score", "rarity"]
    assert list(stack.cut(1).anomaly(x, details=True)) == ["score"]


@pytest.mark.parametrize("similarity", ["euclidean", "cosine"])
def test_a_drm_gives_the_distance_to_its_centres(similarity, rng):
    x, new = rng.normal(size=(2, 30, 5))
    spec = f"drm:experts=3,k_min=30,k_max=30,similarity={similarity}"
    scores = lz.pretrain(spec, x, scaling="none").anomaly(new)
    np.testing.assert_allclose(scores, cdist(new, x, similarity).min(axis=1), atol=5e-3)


@pytest.mark.parametrize("spec", ["pca:units=4", "drm:experts=4"])
def test_sparse_counts_score_as_dense_ones_do(spec):
    x = topics(rows=100)[0]
    stack, odd = lz.pretrain(spec, x), np.roll(x[:1].toarray(), 300, axis=1)
    np.testing.assert_allclose(stack.anomaly(x), stack.anomaly(x.toarray()), atol=2e-3)
    assert stack.anomaly(odd)[0] > np.quantile(stack.anomaly(x), 0.9)


class Blind(lz.LayerBase):
    def call(self, x):
        return x

    def pretrain_start(self, data):
        pass


class Scoring(Blind):
    def anomaly(self, x):
        return -x[:, 0]


def test_a_layer_may_supply_the_score_and_one_that_cannot_is_named():
    np.testing.assert_array_equal(lz.pretrain(Scoring(), P).anomaly(P), -P[:, 0])
    blind = lz.pretrain(Blind(), P)
    with pytest.raises(lz.LayerzooError, match=r"Layer 1 \(Blind\) has no score.*Grow the stack"):
        blind.anomaly(P)
    scores = lz.pretrain([blind, "pca:units=2"], P).anomaly(np.vstack([P[:1], np.ones(8)]))
    assert scores[1] > 100 * scores[0]


def test_scores_and_fillings_are_the_same_wherever_the_stack_goes(stack, cli):
    new = people(30, 2).assign(savings=[1e4, np.nan, *range(500, 528)], name=["=A1", *"x" * 29])
    found, ref = stack.anomaly(new, details=True), lz.zoo.publish(stack, "people")
    stack.save("people.keras")
    for twin in (pickle.loads(pickle.dumps(stack)), keras.saving.load_model("people.keras")):
        pd.testing.assert_frame_equal(twin.anomaly(new, details=True), found)
        pd.testing.assert_frame_equal(twin.impute(new), stack.impute(new))

    (served,) = lz.testing.run_saved_model(lz.zoo.path(ref), new, signature="anomaly")
    assert served.keys() == {"score", "rarity"}
    for name in served:
        np.testing.assert_allclose(served[name], found[name], rtol=1e-3)

    new.to_csv("new.csv", index=False)
    first = cli("anomalies", "people", "new.csv").splitlines()[1].split()
    assert first == ["0", f"{found['score'][0]:.4g}", "0.07%", "savings"]
    cli("anomalies", "people", "new.csv", "--id", "name", "-o", "odd.csv")
    written = pd.read_csv("odd.csv")
    assert list(written) == ["name", "score", "rarity", "columns"]
    assert written["name"][0] == "'=A1"
    np.testing.assert_allclose(written["score"], found["score"], rtol=1e-5)


def test_a_model_of_the_first_format_scores_but_knows_no_rarity(monkeypatch, cli):
    monkeypatch.setenv("LAYERZOO_HOME", str(ROOT / "tests/stored/format-1"))
    old, x = lz.zoo.load("dense"), np.load(ROOT / "tests/stored/format-1/expected.npz")["rows"]
    np.save("x.npy", x)
    assert list(old.anomaly(x, details=True)) == ["score"]
    with pytest.raises(lz.LayerzooError, match="no schema"):
        old.impute(x)
    with pytest.raises(SystemExit, match=r"fine-tuned to classify. Use the stack"):
        cli("anomalies", "classifier", "x.npy")
