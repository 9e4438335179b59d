"""Make the bundled models, and their reference outputs: `python -m tests.bundle`.

It needs LAYERZOO_TEST_MNIST and LAYERZOO_TEST_FASHION, and keeps the models that exist.
"""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np

import layerzoo as lz
from layerzoo.cli import app
from tests.helpers import ROOT, dense

MNIST = {
    "data": "MNIST, by Yann LeCun and Corinna Cortes, derived from NIST's data",
    "licence": "CC BY-SA 3.0",
}
FASHION = {"data": "Fashion-MNIST, copyright 2017 Zalando SE", "licence": "MIT"}

TRAIN, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
COMMANDS = {
    "lz-mnist-rfn": [f"pretrain {TRAIN} rfn:units=512"],
    "lz-mnist-dbn": [f"pretrain {TRAIN} rbm:units=500,epochs=10 rbm:units=250,epochs=10"],
    "lz-mnist-sdae": [f"pretrain {TRAIN} dae:units=500,epochs=10 dae:units=250,epochs=10"],
    "lz-mnist-map": [f"pretrain {TRAIN} ddrm --name teacher", f"distill teacher {TRAIN}"],
    "lz-mnist-classifier": [f"finetune lz-mnist-sdae {TRAIN} --label {LABELS}"],
    "lz-fashion-dae": [f"pretrain {TRAIN} dae:units=500,epochs=10"],
}
REFERENCES = ROOT / "tests" / "stored" / "bundled.npz"


def probe_rows():
    """Made-up images, so that the references hold nobody's data."""
    return (np.arange(4 * 784).reshape(4, 784) ** 2 % 1021).clip(765) - 765


def outputs_of(model, rows):
    return model.predict(rows) if isinstance(model, lz.FineTuned) else dense(model.transform(rows))


def metrics_of(model):
    result = lz.evaluate(model, "t10k-images-idx3-ubyte.gz", label="t10k-labels-idx1-ubyte.gz")
    if "error" in result:
        return {"error on the test rows": result["error"]}
    measures = ("linear_probe", "nearest_neighbours", "clustering")
    return {f"{name} within the test rows": result["depths"][-1][name] for name in measures}


def make(name, home):
    fashion = "fashion" in name
    os.chdir(os.environ["LAYERZOO_TEST_FASHION" if fashion else "LAYERZOO_TEST_MNIST"])
    commands = [*COMMANDS[name][:-1], f"{COMMANDS[name][-1]} --name draft"]
    for command in commands:
        app(shlex.split(command), standalone_mode=False)
    model = lz.zoo.load("draft")
    notes = {"command": " && ".join(f"layerzoo {command}" for command in commands)}
    lz.zoo.publish(
        model, name, metrics=metrics_of(model), notes=notes | (FASHION if fashion else MNIST)
    )
    shutil.copytree(home / name, ROOT / "zoo" / name, ignore=shutil.ignore_patterns(".*"))
    references = dict(np.load(REFERENCES)) if REFERENCES.exists() else {}
    np.savez(REFERENCES, **references | {name: outputs_of(model, probe_rows())})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LAYERZOO_HOME"]:
        for name in COMMANDS:
            if not (ROOT / "zoo" / name).exists():
                make(name, Path(os.environ["LAYERZOO_HOME"]))
