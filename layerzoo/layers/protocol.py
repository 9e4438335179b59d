"""What the core needs of a layer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

Tensor = Any
Variable = Any


@runtime_checkable
class PretrainableLayer(Protocol):
    """A Keras layer that can be trained without labels.

    It has at least one way to learn: `pretrain_step`, `pretrain_loss`, `pretrain_start` or
    `pretrain_end`. With `decode`, its stack can be inverted, and with `anomaly` it says how odd a
    row is. All else is an optional hint, listed with its default in `lz.Hints`. `lz.LayerBase` is a
    convenience, and not required.
    """

    def build(self, input_shape: tuple[int | None, int]) -> None:
        """Create all state."""

    def call(self, x: Tensor) -> Tensor:
        """Encode. Deterministic, row by row, and changes nothing."""

    def get_config(self) -> dict[str, Any]:
        """The options that make this layer again, as JSON values."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A new, untrained layer with these options."""

    @property
    def weights(self) -> Sequence[Variable]:
        """What it has learnt. Keras supplies this."""

    @property
    def variables(self) -> Sequence[Variable]:
        """Its weights and its random state. Keras supplies this."""


class TrainingData(Protocol):
    """A layer's input, already scaled. Rows come as NumPy arrays, unless it takes sparse ones."""

    def __len__(self) -> int: ...

    def take(self, indices: Any) -> Any:
        """The rows at these positions."""

    def sample(self, n: int) -> Any:
        """`n` distinct rows in a seeded random order, or all rows if there are fewer."""

    def batches(self) -> Iterator[Any]:
        """Every row once, in order."""

    def codes(self) -> Any:
        """The layer's codes of all rows, as it encodes now."""

    def apply(self, function: Callable[[Any], Any], indices: Any) -> Any:
        """A function of a batch, compiled like `call`, over the rows at these positions."""


@runtime_checkable
class HasStep(Protocol):
    def pretrain_step(self, x: Tensor) -> Mapping[str, Tensor]:
        """Make one update, by assigning to variables. Returns scalars, which become curves."""


@runtime_checkable
class HasLoss(Protocol):
    def pretrain_loss(self, x: Tensor) -> Tensor | Mapping[str, Tensor]:
        """A scalar for the core to lower. Named terms are summed, unless one is called `loss`."""


@runtime_checkable
class HasStart(Protocol):
    def pretrain_start(self, data: TrainingData) -> None:
        """Runs once, eagerly, before any step."""


@runtime_checkable
class HasEnd(Protocol):
    def pretrain_end(self, data: TrainingData) -> Any:
        """Runs once, eagerly, at the end. Returning the codes of all rows saves the core a pass."""


@runtime_checkable
class HasDecoder(Protocol):
    def decode(self, h: Tensor) -> Tensor:
        """Map codes back to the layer's input."""


@runtime_checkable
class HasAnomaly(Protocol):
    def anomaly(self, x: Tensor) -> Tensor:
        """One score for each row, higher for an odder one, in place of the error of `decode`."""


def trains_by_steps(layer: object) -> bool:
    """Whether a layer, or a layer class, has a step for the engine to run."""
    return isinstance(layer, HasStep | HasLoss)


def can_learn(layer: object) -> bool:
    return isinstance(layer, HasStep | HasLoss | HasStart | HasEnd)
