"""The default layers' steps in PyTorch, by hand, at the precision that layerzoo trains in.

Each maker returns a step and an encoder. A step may be told how far the training has come, and
then follows layerzoo's schedule.
"""

import torch

import layerzoo as lz
from tests.benchmarks.common import median_seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRECISION = lz.ops.training_precision()


def product(a, b):
    if PRECISION == "float32":
        return a @ b
    return (a.bfloat16() @ b.bfloat16()).float()


def start(*shape):
    return 0.01 * torch.randn(shape, device=DEVICE)


def rbm_step(columns, units):
    w, b, c = weights = start(columns, units), start(columns), start(units)
    velocities = [torch.zeros_like(weight) for weight in weights]

    def step(x, progress=0.5):
        rate, momentum = 0.1 * min(1, 6 * (1 - progress)), 0.5 if progress < 0.1 else 0.9
        h = torch.sigmoid(product(x, w) + c)
        v = torch.sigmoid(product(torch.bernoulli(h), w.T) + b)
        hs = torch.cat([h, -torch.sigmoid(product(v, w) + c)]) / len(x)
        gradients = product(torch.cat([x, v]).T, hs) - 2e-4 * w, (x - v).mean(0), hs.sum(0)
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            weight.add_(velocity.mul_(momentum).add_(gradient, alpha=rate))

    return step, lambda x: torch.sigmoid(x @ w + c)


def dae_step(columns, units):
    w, b, c = weights = [
        t.requires_grad_() for t in (start(columns, units), start(columns), start(units))
    ]
    optimiser = torch.optim.Adam(weights, fused=True, capturable=DEVICE == "cuda")

    def step(x, progress=0.5):
        optimiser.param_groups[0]["lr"] = 1.5e-3 * min(1, 2 * (1 - progress))
        h = torch.relu(product(x * (torch.rand_like(x) >= 0.2), w) + c)
        optimiser.zero_grad()
        ((product(h, w.T) + b - x).square().sum() / len(x)).backward()
        optimiser.step()

    return step, lambda x: torch.relu(x @ w + c).detach()


def rfn_step(columns, units, rate=0.1, noise_rate=0.01):
    w, psi = start(columns, units), torch.full((columns,), 0.1, device=DEVICE)
    identity = torch.eye(units, device=DEVICE)

    def solve(a, b):
        return torch.cholesky_solve(b, torch.linalg.cholesky_ex(a)[0])

    def posterior():
        if units > columns:
            return solve(w @ w.T + torch.diag(psi), w)
        weighted = w / psi[:, None]
        return solve(identity + w.T @ weighted, weighted.T).T

    def step(v, progress=0.5):
        projection = posterior()
        h = torch.relu(product(v, projection))
        hh = product(h.T, h) / len(v)
        scales = (hh.diagonal() + 1e-20).rsqrt()
        u = product(v.T, h) * scales / len(v)
        s = hh * torch.outer(scales, scales) + identity - w.T @ projection
        c = v.square().mean(0) + (w * (w @ s - 2 * u)).sum(1)
        w.lerp_(solve(s, u.T).T, rate)
        psi.lerp_(c, noise_rate).clamp_(min=0.01)

    return step, lambda v: torch.relu(v @ posterior())


STEPS = {"rbm": rbm_step, "dae": dae_step, "rfn": rfn_step}


def seconds_an_epoch(layer, x, units, batch_size, compiled=False, repeats=3):
    x, step = torch.from_numpy(x).to(DEVICE), STEPS[layer](x.shape[1], units)[0]
    step = torch.compile(step, mode="max-autotune") if compiled else step

    def epoch():
        if batch_size == len(x):
            step(x)
        else:
            order = torch.randperm(len(x), device=DEVICE)
            for batch in order[: len(x) - len(x) % batch_size].view(-1, batch_size):
                step(x[batch])
        x[0, 0].item()  # Waits for the device.

    return median_seconds(epoch, repeats)


def trained(layer, x, config):
    """An encoder of NumPy rows, after the batches and rates that layerzoo took for this config."""
    x, options, origin = torch.from_numpy(x).to(DEVICE), {}, 0
    if layer == "rfn":
        options = {"rate": config["learning_rate"], "noise_rate": config["noise_rate"]}
        origin = x[:10_000].median(0).values
    step, encode = STEPS[layer](x.shape[1], config["units"], **options)
    orders = (torch.randperm(len(x), device=DEVICE) for _ in range(config["epochs"]))
    batches = [batch for order in orders for batch in order.split(config["batch_size"])]
    for done, batch in enumerate(batches):
        step(x[batch] - origin if layer == "rfn" else x[batch], done / len(batches))
    return lambda rows: encode(torch.from_numpy(rows).to(DEVICE) - origin).cpu().numpy()
