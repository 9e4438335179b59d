"""A neighbour layout, after van der Maaten and Hinton, "Visualizing Data using t-SNE"."""

from typing import Annotated, Any

import keras
import msgspec
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Count, Option, Positive
from layerzoo_sne import forces, graph
from layerzoo_sne.landmarks import Landmarks, Similarity, pick

# A step's program grows with the dimensions, and more than these add nothing to a map.
Dimensions = Annotated[int, msgspec.Meta(ge=1, le=100)]

# Placing a row costs a product with every landmark, so their number and their bytes are limited.
_MOST_LANDMARKS, _LANDMARK_BYTES = 30_000, 2**27
# On small data a row has fewer neighbours, or all rows would be tied to all.
_NEIGHBOURS, _ROWS_A_NEIGHBOUR, _FEWEST_NEIGHBOURS = 15, 4, 2
# A landmark is also tied to some that name it as their neighbour.
_TIES_A_NEIGHBOUR = 4 / 3
_OUTLINE_AXES = 16

# The schedule was chosen on twelve real data sets, for neighbours, shape and clusters together.
_MOVES_AN_EPOCH, _REPELLING_POINTS = 10, 64
_MOMENTUM, _ENERGY_DECAY = 0.8, 0.95
# Until each share of the training, attraction is at least this strong, so that clusters gather.
_EARLY_ATTRACTION = {0.15: 6.0, 0.35: 2.0}
_LATE_ATTRACTION, _REPULSION_BY_DISTANCE, _ANCHORING = 1.2, 0.7, 0.2

# Neighbours that lie within about this distance in the map count as one place for a new row.
_REACH, _SHIFTS = 0.6, 3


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
        similarity: With `"cosine"`, the length of a row does not count.

    Attributes:
        points: The landmarks' places, of shape (units, landmarks).
    """

    batch_size = None
    learning_rate = 1.0
    usual_epochs, min_steps = 30, 0
    elementwise = True
    differentiable = False
    stores_training_rows = True

    def __init__(
        self,
        units: Dimensions = 2,
        gaps: Positive = 1.0,
        landmarks: Count | None = None,
        similarity: Similarity = "euclidean",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.gaps, self.similarity = units, gaps, similarity
        self.most_landmarks = landmarks

    @classmethod
    def options(cls) -> dict[str, Option]:
        """All landmarks move at once, so there is no `batch_size`."""
        return {name: option for name, option in super().options().items() if name != "batch_size"}

    def rows_needed(self, profile: lz.Profile) -> int:
        usual = min(_MOST_LANDMARKS, max(_NEIGHBOURS, _LANDMARK_BYTES // profile.row_bytes))
        return min(profile.rows, self.most_landmarks or usual)

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        moving = 8 * _REPELLING_POINTS * (self.units + 2)
        return {"landmarks": self.rows_needed(profile) * (8 * profile.row_bytes + moving)}

    def working_bytes(self) -> int:
        placing = 8 * self.units * self.landmarks.count**2
        return super().working_bytes() + 8 * self.landmarks.size + placing

    def build(self, input_shape: tuple[int | None, int]) -> None:
        size = self.rows_needed(self.input_profile)
        neighbours = min(_NEIGHBOURS, max(_FEWEST_NEIGHBOURS, size // _ROWS_A_NEIGHBOUR))
        # One more, since a landmark finds itself first.
        count = min(neighbours + 1, size)
        self.landmarks = Landmarks(size, count, input_shape[-1], self.similarity)
        self.points = self.add_weight(
            shape=(self.units, size), initializer="zeros", name="points", trainable=False
        )

        def scratch(name: str, rows: int, dtype: str = "float32") -> keras.Variable:
            return self.add_pretrain_weight((rows, size), name=name, stored=False, dtype=dtype)

        ties = round(_TIES_A_NEIGHBOUR * neighbours)
        self.partners, self.strengths = scratch("partners", ties, "int32"), scratch("strengths", ties)
        self.outline = scratch("outline", max(_OUTLINE_AXES, self.units))
        self.velocity, self.energy = scratch("velocity", self.units), scratch("energy", 1)

    def call(self, x: Tensor) -> Tensor:
        distances, nearest = self.landmarks.call(x)
        # A landmark that is the row itself takes all the weight.
        weights = (distances[:, :1] + 1e-12) / (distances + 1e-12)
        places = ops.take(ops.transpose(self.points), nearest, axis=0)
        axes = ops.unstack(places, axis=2)

        # A plain mean would leave a row between clusters. So it starts at the densest neighbour,
        # and climbs from there by mean shift.
        crowding = _closeness([axis[:, :, None] - axis[:, None, :] for axis in axes])
        densest = ops.top_k(ops.sum(crowding * weights[:, None, :], axis=2), 1)[1]
        point = [pick(axis, densest) for axis in axes]
        for _ in range(_SHIFTS):
            pulls = weights * _closeness([a - p for a, p in zip(axes, point, strict=True)]) ** 2
            pulls = pulls / ops.sum(pulls, axis=1, keepdims=True)
            point = [ops.sum(pulls * axis, axis=1, keepdims=True) for axis in axes]
        return ops.concatenate(point, axis=1)

    def pretrain_start(self, data: lz.TrainingData) -> None:
        size, seed = self.landmarks.size, self.seed or 0
        chosen = np.random.default_rng(seed).choice(len(data), size, replace=False)
        first, rows = self.landmarks.store(data.take(chosen), self.input_profile.groups)
        found = data.apply(self.landmarks.call, chosen[first])
        distances, nearest = (part[:, 1 : len(first)] for part in found)
        partners, strengths = graph.ties(distances, nearest, self.partners.shape[0])
        outline = graph.outline(rows, self.outline.shape[0], seed)

        # Where rows repeat, slots are left over. Each shadows a landmark, and is never found.
        slots = np.arange(size) % len(first)
        self.partners.assign(partners[:, slots])
        self.strengths.assign(strengths[:, slots])
        self.outline.assign(outline[:, slots])
        self.points.assign(outline[: self.units, slots] / (outline[0].std() or 1))

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        """Move all landmarks a few times. `pretrain_start` has taken what is needed of the rows."""
        moves = _MOVES_AN_EPOCH * self.epochs_for(self.landmarks.size)
        before = self.points.value

        def move(i: Tensor, state: list[Tensor], rng: Any) -> list[Tensor]:
            points, velocity, energy = state
            progress = self.progress + ops.cast(i, "float32") / moves
            gradient = self._gradient(points, progress, rng)
            # Adam, with one scale for all of a point's coordinates, so that no axis is favoured.
            velocity += (1 - _MOMENTUM) * (gradient - velocity)
            energy += (1 - _ENERGY_DECAY) * (ops.mean(gradient**2, axis=0, keepdims=True) - energy)
            scale = ops.sqrt(energy / (1 - _ENERGY_DECAY ** (progress * moves + 1))) + 1e-12
            rate = self.learning_rate * (1 - progress)
            return [points - rate * velocity / scale, velocity, energy]

        state = [self.points, self.velocity, self.energy]
        moved = lz.ops.repeat(_MOVES_AN_EPOCH, move, [v.value for v in state], self.rng)
        for variable, value in zip(state, moved, strict=True):
            variable.assign(value)
        return {"movement": ops.mean(ops.abs(moved[0] - before))}

    def _gradient(self, points: Tensor, progress: Tensor, rng: Any) -> Tensor:
        size, strength = self.landmarks.size, self.gaps * _LATE_ATTRACTION
        for until, least in _EARLY_ATTRACTION.items():
            strength = ops.maximum(strength, ops.where(progress < until, least, 0.0))
        # The landmarks are in random order, so any run of them is a fair sample.
        start = keras.random.randint((), 0, size, seed=rng)
        others = (start + ops.arange(min(_REPELLING_POINTS, size), dtype="int32")) % size
        return (
            strength * forces.attraction(points, self.partners, self.strengths)
            - forces.repulsion(points, others, self.outline, _REPULSION_BY_DISTANCE)
            + _ANCHORING * forces.anchoring(points, self.outline[: self.units])
        )


def _closeness(steps: list[Tensor]) -> Tensor:
    return _REACH**2 / (_REACH**2 + sum(step * step for step in steps))
