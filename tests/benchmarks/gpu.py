"""Training beside PyTorch, eager and compiled, at the same precision. Meant for a GPU, on JAX."""

import numpy as np
import torch

import layerzoo as lz
from layerzoo.registry import plugins
from tests.benchmarks import drm
from tests.benchmarks.common import epoch_seconds, header, images, median_seconds, row, unit
from tests.helpers import dense, python

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def product(a, b):
    if lz.ops.training_precision() == "float32":
        return a @ b
    return (a.bfloat16() @ b.bfloat16()).float()


def start(*shape):
    return 0.01 * torch.randn(shape, device=DEVICE)


def rbm_step(units):
    w, b, c = weights = start(784, units), start(784), start(units)
    velocities = [torch.zeros_like(weight) for weight in weights]

    def step(x):
        h = torch.sigmoid(product(x, w) + c)
        v = torch.sigmoid(product(torch.bernoulli(h), w.T) + b)
        hs = torch.cat([h, -torch.sigmoid(product(v, w) + c)]) / len(x)
        gradients = product(torch.cat([x, v]).T, hs) - 2e-4 * w, (x - v).mean(0), hs.sum(0)
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            weight.add_(velocity.mul_(0.9).add_(gradient, alpha=0.1))

    return step


def dae_step(units):
    w, b, c = weights = [t.requires_grad_() for t in (start(784, units), start(784), start(units))]
    optimiser = torch.optim.Adam(weights, fused=True, capturable=DEVICE == "cuda")

    def step(x):
        h = torch.relu(product(x * (torch.rand_like(x) >= 0.25), w) + c)
        optimiser.zero_grad()
        ((product(h, w.T) + b - x).square().sum() / len(x)).backward()
        optimiser.step()

    return step


def rfn_step(units):
    w, psi = start(784, units), torch.full((784,), 0.1, device=DEVICE)

    def solve(a, b):
        return torch.cholesky_solve(b, torch.linalg.cholesky_ex(a)[0])

    def step(v):
        projection = solve(w @ w.T + torch.diag(psi), w)
        h = torch.relu(product(v, projection))
        hh = product(h.T, h) / len(v)
        scales = (hh.diagonal() + 1e-20).rsqrt()
        u = product(v.T, h) * scales / len(v)
        s = hh * torch.outer(scales, scales) + torch.eye(units, device=DEVICE) - w.T @ projection
        c = v.square().mean(0) + (w * (w @ s - 2 * u)).sum(1)
        w.lerp_(solve(s, u.T).T, 0.1)
        psi.lerp_(c, 0.01).clamp_(min=0.01)

    return step


def torch_epoch(step, x, batch_size):
    def epoch():
        batches = (
            [slice(None)]
            if batch_size == len(x)
            else torch.randperm(len(x), device=DEVICE)[: len(x) // batch_size * batch_size].view(
                -1, batch_size
            )
        )
        for batch in batches:
            step(x[batch])
        x[0, 0].item()  # Waits for the device.

    return median_seconds(epoch)


def speed():
    x = images()[0]
    on_device = torch.from_numpy(unit(x)).to(DEVICE)
    header(f"Epoch on {DEVICE}", "Seconds", "Eager PyTorch", "Ratio", "torch.compile", "Compiling")
    jobs = (
        ("rbm", rbm_step, 500, 100),
        ("dae", dae_step, 1024, 128),
        ("rfn", rfn_step, 1024, len(x)),
        ("rfn", rfn_step, 4096, len(x)),
    )
    for layer, make_step, units, batch_size in jobs:
        seconds, compiling = epoch_seconds(
            lz.pretrain(f"{layer}:units={units},batch_size={batch_size},epochs=6", x)
        )
        eager = torch_epoch(make_step(units), on_device, batch_size)
        compiled = torch_epoch(
            torch.compile(make_step(units), mode="max-autotune"), on_device, batch_size
        )
        row(f"{layer}, {units} units", seconds, eager, eager / seconds, compiled, compiling)


def large():
    """The second run finds its programs in the compilation cache."""
    header(*drm.COLUMNS)
    for _ in range(2):
        drm.mapped("ddrm-large", images())


def contract():
    """The contract, less the export, which needs TensorFlow; and the same weights on a CPU."""
    import pickle
    import tempfile
    from pathlib import Path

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
