"""Making a layer from its config, with the same first weights for the same seed."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from layerzoo.engine.guard import guarded
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer
from layerzoo.profile import Profile

KERAS_OPTIONS = ("name", "dtype", "trainable")

_ONE_AT_A_TIME = threading.RLock()


def config_of(layer: PretrainableLayer) -> dict[str, Any]:
    """A layer's own options, without those that Keras gives every layer."""
    return {name: v for name, v in layer.get_config().items() if name not in KERAS_OPTIONS}


def build_layer(
    layer_class: type[PretrainableLayer], config: dict[str, Any], profile: Profile, seed: int = 0
) -> PretrainableLayer:
    """A layer with fresh weights, for input of this profile."""
    with guarded(), seeded(seed):
        layer = layer_class.from_config(config)
        layer.input_profile = seen_by(layer, profile)  # type: ignore[attr-defined]
        layer.build((None, profile.columns))
    return layer


def seen_by(layer: PretrainableLayer, profile: Profile) -> Profile:
    """Sparse input is made dense for a layer that does not take it, or whose range has no zeros."""
    hints = hints_of(layer)
    if not profile.filled:
        return profile if hints.accepts_sparse else profile.dense()
    keeps_zeros = hints.input_range == "any" or (hints.input_range == "unit" and profile.bounded)
    return profile if hints.accepts_sparse_batches and keeps_zeros else profile.dense()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A Keras initialiser that has no seed draws one from Python's `random`. All threads share
    that, so they take turns."""
    with _ONE_AT_A_TIME:
        outer = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(outer)
