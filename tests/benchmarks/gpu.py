"""Training beside PyTorch, eager and compiled, at the same precision. Meant for a GPU, on JAX."""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import layerzoo as lz
from layerzoo.layers.registry import plugins
from tests.benchmarks import drm, torch_peers
from tests.benchmarks.common import epoch_seconds, header, images, row, unit
from tests.helpers import dense, python


def speed():
    x = unit(images()[0])
    title = f"Epoch on {torch_peers.DEVICE}"
    header(title, "Seconds", "Eager PyTorch", "Ratio", "torch.compile", "Compiling")
    jobs = (("rbm", 500, 100), ("dae", 1024, 128), ("rfn", 1024, len(x)), ("rfn", 4096, len(x)))
    for layer, units, batch_size in jobs:
        stack = lz.pretrain(f"{layer}:units={units},batch_size={batch_size},epochs=6", x)
        seconds, compiling = epoch_seconds(stack)
        eager, compiled = (
            torch_peers.seconds_an_epoch(layer, x, units, batch_size, compiled)
            for compiled in (False, True)
        )
        row(f"{layer}, {units} units", seconds, eager, eager / seconds, compiled, compiling)


def large():
    """The second run finds its programs in the compilation cache."""
    header(*drm.COLUMNS)
    for _ in range(2):
        drm.mapped("ddrm-large", images())


def contract():
    """The contract, less the export, which needs TensorFlow; and the same weights on a CPU."""
    header("Layer", "Largest difference from the CPU's codes")
    for name in (entry.name for entry in plugins().entries if not entry.is_recipe):
        lz.testing.check_layer(name, rules=[rule for rule in lz.testing.RULES if rule != "serving"])
        stack = lz.pretrain(name, "digits")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "stack").write_bytes(pickle.dumps(stack))
            script = "import pathlib, pickle, sys; p = pathlib.Path(sys.argv[1]);"
            script += (
                "p.write_bytes(pickle.dumps(pickle.loads(p.read_bytes()).transform('digits')))"
            )
            python("-c", script, path, CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
            on_cpu = dense(pickle.loads(path.read_bytes()))
        row(name, float(np.abs(dense(stack.transform("digits")) - on_cpu).max()))


PARTS = {"speed": speed, "large": large, "contract": contract}
