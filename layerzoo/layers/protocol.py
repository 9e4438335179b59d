"""All that the stacker knows of a layer."""

from collections.abc import Iterator
from typing import Any, Literal, Protocol, runtime_checkable

from layerzoo.profile import Profile

Tensor = Any
InputRange = Literal["any", "unit", "standard"]


@runtime_checkable
class PretrainableLayer(Protocol):
    """A Keras layer that can be trained without labels. `LayerBase` supplies the defaults.

    A layer learns through at least one of these methods:

    - `pretrain_step(x)` makes one update, by assigning to variables, and returns a dict of scalars.
    - `pretrain_loss(x)` returns a scalar, which the core differentiates and optimises.
    - `pretrain_start(data)` and `pretrain_end(data)` run once, eagerly, on a `TrainingData`.

    If it has `decode(h)`, which maps codes back to its input, its stack can be inverted.
    """

    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    seed: int | None

    input_profile: Profile
    """Set by the core before `build`."""

    input_range: InputRange
    """What the stack must deliver: values in [0, 1], standardised columns, or anything."""

    accepts_sparse: bool
    """Whether sparse codes arrive as `SparseCodes`. Otherwise each batch is made dense."""

    differentiable: bool
    """Whether fine-tuning can pass a gradient through `call`."""

    stores_training_rows: bool
    """Whether whoever has the weights can read training rows from them."""

    def build(self, input_shape: tuple[int | None, int]) -> None:
        """Create all state."""

    def call(self, x: Tensor) -> Tensor:
        """Encode. Deterministic, row by row, and changes nothing."""

    def get_config(self) -> dict[str, Any]:
        """The options that make this layer again, as JSON values."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PretrainableLayer":
        """A new, untrained layer with these options."""

    def defaults_for(self, profile: Profile) -> dict[str, Any]:
        """Values, suited to this input, for the options that were left at `None`."""

    def output_profile(self, profile: Profile) -> Profile:
        """The codes that this input would give. Raises if the options cannot work on it."""

    def memory_needed(self, profile: Profile) -> dict[str, float]:
        """The bytes that training needs, under the options that would lower them."""

    def rows_needed(self, profile: Profile) -> int:
        """How many rows the layer learns from. If all layers need few, the stacker samples."""

    def working_bytes(self) -> int:
        """The memory that `call` uses for each row, which sizes the batches of `transform`."""


class TrainingData(Protocol):
    """A layer's input, already scaled. Rows come as NumPy arrays, or `SparseCodes` of them."""

    def __len__(self) -> int: ...

    def take(self, indices: Any) -> Any:
        """The rows at these positions."""

    def sample(self, n: int) -> Any:
        """`n` distinct rows in a seeded random order, or all rows if there are fewer."""

    def batches(self) -> Iterator[Any]:
        """Every row once, in order."""

    def codes(self) -> Any:
        """The layer's codes of all rows, as it encodes now.

        `pretrain_end` may change them in place and return them, which saves the stacker a pass.
        """


def trains_by_steps(layer: object) -> bool:
    """Whether a layer, or a layer class, has a step for the engine to run."""
    return hasattr(layer, "pretrain_step") or hasattr(layer, "pretrain_loss")
