"""Training beside PyTorch at the same precision, and the large recipes. Meant for a GPU, on JAX.

Each part takes its data and sizes as arguments, so that `test_gpu.py` can run it small.
"""

import importlib.util
import pickle
import tempfile
from pathlib import Path

import numpy as np

import layerzoo as lz
from layerzoo.layers.registry import plugins
from tests.benchmarks.common import Measured, epoch_seconds, header, images, row, unit
from tests.benchmarks.images import cifar
from tests.helpers import dense, python

# A layer, its units and its batch size, which is all rows where it is `None`.
STEPS = (("rbm", 500, 100), ("dae", 1024, 128), ("rfn", 1024, None), ("rfn", 4096, None))

RECIPES = {
    "map": ("map", lambda: images()[0]),
    "large": ("ddrm-large", lambda: images()[0]),
    "conv": ("conv", lambda: cifar()[0]),
}
# These cannot stand alone, so they are compared with the CPU as parts of `conv`.
PARTS_OF_CONV = ("patches", "pool")

ENCODE_ON_THE_CPU = """
import pathlib, pickle, sys
path = pathlib.Path(sys.argv[1])
path.write_bytes(pickle.dumps([s.transform("digits") for s in pickle.loads(path.read_bytes())]))
"""


def speed(x, steps=STEPS, compile_peer=True):
    header("An epoch of", "Seconds", "Compiling", "Eager PyTorch", "Ratio", "torch.compile")
    for layer, units, batch_size in steps:
        batch_size = batch_size or len(x)
        stack = lz.pretrain(f"{layer}:units={units},batch_size={batch_size},epochs=6", x)
        seconds, compiling = epoch_seconds(stack)
        peer = ["not run"] * 3
        if importlib.util.find_spec("torch"):
            from tests.benchmarks.torch_peers import seconds_an_epoch

            eager = seconds_an_epoch(layer, x, units, batch_size)
            peer[:2] = eager, eager / seconds
            if compile_peer:
                peer[2] = seconds_an_epoch(layer, x, units, batch_size, compiled=True)
        row(f"{layer}, {units} units", seconds, compiling, *peer)


def recipe(spec, x, runs=2):
    """Fit, and encode all rows. A second run finds its programs in the compilation cache."""
    header("Recipe", "Run", "Codes", "Seconds", "Peak GB of the host")
    for number in range(1, runs + 1):
        with Measured() as run:
            codes = lz.pretrain_transform(spec, x)[1]
        row(spec, number, codes.shape, run.seconds, run.gigabytes)


def contract(names=None, rules=None, recipes=("conv",)):
    """The contract, less the export, which needs TensorFlow; and the same weights on a CPU."""
    layers = [entry.name for entry in plugins().entries if not entry.is_recipe]
    names = names or [name for name in layers if name not in PARTS_OF_CONV]
    for name in names:
        lz.testing.check_layer(name, rules=rules or [r for r in lz.testing.RULES if r != "serving"])
    names = [*names, *recipes]
    stacks = [lz.pretrain(name, "digits") for name in names]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "stacks").write_bytes(pickle.dumps(stacks))
        python("-c", ENCODE_ON_THE_CPU, path, CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        on_cpu = pickle.loads(path.read_bytes())
    header("Layer", "Largest difference from the CPU's codes")
    for name, stack, expected in zip(names, stacks, on_cpu, strict=True):
        row(name, float(np.abs(dense(stack.transform("digits")) - dense(expected)).max()))


PARTS = {
    "speed": lambda: speed(unit(images()[0])),
    **{name: lambda s=spec, d=data: recipe(s, d()) for name, (spec, data) in RECIPES.items()},
    "contract": contract,
}
