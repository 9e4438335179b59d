import keras
import numpy as np
import pytest
import scipy.sparse
from sklearn.neighbors import KNeighborsClassifier

import layerzoo as lz
from layerzoo.training.layer_training import StageData
from tests.helpers import dense, value

both_backends = pytest.mark.both_backends


def experts_of(layer):
    """Each expert's centres as dense rows, in the order of its columns."""
    dictionary = layer.dictionary
    if dictionary.sparse:
        lists = dictionary.lists
        members = np.asarray(lists.members).ravel()
        columns = np.repeat(
            np.arange(lists.columns), np.diff(np.asarray(lists.starts)) * lists.block
        )
        rows = np.zeros((dictionary.size + 1, lists.columns))
        rows[members[: len(columns)], columns] = (
            1 if lists.factors is None else value(lists.factors).ravel()[: len(columns)]
        )
        rows = rows[:-1] + (value(lists.crowd)[np.asarray(lists.places)].T if lists.crowded else 0)
    else:
        rows = value(dictionary.centres).T
    if not dictionary.counted:
        rows = (
            rows
            * np.sqrt(value(dictionary.squares) / np.maximum((rows**2).sum(axis=1), 1))[:, None]
        )
    bundles = [own for group in layer.members for own in np.asarray(group)]
    return [
        rows[(own[:, None] * layer.bundle + np.arange(layer.bundle)).ravel()[:k]]
        for own, k in zip(bundles, layer.k, strict=True)
    ]


def plain_loop(layer, x):
    """Section 2 of the paper, before the scaling to [0, 1]."""
    parts = []
    for centres, t in zip(experts_of(layer), layer.t, strict=True):
        if layer.similarity == "euclidean":
            scores = -((x[:, None] - centres) ** 2).sum(axis=2) / 2
        else:
            scores = x @ centres.T
        if layer.similarity == "cosine":
            scores = scores / np.maximum(np.linalg.norm(centres, axis=1), 1e-30)
        codes = np.zeros_like(scores)
        for row, code in zip(scores, codes, strict=True):
            nearest = np.argsort(-row.round(9), kind="stable")[:t]
            kept = np.maximum(row[nearest], 0)
            if layer.similarity == "euclidean" and t > 1:
                kept = np.exp((row[nearest] - row.max()) / value(layer.bandwidth))
            code[nearest] = kept / kept.sum() if kept.sum() else 1 / t
        parts.append(codes)
    return np.hstack(parts)


def scaled(codes, training_codes):
    peaks = training_codes.max(axis=0)
    return np.minimum(codes / np.where(peaks > 0, peaks, 1), 1)


@pytest.fixture
def x(rng):
    """Few distinct values, so ties abound; with negative values, duplicates and rows of zeros."""
    rows = rng.choice([-1.0, 0, 0, 1, 1], (150, 9))
    rows[:10], rows[10:15] = rows[20], 0
    return rows


VARIANTS = {
    "full": "k_min=4,k_max=30,alpha=0.2",
    "unshared": "k_min=3,k_max=8,alpha=0.4",
    "sub": "k_min=4,k_max=30,alpha=0.2,dictionary=40,random_alpha=true",
    "features": "k_min=4,k_max=30,alpha=0.2,features=0.5",
    "one-hot": "k_min=4,k_max=30,codes=one-hot",
    "bundled": "k_min=24,k_max=24,codes=one-hot,dictionary=100,bundle=4",
    "soft bundles": "k_min=7,k_max=30,alpha=0.2,bundle=3",
    "own bundles": "k_min=6,k_max=40,alpha=0.1,features=0.5,bundle=2",
}


# JAX compiles each case for seconds, so it takes each variant once.
@pytest.mark.parametrize(
    ("variant", "similarity"),
    [
        pytest.param(variant, similarity, marks=[both_backends] if i % 3 == j else [])
        for i, variant in enumerate(VARIANTS)
        for j, similarity in enumerate(["inner", "cosine", "euclidean"])
    ],
)
def test_codes_equal_a_loop_over_experts(x, variant, similarity):
    spec = f"drm:experts=12,similarity={similarity},{VARIANTS[variant]}"
    stack = lz.pretrain(
        ["drm:experts=9,k_min=5,k_max=9,codes=one-hot", spec], x[:100], scaling="none"
    )
    alone = lz.pretrain(spec, x[:100], scaling="none")
    for model, below in ((alone, x), (stack, dense(stack.transform(x, depth=1)).astype("float64"))):
        expected = plain_loop(model[-1], below)
        np.testing.assert_allclose(
            dense(model.transform(x)), scaled(expected, expected[:100]), atol=1e-3
        )


@pytest.mark.parametrize("similarity", ["inner", "cosine", "euclidean"])
def test_codes_above_soft_codes_equal_the_loop_on_the_grid(rng, similarity):
    x = rng.random((120, 6))
    stack = lz.pretrain(
        [f"drm:experts=7,k_min=5,k_max=20,alpha=0.2,similarity={similarity}"] * 2, x
    )
    below = dense(stack.transform(x, depth=1))
    rounded = np.multiply(*map(value, lz.ops.on_grid(below)))
    np.testing.assert_allclose(rounded, below, atol=np.linalg.norm(below, axis=1).max() / 3000)
    expected = plain_loop(stack[1], rounded)
    np.testing.assert_allclose(dense(stack.transform(x)), scaled(expected, expected), atol=1e-3)


def test_centres_are_distinct_training_rows_seen_through_one_mask(rng):
    x = rng.integers(1, 50, (60, 10)).astype("float32")
    layer = lz.pretrain("drm:experts=5,k_min=10,k_max=500,features=0.5", x, scaling="none")[0]
    masks = set()
    for centres in experts_of(layer):
        seen = centres.any(axis=0)
        masks.add(tuple(seen))
        assert seen.sum() == 5
        rows = {tuple(centre) for centre in centres[:, seen].round(3)}
        assert len(rows) == len(centres) <= 60
        assert rows <= set(map(tuple, x[:, seen].astype("float64")))
    assert len(masks) > 1


@both_backends
def test_the_default_recipe_maps_digits_the_same_in_any_batch(digits):
    x, y = digits
    stack = lz.pretrain("ddrm", x[:1300])
    points = stack.transform(x)
    assert KNeighborsClassifier().fit(points[:1300], y[:1300]).score(points[1300:], y[1300:]) > 0.85
    alone = np.vstack([stack.transform(row[None]) for row in x[:100]])
    np.testing.assert_allclose(alone, points[:100], atol=1e-5)


def test_the_default_recipe_works_on_fifty_rows(rng):
    y = np.arange(50) % 2
    points = lz.pretrain(
        "ddrm:components=3", (x := rng.normal(size=(50, 4)) + 8 * y[:, None])
    ).transform(x)
    assert points.shape == (50, 3)
    assert KNeighborsClassifier().fit(points[:30], y[:30]).score(points[30:], y[30:]) == 1


@pytest.mark.parametrize(
    ("recipe", "experts", "options"),
    [
        ("ddrm-full", [100, 200, 300, 400, 500, 600], {"features": 0.5, "dictionary": None}),
        ("ddrm-sub", [50, 50, 100, 100, 100, 200], {"features": 1, "dictionary": 4000}),
    ],
)
def test_the_papers_recipes_have_its_settings(recipe, experts, options):
    from layerzoo.layers.registry import find

    configs = [layer.get_config() for layer in find(recipe).make(lz.Profile(60_000, 784))[:-1]]
    assert [(c["experts"], c["k_max"]) for c in configs] == list(
        zip(experts, [2000, 1000, 500, 250, 125, 100], strict=True)
    )
    assert all(
        c.items() >= (options | {"k_min": 10, "alpha": 0.01, "similarity": "inner"}).items()
        for c in configs
    )


def test_rows_are_not_encoded_again_when_only_the_top_layer_samples(rng, monkeypatch):
    x, layers = rng.random((200, 20)), ["drm:experts=6", "drm:experts=6", "pca:units=2,sample=50"]
    with monkeypatch.context() as patch:
        patch.setattr(lz.Stack, "transform", lambda *_: pytest.fail("it began from the raw rows"))
        stack, codes = lz.pretrain_transform(layers, x)
    np.testing.assert_allclose(codes, stack.transform(x), atol=1e-5)


@both_backends
def test_codes_kept_from_training_are_those_of_transform(rng):
    x = rng.random((200, 20))
    stack, codes = lz.pretrain_transform(["drm:experts=6,k_max=40,alpha=0.1"] * 2, x)
    assert scipy.sparse.issparse(codes)
    np.testing.assert_allclose(dense(codes), dense(stack.transform(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("drm:k_min=9,k_max=3", "k_min=9 above k_max=3"),
        (["drm", "pca:units=5000"], "cannot find 5,000 components"),
        ("pca:components=65", "65 components in 64 columns"),
        (
            ["drm", "drm:experts=100000,k_min=1700,features=0.5"],
            r"layer 2 \(drm\) needs about [\d,.]+ GB.*experts or k_max",
        ),
        ("drm:k_min=10,k_max=11,bundle=3", "Leave bundle out"),
        ("drm:k_min=20,k_max=20,alpha=0.5,bundle=4", "Leave bundle out"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(monkeypatch, layers, message):
    monkeypatch.setattr(StageData, "__init__", lambda *_: pytest.fail("training began"))
    with pytest.raises(lz.LayerzooError, match=message):
        lz.pretrain(layers, "digits")


@both_backends
@pytest.mark.parametrize("below", [[], ["drm:experts=40,k_min=30,k_max=30"]])
def test_pca_equals_the_singular_value_decomposition(digits, below):
    stack = lz.pretrain([*below, "pca:units=5"], digits[0])
    centred = (rows := dense(stack.input_of(-1, digits[0])).astype("float64")) - rows.mean(axis=0)
    u, s, _ = np.linalg.svd(centred, full_matrices=False)
    np.testing.assert_allclose(
        np.abs(stack.transform(digits[0])), np.abs(u[:, :5] * s[:5]), atol=2e-3
    )


@pytest.mark.parametrize(("k", "t"), [(160, 1), (160, 2), (160, 3), (400, 6), (400, 30)])
@both_backends
def test_every_way_to_find_the_best_scores_equals_a_stable_sort(rng, k, t):
    from layerzoo_drm import search

    scores = rng.integers(0, k // 3, (20, 3, k)).astype("float32")
    best, slots = map(np.asarray, search.best_of(keras.ops.convert_to_tensor(scores), t))
    expected = np.argsort(-scores, axis=2, kind="stable")[..., :t]
    np.testing.assert_array_equal(slots, expected)
    np.testing.assert_array_equal(best, np.take_along_axis(scores, expected, axis=2))


def test_on_many_rows_the_scales_come_from_a_sample_and_few_codes_pass_them(rng):
    x = rng.normal(size=(100_000, 3))
    stack, codes = lz.pretrain_transform("drm:experts=2,k_min=100,k_max=100,alpha=0.02", x)
    assert stack[0].input_profile.rows < len(x) == codes.shape[0]
    assert codes.max() == 1
    assert np.mean(codes.data == 1) < 0.01


def test_large_default_experts_are_bundled_and_give_the_codes_of_the_loop(rng):
    x = rng.choice([-1.0, 0, 0, 1, 1], (30_000, 20))
    stack = lz.pretrain("drm:experts=6", x, scaling="none")
    layer, expected = stack[0], plain_loop(stack[0], x[:300])
    assert layer.bundle == 16
    assert set(layer.t) == {1, 2}
    assert 128 <= layer.k.min() < layer.k.max() <= 256
    np.testing.assert_allclose(
        dense(stack.transform(x[:300])), np.minimum(expected / value(layer.peaks), 1), atol=1e-3
    )
    # Its options must also suit data that has fewer rows than it has centres.
    assert lz.pretrain(stack, x[:100], reuse="afresh")[0].k.tolist() == [96] * 6
