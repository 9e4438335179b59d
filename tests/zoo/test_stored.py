"""Models that were stored once must keep opening, with the same results.

Never rewrite `stored/format-N` or `stored/files-N`. A new format gets new folders.
"""

import pickle
import shutil

import keras
import numpy as np
import pytest

import layerzoo as lz
from layerzoo.migrations import FORMAT
from tests import bundle
from tests.helpers import ROOT, forge

pytestmark = pytest.mark.both_backends

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_format_opens(number, monkeypatch):
    folder = STORED / f"format-{number}"
    monkeypatch.setenv("LAYERZOO_HOME", str(folder))
    expected = dict(np.load(folder / "expected.npz"))
    usual_rows = expected.pop("rows")
    assert expected.keys() == {v["name"] for v in lz.zoo.list() if not v["bundled"]}
    for name, outputs in expected.items():
        model = lz.zoo.load(lz.zoo.verify(name))
        rows = next(folder.glob(f"{name}-rows.*"), usual_rows)
        np.testing.assert_allclose(bundle.outputs_of(model, rows), outputs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("path", sorted(STORED.glob("files-*/*.[kp]*")), ids=lambda path: path.name)
def test_pickles_and_keras_files_open(path):
    expected = np.load(path.with_name("expected.npz"))
    is_pickle = path.suffix == ".pickle"
    model = pickle.loads(path.read_bytes()) if is_pickle else keras.saving.load_model(path)
    rows, is_estimator = expected["rows"], hasattr(model, "predict_proba")
    found = model.predict_proba(rows) if is_estimator else bundle.outputs_of(model, rows)
    np.testing.assert_allclose(found, expected[path.name], rtol=1e-4, atol=1e-4)


def test_an_old_layer_with_a_unit_for_each_row_counts_as_holding_them(home):
    shutil.copytree(STORED / "format-1", home)
    assert not lz.zoo.show("regressor")["stores_training_rows"]
    forge(home / "regressor/1", lambda m: m["architecture"]["stages"][0]["input"].update(rows=2))
    with pytest.raises(lz.LayerzooError, match="training rows"):
        lz.zoo.push("regressor", "team")


@pytest.mark.parametrize(
    "name", [f"{path.parent.name}@{path.name}" for path in sorted(ROOT.glob("zoo/lz-*/[0-9]*"))]
)
def test_a_bundled_model_gives_its_reference_outputs(name):
    model = lz.zoo.load(lz.zoo.verify(name))
    found = bundle.outputs_of(model, bundle.probe_rows(model.architecture.inputs.columns))
    np.testing.assert_allclose(found, np.load(bundle.REFERENCES)[name], rtol=1e-3, atol=1e-3)
    provenance = lz.zoo.show(name)["provenance"]
    assert provenance["metrics"]
    assert provenance["notes"].keys() == {"command", "data", "licence"}


@pytest.mark.slow
def test_bundled_models_are_small_read_only_and_usable(mnist, cli):
    assert sum(path.stat().st_size for path in (ROOT / "zoo").rglob("*")) < 50e6
    assert 'name: "lz-mnist-map"' in cli("serve", "lz-mnist-map", "--print")
    for change in (
        lambda: lz.zoo.remove("lz-mnist-rfn@1"),
        lambda: lz.zoo.alias("lz-mnist-rfn", "a"),
    ):
        with pytest.raises(lz.LayerzooError, match="read-only"):
            change()
    data = lz.read(mnist / "t10k-images-idx3-ubyte.gz", label=mnist / "t10k-labels-idx1-ubyte.gz")
    model = lz.finetune(lz.zoo.load("lz-mnist-dbn"), data.subset(np.arange(1000)), epochs=10)
    assert lz.evaluate(model, data.subset(np.arange(1000, 10_000)))["error"] < 0.12
