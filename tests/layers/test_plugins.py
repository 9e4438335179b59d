import importlib.util
import json

import keras
import numpy as np
import pytest
from keras import ops

import layerzoo as lz
from layerzoo.layers import registry
from tests.helpers import P
from tests.layers.examples import Sound


@pytest.mark.both_backends
def test_a_layer_from_a_script_is_published_and_loaded():
    class Local(lz.LayerBase):
        def build(self, input_shape):
            self.dense = keras.layers.Dense(2)
            self.dense.build(input_shape)
            self.steps = self.add_pretrain_weight(())

        def call(self, x):
            return self.dense(x)

        def pretrain_loss(self, x):
            self.steps.assign_add(1.0)
            return ops.mean(ops.square(self.call(x) - 1))

    stack = lz.pretrain(Local(epochs=np.int64(7)), P)
    assert float(np.asarray(stack[0].steps)) == 7
    np.testing.assert_array_equal(
        lz.zoo.load(lz.zoo.publish(stack, "local")).transform(P), stack.transform(P)
    )


def test_a_subclass_may_fix_options_and_take_no_others():
    class Fixed(Sound):
        def __init__(self, width=2):
            super().__init__(units=width, epochs=3)

    one, other = (lz.pretrain(Fixed(5), P, seed=seed) for seed in (1, 2))
    assert (one.units(), len(one.provenance.runs[0].curves["loss"])) == (5, 3)
    assert not np.allclose(one.transform(P), other.transform(P))


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(package, source):
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[layerzoo]\n{package} = {package}\n")
        (tmp_path / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        registry.plugins.cache_clear()

    yield write
    registry.plugins.cache_clear()


def test_a_script_can_name_its_layer(install):
    lz.register("sound", Sound)
    assert lz.pretrain("sound:units=2", P).transform(P).shape == (64, 2)
    with pytest.raises(lz.LayerzooError, match="already provides"):
        lz.register("rfn", Sound)


def test_a_broken_plugin_leaves_the_rest_working(install, cli):
    install("faulty", "raise RuntimeError('no luck')")
    listing = cli("plugins")
    assert "faulty (faulty) failed to load: RuntimeError: no luck" in listing
    assert "rfn (layer, from layerzoo)" in listing
    assert "update=newton" in listing
    assert lz.layer("rfn", units=3).units == 3


def test_a_name_that_is_claimed_twice_names_both_claimants(install):
    install(
        "rival",
        "import layerzoo as lz\nclass R(lz.LayerBase): ...\n"
        "@lz.hookimpl\ndef layerzoo_layers(): return {'rfn': R}",
    )
    with pytest.raises(lz.LayerzooError, match=r"(?=.*\(rival\))(?=.*\(layerzoo\))"):
        lz.layer("rfn")
    assert lz.layer("fa").units == 32


@pytest.mark.skipif(
    not importlib.util.find_spec("layerzoo_kmeans"),
    reason="pip install docs/tutorial/layerzoo-kmeans",
)
def test_the_tutorials_package_works_once_installed(cli, digits):
    assert {"name": "kmeans", "package": "layerzoo-kmeans"}.items() <= next(
        e for e in json.loads(cli("plugins", "--json"))["entries"] if e["name"] == "kmeans"
    ).items()
    assert cli("check", "kmeans:epochs=3").count("ok ") == len(lz.testing.RULES)
    cli("pretrain", "digits", "kmeans:units=32", "--name", "centres")
    (reply,) = lz.testing.run_saved_model(lz.zoo.path("centres"), digits[0])
    np.testing.assert_allclose(
        reply["features"], lz.zoo.load("centres").transform(digits[0]), atol=1e-4
    )
    assert lz.evaluate(lz.zoo.load("centres"), "digits")["depths"][1]["linear_probe"] > 0.9


def test_a_registered_layer_loads_where_its_class_is_only_defined(install):
    lz.register("another-name", Sound)
    lz.zoo.publish(stack := lz.pretrain("another-name", P), "m")
    registry.plugins.cache_clear()
    np.testing.assert_array_equal(lz.zoo.load("m").transform(P), stack.transform(P))


def test_a_hook_that_fails_leaves_later_plugins_working(install):
    hook = "import layerzoo as lz\n@lz.hookimpl\ndef {}(): return {}"
    install("a_typo", hook.format("layerzoo_layer", "{}"))
    install("b_raises", hook.format("layerzoo_recipes", "1 / 0"))
    install("c_works", hook.format("layerzoo_recipes", "{'two': lambda profile: ['pca', 'pca']}"))
    assert sorted(registry.plugins().broken) == ["a_typo (a_typo)", "b_raises (b_raises)"]
    assert lz.pretrain("two", P).depth == 2
