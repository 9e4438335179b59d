"""Each row's nearest others, by a search of all pairs in float32."""

import keras
import numpy as np
from keras import ops

from layerzoo.data import Rows
from layerzoo.engine.rowwise import Rowwise
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.ranking import top_k

_LONGEST_RUN = 32


def nearest_others(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each row's `count` nearest others in rising order, and their positions."""
    size = len(points)
    points = (points - points.mean(axis=0, dtype="float64")).astype("float32")
    run = min(_LONGEST_RUN, size // (count + 1))
    spare, squares = (0, -size % run), np.square(points).sum(axis=1)
    others = keras.Variable(np.pad(points, (spare, (0, 0))).T)
    offsets = keras.Variable(np.pad(-squares / 2, spare, constant_values=-np.inf))

    def search(x: Tensor) -> list[Tensor]:
        return list(top_k(ops.matmul(x, others) + offsets, count + 1, run))

    batches = Rowwise(search, [others, offsets], 2 * size).batches(Rows(points), "neighbours")
    scores, found = map(np.concatenate, zip(*batches, strict=True))
    # A row finds itself, unless it has so many copies that they take every place.
    is_itself = found == np.arange(size)[:, None]
    is_itself[:, -1] |= ~is_itself.any(axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] - 2 * scores, 0))
    return distances[~is_itself].reshape(size, count), found[~is_itself].reshape(size, count)
