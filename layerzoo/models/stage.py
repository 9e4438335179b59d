"""One level of a stack: a layer, and what adapts the level below to it."""

import dataclasses
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import msgspec

from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import SparseCodes
from layerzoo.models.scaling import Scaling
from layerzoo.ops import densify
from layerzoo.profile import Profile
from layerzoo.records import StageRecord


def profile_seen_by(layer: Any, profile: Profile) -> Profile:
    """A layer that takes no sparse codes gets them dense."""
    return (
        profile
        if layer.accepts_sparse
        else dataclasses.replace(profile, entries=None, one_hot=False)
    )


class Stage(keras.layers.Layer):
    """Builds the layer that a record describes, with fresh weights."""

    def __init__(self, record: StageRecord, layer_class: Any = None) -> None:
        super().__init__()
        self.record = record
        layer_class = layer_class or registry.stored_class(record.layer, record.package)
        self.scaling = Scaling(record.scaling, record.input.columns)
        self.encoder = self._build_layer(layer_class)
        self.decoder = self._build_layer(layer_class) if record.decoder == "untied" else None
        self.built = True

    def _build_layer(self, layer_class: Any) -> Any:
        with _seeded(self.record.config.get("seed")):
            layer = layer_class.from_config(self.record.config)
            layer.input_profile = profile_seen_by(layer, self.record.input)
            layer.build((None, self.record.input.columns))
        return layer

    @property
    def is_sparse(self) -> bool:
        """Whether its codes are."""
        return bool(self.encoder.output_profile(self.encoder.input_profile).entries)

    def prepare(self, x: Any) -> Any:
        """The codes from below, as the layer wants them."""
        if isinstance(x, SparseCodes):
            if self.encoder.accepts_sparse:
                return x
            x = densify(x, self.record.input.columns)
        return self.scaling.call(x)

    def call(self, x: Any) -> Any:
        return self.encoder.call(self.prepare(x))

    def decode(self, h: Tensor) -> Tensor:
        return self.scaling.invert((self.decoder or self.encoder).decode(h))

    def check_decodes(self, number: int) -> None:
        where = f"Layer {number} ({self.record.layer})"
        if not hasattr(self.encoder, "decode"):
            raise LayerzooError(
                f"{where} cannot decode. Use a stack in which every layer has a decoder."
            )
        if self.record.decoder == "stale":
            raise LayerzooError(
                f"{where} cannot decode, since fine-tuning moved its encoder. "
                "Use the pretrained stack, or fine-tune with the task 'reconstruct'."
            )

    def working_bytes(self) -> int:
        return self.encoder.working_bytes()

    def named_weights(self) -> dict[str, keras.Variable]:
        """The stored weights. One without a name of its own goes by its position."""
        named: dict[str, keras.Variable] = {}
        parts = {"scaling": self.scaling, "encoder": self.encoder, "decoder": self.decoder}
        for part, layer in parts.items():
            weights = [] if layer is None else getattr(layer, "stored_weights", layer.weights)
            for position, weight in enumerate(weights):
                key = f"{part}.{weight.name}"
                anonymous = weight.name.startswith("variable") or key in named
                named[f"{part}.{position}" if anonymous else key] = weight
        return named

    def copy(self, **changes: Any) -> "Stage":
        """An independent stage with the same weights. A new decoder starts as the encoder."""
        twin = Stage(msgspec.structs.replace(self.record, **changes), type(self.encoder))
        mine = self.named_weights()
        for name, weight in twin.named_weights().items():
            weight.assign(
                mine[name if name in mine else name.replace("decoder.", "encoder.", 1)].value
            )
        return twin


@contextmanager
def _seeded(seed: Any) -> Iterator[None]:
    """Keras initialisers that have no seed draw one from Python's `random`."""
    outer = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(outer)
