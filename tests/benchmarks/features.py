"""The time to good features of MNIST, beside PyTorch on the same batches.

Each side trains afresh for 1, 2, 4, 8 and 16 epochs, until its codes are good. Compiling counts.
"""

import functools

from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import StandardScaler

import layerzoo as lz
from tests.benchmarks import torch_peers
from tests.benchmarks.common import Measured, header, images, row, unit

UNITS, EPOCHS, PROBE_ROWS, GOOD_ERROR = 512, (1, 2, 4, 8, 16), 20_000, 0.06


def probe_error(encode):
    x, y, test, test_labels = images()
    scaler = StandardScaler(with_mean=False)
    probe = RidgeClassifier().fit(
        scaler.fit_transform(encode(unit(x[:PROBE_ROWS]))), y[:PROBE_ROWS]
    )
    return 1 - probe.score(scaler.transform(encode(unit(test))), test_labels)


def until_good(train):
    """The epochs, seconds and error of the first training that is good, or else of the last."""
    for epochs in EPOCHS:
        with Measured() as run:
            encode = train(epochs)
        if (error := probe_error(encode)) <= GOOD_ERROR:
            break
    return epochs, run.seconds, f"{error:.1%}"


def family(layer):
    x = unit(images()[0])
    # Both libraries load their parts on first use, which is not timed.
    config = lz.pretrain(f"{layer}:units={UNITS},epochs=1", x[:5000])[0].get_config()
    torch_peers.trained(layer, x[:5000], config)

    def ours(epochs):
        return lz.pretrain(f"{layer}:units={UNITS},epochs={epochs}", x).transform

    def peer(epochs):
        steps = epochs * -(-len(x) // config["batch_size"])
        return torch_peers.trained(layer, x, config | {"epochs": epochs, "noise_rate": 1 / steps})

    header("Layer", "Epochs", "Seconds", "Error", "PyTorch's epochs", "Seconds", "Error")
    row(layer, *until_good(ours), *until_good(peer))


PARTS = {layer: functools.partial(family, layer) for layer in ("rfn", "rbm", "dae")}
