import numpy as np
from keras import ops

import layerzoo as lz


class KMeans(lz.LayerBase):
    """Mini-batch k-means. A code says how much nearer than average each centre is."""

    learning_rate = 0.1

    def __init__(self, units: int = 64, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape):
        self.centres = self.add_weight(shape=(self.units, input_shape[-1]), name="centres")

    def call(self, x):
        distances = ops.sqrt(self.squared_distances(x) + 1e-3)
        return ops.relu(ops.mean(distances, axis=1, keepdims=True) - distances)

    def pretrain_start(self, data):
        self.centres.assign(np.resize(data.sample(self.units), self.centres.shape))

    def pretrain_step(self, x):
        distances = self.squared_distances(x)
        members = ops.one_hot(ops.argmin(distances, axis=1), self.units)
        counts = ops.sum(members, axis=0)[:, None]
        pull = ops.matmul(ops.transpose(members), x) - counts * self.centres
        self.centres.assign_add(self.learning_rate * pull / ops.maximum(counts, 1))
        return {"loss": ops.mean(ops.min(distances, axis=1))}

    def squared_distances(self, x):
        squares = ops.sum(x * x, axis=1, keepdims=True) + ops.sum(ops.square(self.centres), axis=1)
        return ops.relu(squares - 2 * ops.matmul(x, ops.transpose(self.centres)))


@lz.hookimpl
def layerzoo_layers():
    return {"kmeans": KMeans}
