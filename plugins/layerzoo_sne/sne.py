"""A neighbour layout, after van der Maaten and Hinton, "Visualizing Data using t-SNE"."""

from typing import Annotated, Any

import keras
import msgspec
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, Option, Positive
from layerzoo_sne import forces, graph, placing
from layerzoo_sne.landmarks import Landmarks, Similarity

# A step's program grows with the dimensions, and more than these add nothing to a map.
Dimensions = Annotated[int, msgspec.Meta(ge=1, le=100)]

# Placing a row costs a product with every landmark, so their number and their bytes are limited.
_MOST_LANDMARKS, _LANDMARK_BYTES = 30_000, 2**27
# On small data a row has fewer neighbours, or all rows would be tied to all.
_NEIGHBOURS, _ROWS_A_NEIGHBOUR, _FEWEST_NEIGHBOURS = 15, 4, 2
# A landmark is also tied to some that name it as their neighbour.
_TIES_A_NEIGHBOUR = 4 / 3
_OUTLINE_AXES = 16
_TINY = 1e-12

# The schedule was chosen on twelve real data sets, for neighbours, shape and clusters together.
_MOVES_AN_EPOCH = 10
# More repelling points make a move less noisy. On a large map that would cost more than it gives.
_REPELLING_POINTS, _REPELLING_POINTS_IF_LARGE, _LARGE_MAP = 128, 64, 10_000
# More epochs keep a few more neighbours, so small data gets more of them.
_ROW_EPOCHS, _FEWEST_EPOCHS, _MOST_EPOCHS = 270_000, 40, 80
_MOMENTUM, _ENERGY_DECAY = 0.8, 0.95
# Until each share of the training, attraction is at least this strong, so that clusters gather.
_EARLY_ATTRACTION = {0.12: 8.0, 0.3: 2.0}
_LATE_ATTRACTION, _REPULSION_BY_DISTANCE, _ANCHORING = 1.3, 0.72, 0.15


class SNE(lz.LayerBase):
    """A map in which each row lies among its neighbours.

    A sample of the rows, the landmarks, is laid out by the gradient of t-SNE, with a weak pull
    towards their principal components. Any row is then placed where its nearest landmarks lie
    densest. That depends on the row alone, so it lands in the same place in every batch.

    Args:
        units: The dimensions of the map.
        gaps: Above 1, clusters draw together and the gaps between them widen. Below 1, they
            spread out and show more of their detail.
        landmarks: How many rows are laid out and kept. By default up to 30,000.
        similarity: With `"cosine"`, neighbours are found by the angle between rows.
        whiten: In finding neighbours, 0 keeps each column's variance, and 1 makes all the same.

    Attributes:
        points: The landmarks' places, of shape (units, landmarks).
    """

    batch_size = None
    learning_rate = 2.0
    elementwise = keeps_proportions = True
    differentiable = False
    stores_training_rows = True

    def __init__(
        self,
        units: Dimensions = 2,
        gaps: Positive = 1.0,
        landmarks: Count | None = None,
        similarity: Similarity = "euclidean",
        whiten: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.gaps, self.similarity = units, gaps, similarity
        self.most_landmarks, self.whiten = landmarks, whiten

    @classmethod
    def options(cls) -> dict[str, Option]:
        """All landmarks move at once, so there is no `batch_size`."""
        return {name: option for name, option in super().options().items() if name != "batch_size"}

    def rows_needed(self, profile: lz.Profile) -> int:
        usual = min(_MOST_LANDMARKS, max(_NEIGHBOURS, _LANDMARK_BYTES // profile.row_bytes))
        return min(profile.rows, self.most_landmarks or usual)

    def epochs_for(self, rows: int) -> int:
        return self.epochs or int(np.clip(_ROW_EPOCHS // rows, _FEWEST_EPOCHS, _MOST_EPOCHS))

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        moving = 8 * _REPELLING_POINTS * (self.units + 2)
        return {"landmarks": self.rows_needed(profile) * (8 * profile.row_bytes + moving)}

    def working_bytes(self) -> int:
        pairs = 8 * self.units * self.landmarks.count**2
        return super().working_bytes() + 4 * self.landmarks.size + pairs

    def build(self, input_shape: tuple[int | None, int]) -> None:
        size = self.rows_needed(self.input_profile)
        neighbours = min(_NEIGHBOURS, max(_FEWEST_NEIGHBOURS, size // _ROWS_A_NEIGHBOUR))
        # One more, since a landmark finds itself first.
        count = min(neighbours + 1, size)
        self.landmarks = Landmarks(size, count, input_shape[-1], self.similarity)
        fixed = {"initializer": "ones", "trainable": False}
        self.points = self.add_weight(shape=(self.units, size), name="points", **fixed)
        self.reaches = self.add_weight(shape=(size,), name="reaches", **fixed)
        self.trust = self.add_weight(shape=(size,), name="trust", **fixed)

        def scratch(name: str, rows: int, dtype: str = "float32") -> keras.Variable:
            return self.add_pretrain_weight((rows, size), name=name, stored=False, dtype=dtype)

        ties = round(_TIES_A_NEIGHBOUR * neighbours)
        self.partners, self.strengths = (
            scratch("partners", ties, "int32"),
            scratch("strengths", ties),
        )
        self.outline = scratch("outline", max(_OUTLINE_AXES, self.units))
        self.velocity, self.energy = scratch("velocity", self.units), scratch("energy", 1)
        self.numbers = scratch("numbers", 1, "int32")

    def call(self, x: Tensor) -> Tensor:
        distances, nearest = self.landmarks.call(x)
        places = ops.take(ops.transpose(self.points), nearest, axis=0)
        trust, reaches = (ops.take(v, nearest, axis=0) for v in (self.trust, self.reaches))
        return placing.place(distances, trust, places, reaches)

    def anomaly(self, x: Tensor) -> Tensor:
        """The mean distance to the nearest landmarks."""
        return ops.mean(ops.sqrt(self.landmarks.call(x)[0]), axis=1)

    def pretrain_start(self, data: lz.TrainingData) -> None:
        size, seed = self.landmarks.size, self.seed or 0
        chosen = np.random.default_rng(seed).choice(len(data), size, replace=False)
        rows = data.take(chosen)
        numbers = self.landmarks.store(rows, self.whiten)
        self.numbers.assign(numbers[None, np.argsort(chosen)].astype("int32"))
        first = np.unique(numbers, return_index=True)[1]
        found = data.apply(self.landmarks.call, chosen[first])
        distances, nearest = (part[:, 1 : len(first)] for part in found)
        partners, strengths = graph.ties(distances, nearest, self.partners.shape[0])
        outline = graph.outline(rows[first], self.outline.shape[0], seed)

        # Where rows repeat, slots are left over. Each shadows a landmark, and is never found.
        slots = np.arange(size) % len(first)
        self.partners.assign(partners[:, slots])
        self.strengths.assign(strengths[:, slots])
        self.outline.assign(outline[:, slots])
        self.points.assign(outline[: self.units, slots] / (outline[0].std() or 1))
        if self.similarity == "cosine" and distances.size:
            # Among many directions some rows are hubs, close to all, and so say little about any.
            self.trust.assign(distances.mean(axis=1)[slots] + _TINY)

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        """Move all landmarks a few times. `pretrain_start` has taken what is needed of the rows."""
        moves = _MOVES_AN_EPOCH * self.epochs_for(self.landmarks.size)
        before = self.points.value

        def move(i: Tensor, state: list[Tensor]) -> list[Tensor]:
            points, velocity, energy = state
            done = ops.round(self.progress * moves) + ops.cast(i, "float32")
            progress = done / moves
            gradient = self._gradient(points, progress, ops.cast(done, "int32"))
            # Adam, with one scale for all of a point's coordinates, so that no axis is favoured.
            velocity += (1 - _MOMENTUM) * (gradient - velocity)
            energy += (1 - _ENERGY_DECAY) * (ops.mean(gradient**2, axis=0, keepdims=True) - energy)
            scale = ops.sqrt(energy / (1 - _ENERGY_DECAY ** (done + 1))) + _TINY
            rate = self.learning_rate * (1 - progress)
            return [points - rate * velocity / scale, velocity, energy]

        state = [self.points, self.velocity, self.energy]
        moved = ops.fori_loop(0, _MOVES_AN_EPOCH, move, [variable.value for variable in state])
        for variable, value in zip(state, moved, strict=True):
            variable.assign(value)
        return {"movement": ops.mean(ops.abs(moved[0] - before))}

    def pretrain_end(self, data: lz.TrainingData) -> np.ndarray | None:
        numbers, points = np.asarray(self.numbers)[0], np.asarray(self.points).T
        reaches = placing.reaches(points[: numbers.max() + 1], self.landmarks.count)
        self.reaches.assign(np.resize(reaches, len(points)))
        # A landmark is placed on its own point.
        return points[numbers] if len(numbers) == len(data) else None

    def _gradient(self, points: Tensor, progress: Tensor, move: Tensor) -> Tensor:
        size, strength = self.landmarks.size, self.gaps * _LATE_ATTRACTION
        for until, least in _EARLY_ATTRACTION.items():
            strength = ops.maximum(strength, ops.where(progress < until, least, 0.0))
        # The landmarks are in random order, so any run of them is a fair sample.
        count = min(size, _REPELLING_POINTS_IF_LARGE if size > _LARGE_MAP else _REPELLING_POINTS)
        others = (move * count + ops.arange(count, dtype="int32")) % size
        return (
            strength * forces.attraction(points, self.partners, self.strengths)
            - forces.repulsion(points, others, self.outline, _REPULSION_BY_DISTANCE)
            + _ANCHORING * forces.anchoring(points, self.outline[: self.units])
        )
