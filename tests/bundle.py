"""Make the bundled models, and their reference outputs: `python -m tests.bundle NAME...`.

Each name gets one more version. It needs LAYERZOO_TEST_MNIST, LAYERZOO_TEST_FASHION or, for
lz-photos, the package scikit-image.
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import layerzoo as lz
from layerzoo.cli import app
from tests.helpers import ROOT, dense

MNIST = {
    "data": "MNIST, by Yann LeCun and Corinna Cortes, derived from NIST's data",
    "licence": "CC BY-SA 3.0",
}
FASHION = {"data": "Fashion-MNIST, copyright 2017 Zalando SE", "licence": "MIT"}
PHOTOS = {
    "data": "Crops of six photographs. From scikit-image: astronaut (NASA) and rocket (SpaceX), in "
    "the public domain; chelsea (Stefan van der Walt) and coffee (Rachel Michetti), CC0. From "
    "scikit-learn: china and flower (danielbuechele and vultilion on Flickr), CC BY 2.0",
    "licence": "CC BY 2.0",
}

TRAIN, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
NOISE = "--masking 0.1 --dropout 0.1 --adversarial 0.16"
COMMANDS = {
    "lz-photos": ["pretrain crops.npy conv"],
    "lz-mnist-rfn": [f"pretrain {TRAIN} rfn:units=512"],
    "lz-mnist-dbn": [f"pretrain {TRAIN} rbm:units=500,epochs=10 rbm:units=250,epochs=10"],
    "lz-mnist-sdae": [f"pretrain {TRAIN} dae:units=500,epochs=10 dae:units=250,epochs=10"],
    "lz-mnist-map": [f"pretrain {TRAIN} map --name teacher", f"distill teacher {TRAIN}"],
    "lz-mnist-classifier": [f"finetune lz-mnist-dbn@2 {TRAIN} --label {LABELS} {NOISE}"],
    "lz-fashion-dae": [f"pretrain {TRAIN} dae:units=500,epochs=10"],
}
REFERENCES = ROOT / "tests" / "stored" / "bundled.npz"


def probe_rows(columns):
    """Made-up images, so that the references hold nobody's data."""
    return (np.arange(4 * columns).reshape(4, columns) ** 2 % 1021).clip(765) - 765


def outputs_of(model, rows):
    return model.predict(rows) if isinstance(model, lz.FineTuned) else dense(model.transform(rows))


def crops(count=6000, side=32):
    """Squares from a seventh of a photograph to all its height, turned and mirrored at random."""
    from skimage import data
    from sklearn.datasets import load_sample_images

    photos = [data.astronaut(), data.rocket(), data.chelsea(), data.coffee()]
    photos, rng = [*photos, *load_sample_images().images], np.random.default_rng(0)

    def crop(photo):
        size = int(min(photo.shape[:2]) / 7 ** rng.random())
        top, left = (rng.integers(length - size + 1) for length in photo.shape[:2])
        square = np.rot90(photo[top : top + size, left : left + size], rng.integers(4))
        return Image.fromarray(square[:, :: rng.choice([-1, 1])]).resize((side, side))

    return np.array([crop(photos[number % len(photos)]) for number in range(count)])


def likeness_to_patches(stack, images):
    """The largest cosine between a filter and a patch of the images. A copy would have 1."""
    filters, largest = np.asarray(stack[1].kernel), 0.0
    for some in np.array_split(stack.input_of(0, images), len(images) // 10):
        patches = np.asarray(stack[0].call(some))
        lengths = np.linalg.norm(patches, axis=1) + 1e-9
        largest = max(largest, ((patches @ filters).max(axis=1) / lengths).max())
    return largest


def metrics_of(model, name):
    if name == "lz-photos":
        likeness = likeness_to_patches(model, np.load("crops.npy"))
        return {"largest cosine between a filter and a patch of the crops": likeness}
    result = lz.evaluate(model, "t10k-images-idx3-ubyte.gz", label="t10k-labels-idx1-ubyte.gz")
    if "error" in result:
        return {"error on the test rows": result["error"]}
    measures = ("linear_probe", "nearest_neighbours", "clustering")
    return {f"{name} within the test rows": result["depths"][-1][name] for name in measures}


def make(name, home):
    if name == "lz-photos":
        os.chdir(home)
        np.save("crops.npy", crops())
    else:
        os.chdir(
            os.environ["LAYERZOO_TEST_FASHION" if "fashion" in name else "LAYERZOO_TEST_MNIST"]
        )
    commands = [*COMMANDS[name][:-1], f"{COMMANDS[name][-1]} --name draft"]
    for command in commands:
        app(shlex.split(command), standalone_mode=False)
    model, bundled = lz.zoo.load("draft"), ROOT / "zoo" / name
    notes = {"command": " && ".join(f"layerzoo {command}" for command in commands)}
    notes |= {"lz-photos": PHOTOS, "lz-fashion-dae": FASHION}.get(name, MNIST)
    if bundled.exists():
        shutil.copytree(bundled, home / name)
    ref = lz.zoo.publish(model, name, metrics=metrics_of(model, name), notes=notes)
    shutil.copytree(home / name, bundled, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    outputs = outputs_of(model, probe_rows(model.architecture.inputs.columns))
    np.savez(REFERENCES, **dict(np.load(REFERENCES)) | {str(ref): outputs})
    print(ref, lz.zoo.show(ref)["provenance"]["metrics"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LAYERZOO_HOME"]:
        for name in sys.argv[1:]:
            make(name, Path(os.environ["LAYERZOO_HOME"]))
