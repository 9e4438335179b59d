"""A denoising autoencoder on MNIST, beside the same network in Keras's `fit`."""

import layerzoo as lz
from tests.benchmarks.common import epoch_seconds, header, images, row, unit
from tests.benchmarks.peers import keras_dae
from tests.benchmarks.rbm import probe

EPOCHS = 3


def speed():
    x = images()[0]
    stack = lz.pretrain(f"dae:units=1024,batch_size=128,epochs={EPOCHS}", x)
    (seconds, compiling), (peer_loss, peer_seconds) = (
        epoch_seconds(stack),
        keras_dae(unit(x), stack[0].get_config(), EPOCHS),
    )
    header("Seconds an epoch", "Keras", "Ratio", "Compiling", "Loss", "Keras's")
    row(
        seconds,
        peer_seconds,
        peer_seconds / seconds,
        compiling,
        stack.provenance.runs[0].curves["loss"][-1],
        peer_loss,
    )


PARTS = {"speed": speed, "probe": lambda: probe("dae:units=1024")}
