"""Shared fixtures. Quick tests marked `both_backends` run again on JAX, in `test_jax.py`."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import layerzoo as lz
from tests.helpers import P

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    """Before any import reads them, and so that no test can reach the user's own folders."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CACHE_HOME"] = f"{folder.name}/cache"
    os.environ["LAYERZOO_HOME"] = f"{folder.name}/zoo"
    os.environ["LAYERZOO_PRECISION"] = "float32"
    # Workers already fill the cores, and threads that wait for each other would only spin.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The two long runs on JAX open each half of the list, so that two workers take one each."""
    long_runs = [item for item in items if item.originalname == "test_the_marked_tests_pass_on_jax"]
    for item, position in zip(long_runs, (0, len(items) // 2), strict=False):
        items.remove(item)
        items.insert(position, item)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has an empty zoo, and works in an empty folder."""
    monkeypatch.setenv("LAYERZOO_HOME", str(tmp_path / "zoo"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "zoo"


@pytest.fixture(scope="session")
def digits():
    dataset = lz.read("digits")
    return dataset.rows.dense(slice(None)), dataset.labels


@pytest.fixture(scope="session")
def small_stack(digits):
    return lz.pretrain(["rfn:units=48", "dae:units=24,epochs=10"], digits[0])


@pytest.fixture(scope="session")
def patterns():
    return lz.pretrain("rfn:units=8", P)


@pytest.fixture(scope="session")
def deep_map(digits):
    return lz.pretrain(
        ["drm:k_max=200,codes=one-hot", "drm:k_max=40,codes=one-hot", "pca:units=4"], digits[0]
    )


@pytest.fixture(scope="session")
def zoo_with_one_model(small_stack, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERZOO_HOME", str(folder := tmp_path_factory.mktemp("zoo")))
        lz.zoo.publish(small_stack, "digits")
    return folder


@pytest.fixture
def published(zoo_with_one_model, home):
    """`small_stack` is in the zoo as digits@1."""
    shutil.copytree(zoo_with_one_model, home)


@pytest.fixture(scope="session")
def mnist():
    if not os.environ.get("LAYERZOO_TEST_MNIST"):
        pytest.skip("LAYERZOO_TEST_MNIST names no folder of MNIST files")
    return Path(os.environ["LAYERZOO_TEST_MNIST"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Gives its output, or raises `SystemExit` with its error."""
    from layerzoo.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        if ended.value.code:
            raise ended.value
        return capsys.readouterr().out

    return run
