"""Layers on patches, checked against loops over the positions."""

import pickle

import numpy as np
import pytest
from keras import ops

import layerzoo as lz
from layerzoo.zoo.export import export
from tests.helpers import dense, probe, value


def strokes(count=120, shape=(12, 14, 3), seed=0):
    """A flat or an upright stroke, anywhere, in any colour. Only its direction tells the class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = rng.integers(0, 4, (count, *shape)).astype("uint8")
    for image, upright in zip(images, labels, strict=True):
        height, width = (5, 1) if upright else (1, 5)
        image[:height, :width] = rng.integers(120, 256, shape[2:])
        image[:] = np.roll(image, rng.integers(shape[:2]), (0, 1))
    return images, labels


X, Y = strokes()


@pytest.fixture(scope="module")
def stack():
    return lz.pretrain(["patches:size=3", "filters:units=12", "pool:grid=2"], X)


def by_loop(image, patches, middle, pool):
    """The codes of one image in float64, from the equations."""
    size, stride, grid = patches.size, patches.stride, pool.grid
    tops, lefts = (range(0, side - size + 1, stride) for side in image.shape[:2])
    sums, weights = 0, np.zeros((grid, grid, 1))
    for i, top in enumerate(tops):
        for j, left in enumerate(lefts):
            patch = image[top : top + size, left : left + size].ravel()
            patch = (patch - patch.mean()) / np.sqrt(patch.var() + value(patches.floor))
            code = middle(patch @ value(patches.kernel) + value(patches.bias))
            down, across = (
                np.maximum(0, 1 - abs((at + 0.5) * grid / len(line) - 0.5 - np.arange(grid)))
                for at, line in ((i, tops), (j, lefts))
            )
            weights = weights + (weight := np.outer(down, across)[..., None])
            sums = sums + weight * code
    averages = (sums / weights).ravel()
    return (averages / np.sqrt(abs(averages) + 1e-4) - value(pool.mean)) * value(pool.gain)


class Waves(lz.LayerBase):
    """An outsider's layer, which knows nothing of images."""

    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(input_shape[-1], 5))

    def call(self, x):
        return ops.sin(x @ self.kernel)

    def pretrain_loss(self, x):
        return -ops.mean(ops.var(self.call(x), axis=0))


def test_a_patch_stack_equals_a_loop_in_python_and_in_the_runtime(tmp_path):
    stack = lz.pretrain(["patches:size=4,stride=2", Waves(epochs=2), "pool:grid=2"], X)
    kernel = value(stack[1].kernel)
    expected = [by_loop(x / 255, stack[0], lambda p: np.sin(p @ kernel), stack[2]) for x in X[:5]]
    np.testing.assert_allclose(stack.transform(X[:5]), expected, atol=2e-3)
    export(stack, tmp_path / "export")
    (served,) = lz.testing.run_saved_model(tmp_path / "export", X[:5].reshape(5, -1))
    np.testing.assert_allclose(served["features"], expected, atol=2e-3)


@pytest.mark.both_backends
def test_a_second_level_takes_the_pooled_codes_as_an_image():
    first, second = ["patches:size=3", "pca:units=4", "pool:grid=5"], ["patches:size=2", "pool"]
    stack = lz.pretrain([*first, *second, "pca:units=3"], X)
    below = stack.transform(X[:3], depth=3).astype("float64").reshape(3, 5, 5, 4)
    expected = [by_loop(image, stack[3], lambda p: p, stack[4]) for image in below]
    np.testing.assert_allclose(stack.transform(X[:3], depth=5), expected, atol=2e-3)
    assert [entry["depth"] for entry in lz.evaluate(stack, X, Y)["depths"]] == [0, 3, 5, 6]


def test_patches_are_white_and_blind_to_brightness(stack):
    rows = (X / 255).reshape(len(X), -1).astype("float32")
    patches = np.asarray(stack[0].call(rows))
    np.testing.assert_allclose(stack[0].call(rows + 0.2), patches, atol=2e-3)
    raw = np.lib.stride_tricks.sliding_window_view(X / 255, (3, 3), (1, 2)).reshape(-1, 27)
    raw = (raw - raw.mean(axis=1)[:, None]) / np.sqrt(raw.var(axis=1) + rows.var() / 10)[:, None]
    before, after = (np.linalg.eigvalsh(np.cov(each.T)) for each in (raw, patches))
    np.testing.assert_allclose(after, before / (before + before.mean() / 20), atol=1e-3)
    assert abs(patches.mean(axis=0)).max() < 1e-3


def test_filters_find_the_directions_of_the_rows(rng):
    directions = np.vstack([np.eye(6)[:2], -np.eye(6)[:2]])
    rows = directions[np.arange(2000) % 4] * rng.uniform(2, 3, (2000, 1))
    rows += rng.normal(0, 0.2, rows.shape)
    learnt, control = (
        lz.pretrain(f"filters:units=16,active=0.25,rounds={rounds}", rows, scaling="none")
        for rounds in (10, 0)
    )
    assert (directions @ value(learnt[0].kernel)).max(axis=1).min() > 0.98
    assert (learnt.transform(rows) > 0).mean() == pytest.approx(0.25, abs=0.01)
    centred = (rows - rows.mean(axis=0)) / np.linalg.norm(rows - rows.mean(axis=0), axis=1)[:, None]
    copies = [(centred @ value(each[0].kernel)).max(axis=0) > 0.99999 for each in (learnt, control)]
    assert not copies[0].any() and copies[1].all()
    assert [each.stages[0].holds_rows for each in (learnt, control)] == [False, True]


@pytest.mark.parametrize(
    "layer", ["rfn:units=16", "rbm:units=16,epochs=3", "dae:units=16,epochs=3", "drm:experts=4"]
)
@pytest.mark.both_backends
def test_every_family_is_applied_at_each_position(layer):
    stack = lz.pretrain(["patches:size=3,stride=3,sample=2000", layer, "pool:grid=2"], X)

    def middle(patch):
        codes = stack.stages[1].call(ops.convert_to_tensor(patch[None], "float32"))
        is_sparse = isinstance(codes, lz.SparseCodes)
        return value(lz.ops.densify(codes, stack.stages[1].width) if is_sparse else codes)[0]

    expected = by_loop(X[0] / 255, stack[0], middle, stack[2])
    np.testing.assert_allclose(stack.transform(X)[0], expected, atol=5e-3)


def test_it_tells_strokes_apart_wherever_they_lie(stack):
    new, truth = strokes(seed=1)
    assert probe(stack.transform(X), Y, stack.transform(new), truth) > 0.9
    assert probe(X.reshape(120, -1) / 255, Y, new.reshape(120, -1) / 255, truth) < 0.7


@pytest.mark.both_backends
def test_gradients_pass_through_unless_the_layers_are_large(stack, monkeypatch):
    def moved(**options):
        model = lz.finetune(stack, X, Y, epochs=2, validation=0, **options)
        assert (model.classify(X) == Y).mean() > 0.95
        return not np.array_equal(value(model.body[1].kernel), value(stack[1].kernel))

    assert moved(freeze=1) and not moved(freeze=2)
    monkeypatch.setattr("layerzoo.training.finetune._LARGEST_TUNED_MAP", 100)
    assert moved(freeze=0) and not moved()


def test_it_is_stored_whole_and_takes_any_size_and_colours(stack):
    codes = stack.transform(X)
    for copy in (lz.zoo.load(lz.zoo.publish(stack, "strokes")), pickle.loads(pickle.dumps(stack))):
        np.testing.assert_allclose(copy.transform(X), codes, atol=1e-5)
    assert not lz.zoo.show("strokes")["stores_training_rows"]
    np.testing.assert_allclose(stack(X[:3]), codes[:3], atol=1e-4)
    large = X.repeat(3, axis=1).repeat(2, axis=2)
    assert probe(codes, Y, stack.transform(large), Y) > 0.95
    grey = stack.transform(X[..., :1].repeat(3, axis=3))
    np.testing.assert_allclose(stack.transform(X[..., 0]), grey, atol=1e-4)
    np.testing.assert_allclose(
        stack.transform([large[0], X[1]]), [stack.transform(large[0])[0], codes[1]], atol=1e-4
    )


@pytest.mark.both_backends
def test_few_images_are_in_memory_at_once(monkeypatch):
    stack = lz.pretrain("conv:units=2048", strokes(8, (32, 32, 3))[0])
    sizes, read = [], lz.read("digits").rows.__class__.read
    monkeypatch.setattr(
        "layerzoo.data.rows.Rows.read", lambda *given: sizes.append(len(r := read(*given))) or r
    )
    assert len(stack.transform(strokes(40, (32, 32, 3))[0])) == 40
    assert max(sizes) <= 2


def test_auto_picks_conv_for_images_and_a_folder_may_mix_sizes(cli, tmp_path):
    from PIL import Image

    for at, (image, label) in enumerate(zip(X[:30], Y, strict=False)):
        (folder := tmp_path / "strokes" / "-|"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((14 + at % 3, 12 + at % 3)).save(folder / f"{at}.png")
    cli("pretrain", "strokes", "--name", "strokes")
    stack = lz.zoo.load("strokes")
    assert [stage.record.layer for stage in stack.stages] == ["patches", "filters", "pool"]
    assert stack.architecture.inputs.shape == (13, 15, 3)
    # These are 90 filters of 4 × 4 pixels, in 9 lines of 10, with gaps of one pixel.
    assert lz.plot(stack, kind="filters").axes[0].images[0].get_array().shape == (44, 49, 3)
    cli("encode", "strokes", "strokes/-/0.png", "-o", "one.npy")
    np.testing.assert_allclose(np.load("one.npy"), dense(stack.transform("strokes"))[:1], atol=1e-4)
    with pytest.raises(lz.LayerzooError, match="image-size"):
        lz.pretrain("rfn", "strokes")


@pytest.mark.parametrize(
    ("layers", "data", "message"),
    [
        (["patches:size=13", "rfn", "pool"], X, "13 × 13 does not fit in 12 × 14"),
        (["patches", "rfn", "pool"], X.reshape(120, -1), "needs images"),
        ("conv", [{"a": n, "b": n * n} for n in range(30)], "needs images"),
        (["patches", "rfn"], X, "Add pool"),
        (["rfn", "pool"], X, "Put patches before"),
        (["patches", "patches", "pool"], X, "after a pool"),
        (["patches", "rfn", "pool:grid=10"], X, "at most 9"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(layers, data, message, monkeypatch):
    monkeypatch.setattr("layerzoo.training.layer_training.train", None)
    with pytest.raises(lz.LayerzooError, match=message):
        lz.pretrain(layers, data)


def test_codes_of_patches_are_not_given_out(stack):
    with pytest.raises(lz.LayerzooError, match="Choose the depth 3"):
        stack.transform(X, depth=2)
    with pytest.raises(lz.LayerzooError, match="kind filters"):
        lz.explain(stack, X)
