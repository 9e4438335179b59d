"""From what the user asked for to built layers that are known to work, before any training.

This is the one place where a layer's defaults are settled and its width is measured.
"""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from layerzoo.engine.backends import backend
from layerzoo.engine.limits import check_memory
from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.building import build_layer, config_of, seeded, seen_by
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer, can_learn
from layerzoo.layers.sparse import SparseCodes
from layerzoo.layers.specs import parse_spec
from layerzoo.options import check_options
from layerzoo.profile import Profile

# Once trained, a layer keeps its weights, which are about this share of its training memory.
_KEPT_SHARE = 1 / 8


class Level(NamedTuple):
    """A layer with fresh weights. `input.rows` is the number of rows that it learns from."""

    layer: PretrainableLayer
    title: str
    seed: int
    input: Profile
    output: Profile
    memory: float


def as_list(layers: Any) -> list[str | PretrainableLayer]:
    """One or more layers as a list, with every name and option checked."""
    items = list(layers) if isinstance(layers, list | tuple) else [layers]
    if not items:
        raise LayerzooError("There are no layers to train. Name at least one.")
    for item in items:
        if isinstance(item, str):
            name, options = parse_spec(item)
            check_options(name, options, registry.find(name).options)
        elif isinstance(item, type) or not isinstance(item, PretrainableLayer):
            raise LayerzooError(
                f"{item!r:.60} is not a layer. Pass specs such as 'NAME:units=64', or layer "
                "objects, and then the data."
            )
        elif not can_learn(item):
            raise LayerzooError(
                f"{item!r:.60} cannot learn. Give it a pretrain_step or a pretrain_loss."
            )
        elif getattr(item, "built", False):
            warnings.warn(
                f"This {type(item).__name__} has weights, but lz.pretrain takes only its options "
                "and trains it afresh. To keep what it has learnt, train the new layers on its "
                "stack's codes: lz.pretrain(new_layers, stack.transform(data, depth)).",
                stacklevel=4,
            )
    return items


def plan(layers: list[str | PretrainableLayer], profile: Profile, seed: int) -> list[Level]:
    """One level for each layer, with recipes written out."""
    levels: list[Level] = []
    waiting, rows = list(layers), profile.rows
    with seeded(seed):
        while waiting:
            item = waiting.pop(0)
            if isinstance(item, str):
                name, options = parse_spec(item)
                if (entry := registry.find(name)).is_recipe:
                    waiting[:0] = as_list(entry.make(profile, **options))
                    continue
            layer = registry.layer(item) if isinstance(item, str) else item
            levels.append(_level(layer, profile, levels, seed))
            profile = dataclasses.replace(levels[-1].output, rows=rows)
    return levels


def _level(template: PretrainableLayer, profile: Profile, below: list[Level], seed: int) -> Level:
    layer_class, config = type(template), config_of(template)
    title = f"layer {len(below) + 1} ({registry.entry_of(layer_class).name})"
    if (own_seed := config.get("seed")) is None:
        own_seed = int(np.random.default_rng([seed, len(below)]).integers(2**31))
    defaults = hints_of(template).defaults_for(seen_by(template, profile))
    config = _filled(config, defaults | {"seed": own_seed})

    # The sizes are checked on a copy that is not built, since building takes the memory.
    hints = hints_of(draft := layer_class.from_config(config))
    seen = seen_by(draft, profile)
    output, needs = hints.output_profile(seen), hints.memory_needed(seen)
    kept = _KEPT_SHARE * sum(level.memory for level in below)
    repair = f"Lower its {max(needs, key=needs.__getitem__)}."
    check_memory(kept + sum(needs.values()), f"The {title}", repair)

    profile = dataclasses.replace(profile, rows=min(profile.rows, hints.rows_needed(seen)))
    config = _filled(config, {"epochs": hints.epochs_for(profile.rows)})
    layer = build_layer(layer_class, config, profile, own_seed)
    if not output.entries:  # Sparse codes cannot show their width, so there the layer's word holds.
        output = dataclasses.replace(output, columns=_measure_width(layer, seen))
    return Level(layer, title, own_seed, profile, output, sum(needs.values()))


def _filled(config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: defaults.get(name) if v is None else v for name, v in config.items()}


def _measure_width(layer: PretrainableLayer, profile: Profile) -> int:
    row: Any = np.zeros((1, profile.entries or profile.columns), "float32")
    if profile.entries:
        row = SparseCodes(row.astype("int32"), row)
    return int(backend.trace(layer.call, row).shape[1])
