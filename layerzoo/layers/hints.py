"""What a layer may say about itself, and what the core assumes where it does not."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from layerzoo.layers.protocol import PretrainableLayer, Variable
from layerzoo.profile import Profile

InputRange = Literal["any", "unit", "standard"]

# A weight, its gradient, Adam's two moments, and copies of them in flight, in float32.
_BYTES_A_WEIGHT = 28
# A value of a batch, its noisy copy, and the gradients of both.
_BYTES_A_VALUE = 16


class Hints:
    """The optional members of a layer, with their defaults.

    Attributes:
        input_range: What the stack must deliver: `"unit"` for values in [0, 1], `"standard"` for
            standardised columns, or `"any"`.
        keeps_proportions: Whether up to three raw columns of like spread, which may be coordinates,
            are scaled together, so that a shape is not stretched.
        accepts_sparse: Whether sparse codes arrive as `SparseCodes`, or each batch is made dense.
        accepts_sparse_batches: Whether raw rows that are mostly zero arrive as a `SparseBatch`.
        differentiable: Whether fine-tuning can pass a gradient through `call`.
        stores_training_rows: Whether training rows can be read from the weights.
        elementwise: Whether a step is mostly arithmetic on single cells, and few matrix products.
            XLA then speeds it up so much that it is always used.
        units: The width of the codes.
        epochs: Passes over the data. By default `usual_epochs`, or more if small data would
            otherwise get fewer than `min_steps` updates.
        batch_size: Rows in a step.
        learning_rate: The size of a step.
        input_profile: Set by the core before `build`.
        progress: A variable that the core raises from 0 to 1 over the training, for schedules.
    """

    input_range: InputRange = "any"
    keeps_proportions = False
    accepts_sparse = False
    accepts_sparse_batches = False
    differentiable = True
    stores_training_rows = False
    elementwise = False

    units: Any = None
    epochs: Any = None
    batch_size: Any = 128
    learning_rate: Any = 3e-3
    usual_epochs = 10
    min_steps = 1000

    input_profile = Profile(rows=0, columns=0)
    progress: Variable = None
    weights: Sequence[Variable]

    def defaults_for(self, profile: Profile) -> dict[str, Any]:
        """Values, suited to this input, for the options that were left at `None`."""
        return {}

    def output_profile(self, profile: Profile) -> Profile:
        """The codes that this input would give. Raise here if the options cannot work on it."""
        return Profile(profile.rows, self.units or profile.columns)

    def rows_needed(self, profile: Profile) -> int:
        """How many rows the layer learns from. If all layers need few, the stacker samples."""
        return profile.rows

    def epochs_for(self, rows: int) -> int:
        """The passes that these rows get."""
        steps_per_epoch = math.ceil(rows / (self.batch_size or rows))
        return self.epochs or max(self.usual_epochs, math.ceil(self.min_steps / steps_per_epoch))

    def memory_needed(self, profile: Profile) -> dict[str, float]:
        """The bytes that training needs, under the names of the options that would lower them."""
        units, batch = self.units or 0, min(self.batch_size or profile.rows, profile.rows)
        return {
            "units": _BYTES_A_WEIGHT * profile.columns * units,
            "batch_size": _BYTES_A_VALUE * batch * (profile.row_bytes / 4 + units),
        }

    def working_bytes(self) -> int:
        """The memory that `call` uses for each row, which sizes the batches of `transform`."""
        return 2 * self.input_profile.row_bytes + self.output_profile(self.input_profile).row_bytes

    @functools.cached_property
    def stored_weights(self) -> list[Variable]:
        """The weights that the zoo keeps."""
        return list(self.weights)

    @functools.cached_property
    def learned_weights(self) -> list[Variable]:
        """The weights that the gradient of `pretrain_loss` may move."""
        return [weight for weight in self.weights if weight.trainable]


def hints_of(layer: PretrainableLayer) -> Hints:
    """The layer's own hints where it has them, and otherwise the defaults."""
    if isinstance(layer, Hints):
        return layer
    hints = Hints()
    hints.weights = layer.weights
    own = (name for name in vars(Hints) if not name.startswith("_") and hasattr(layer, name))
    vars(hints).update({name: getattr(layer, name) for name in own})
    return hints
