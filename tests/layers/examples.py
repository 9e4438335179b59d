"""Layers as their authors would write them."""

import keras
from keras import ops

import layerzoo as lz


class Sound(lz.LayerBase):
    epochs = 2

    def __init__(self, units=3, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape):
        self.kernel = self.add_weight(
            shape=(input_shape[-1], self.units), initializer="glorot_uniform"
        )

    def call(self, x):
        return ops.tanh(ops.matmul(x, self.kernel))

    def pretrain_loss(self, x):
        return ops.mean(ops.square(ops.matmul(Sound.call(self, x), ops.transpose(self.kernel)) - x))


class Plain(keras.layers.Layer):
    """It keeps the protocol with no help from `LayerBase`, and gives no hints."""

    def __init__(self, width=3, **kwargs):
        super().__init__(**kwargs)
        self.width = width

    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(input_shape[-1], self.width))

    def call(self, x):
        return ops.matmul(x, self.kernel)

    def decode(self, h):
        return ops.matmul(h, ops.transpose(self.kernel))

    def pretrain_loss(self, x):
        return ops.mean(ops.square(self.decode(self.call(x)) - x))
