"""One level of a stack: a layer, and what adapts the level below to it."""

import math
from typing import Any

import keras
import msgspec

from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.building import build_layer, config_of
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import HasDecoder, PretrainableLayer, Tensor, Variable
from layerzoo.layers.sparse import Entries, SparseCodes
from layerzoo.layers.sparse_batch import SparseBatch
from layerzoo.models.counts import METHODS, CountScaling
from layerzoo.models.scaling import Scaling
from layerzoo.ops import densify
from layerzoo.profile import Profile
from layerzoo.records import StageRecord

type LayerClass = type[PretrainableLayer]


class Stage(keras.layers.Layer):
    """A built layer, behind its scaling.

    Attributes:
        width: The columns of its codes.
        decoder: A copy of the layer that only decodes, if the record says `"untied"`.
    """

    def __init__(self, record: StageRecord, width: int, encoder: PretrainableLayer) -> None:
        super().__init__()
        self.record, self.width = record, width
        kind: Any = CountScaling if record.scaling in METHODS.values() else Scaling
        self.scaling: Any = kind(record.scaling, record.input.columns)
        self.encoder: PretrainableLayer = encoder
        untied = record.decoder == "untied"
        self.decoder = build_layer(type(encoder), record.config, record.input) if untied else None
        self.build((None, record.input.columns))

    def build(self, input_shape: tuple[int | None, int]) -> None:
        """Its parts are built already. Keras notes the call, and only then shows its shape."""

    @classmethod
    def around(cls, layer: PretrainableLayer, rows: Profile, width: int, scaling: Any) -> Stage:
        """The stage of a layer that was built for these rows."""
        entry, name = registry.entry_of(type(layer)), type(layer).__name__
        record = StageRecord(
            entry.name, entry.package, config_of(layer), rows, scaling, "own", name
        )
        return cls(record, width, layer)

    @classmethod
    def of(cls, record: StageRecord, width: int, layer_class: LayerClass | None) -> Stage:
        """The stage that a record describes, with fresh weights."""
        layer_class = layer_class or registry.stored_class(record)
        return cls(record, width, build_layer(layer_class, record.config, record.input))

    @property
    def output_profile(self) -> Profile:
        hints = hints_of(self.encoder)
        return hints.output_profile(hints.input_profile)

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        """Of a batch of examples. Keras's `summary` shows it."""
        inside = self.record.input.positions if not self.output_profile.shape else ()
        return (None, *(self.output_profile.positions or inside), self.width)

    @property
    def is_sparse(self) -> bool:
        """Whether its codes are."""
        return bool(self.output_profile.entries)

    @property
    def holds_rows(self) -> bool:
        """With a unit for each training row, a layer may learn to copy them."""
        only_arranges = self.output_profile.positions or self.output_profile.shape
        is_wide = self.width >= self.record.input.rows and not only_arranges
        return hints_of(self.encoder).stores_training_rows or is_wide

    @property
    def takes_ragged_rows(self) -> bool:
        return bool(hints_of(self.encoder).input_profile.filled)

    @property
    def positions(self) -> int:
        """How many rows it gets for each example: one, or an image's patches."""
        return math.prod(self.record.input.positions)

    def working_bytes(self, ragged: bool = False) -> int:
        """For each example. A layer that was trained on ragged rows may also get dense ones."""
        dense_copies = 0 if ragged or not self.takes_ragged_rows else 8 * self.record.input.columns
        return self.positions * hints_of(self.encoder).working_bytes() + dense_copies

    def prepare(self, x: Any) -> Any:
        """The codes from below, as the layer wants them."""
        if isinstance(x, Entries):
            x = SparseBatch(x, self.record.input.columns)
        elif isinstance(x, SparseCodes):
            if hints_of(self.encoder).accepts_sparse:
                return x
            x = densify(x, self.record.input.columns)
        return self.scaling.call(x)

    def call(self, x: Any) -> Any:
        return self.encoder.call(self.prepare(x))

    def decode(self, h: Tensor, scaled: bool = False) -> Tensor:
        """The codes from below that would give `h`; if `scaled`, as the layer would get them."""
        decoder = self.decoder or self.encoder
        assert isinstance(decoder, HasDecoder)
        return decoder.decode(h) if scaled else self.scaling.invert(decoder.decode(h))

    @property
    def decodes(self) -> bool:
        return isinstance(self.encoder, HasDecoder) and self.record.decoder != "stale"

    def check_decodes(self, number: int) -> None:
        where = f"Layer {number} ({self.record.layer})"
        if not isinstance(self.encoder, HasDecoder):
            raise LayerzooError(
                f"{where} cannot decode. Use a stack in which every layer has a decoder."
            )
        if self.record.decoder == "stale":
            raise LayerzooError(
                f"{where} cannot decode, since fine-tuning moved its encoder. "
                "Use the pretrained stack, or fine-tune with the task 'reconstruct'."
            )

    def tuned_weights(self) -> list[Variable]:
        """The weights that fine-tuning may move."""
        decoding = hints_of(self.decoder).learned_weights if self.decoder else []
        return [weight for weight in self.encoder.weights if weight.trainable] + decoding

    def named_weights(self) -> dict[str, Variable]:
        """The stored weights. One without a name of its own goes by its position."""
        named: dict[str, Variable] = {}
        parts: dict[str, Any] = {
            "scaling": self.scaling,
            "encoder": self.encoder,
            "decoder": self.decoder,
        }
        for part, layer in parts.items():
            for position, weight in enumerate(hints_of(layer).stored_weights if layer else ()):
                key = f"{part}.{weight.name}"
                anonymous = weight.name.startswith("variable") or key in named
                named[f"{part}.{position}" if anonymous else key] = weight
        return named

    def take_weights(self, other: Stage) -> None:
        """A decoder that the other lacks starts as its encoder."""
        theirs = other.named_weights()
        for name, weight in self.named_weights().items():
            source = name if name in theirs else name.replace("decoder.", "encoder.", 1)
            weight.assign(theirs[source].value)

    def copy(self, **changes: Any) -> Stage:
        """An independent stage with the same weights."""
        record = msgspec.structs.replace(self.record, **changes)
        twin = Stage.of(record, self.width, type(self.encoder))
        twin.take_weights(self)
        return twin
