"""From what the user asked for to a list of layers that is known to work, before any training."""

from typing import Any, NamedTuple

import numpy as np

from layerzoo.engine.limits import check_memory
from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.protocol import PretrainableLayer, trains_by_steps
from layerzoo.layers.specs import parse_spec
from layerzoo.models.stage import profile_seen_by
from layerzoo.options import check_options
from layerzoo.profile import Profile


class Level(NamedTuple):
    """A layer to train, and how many rows it needs."""

    layer: Any
    rows_needed: int


def as_list(layers: Any) -> list[Any]:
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
                f"{item!r:.60} is not a layer. Pass specs such as 'NAME:units=64', or instances of "
                "lz.LayerBase, and then the data."
            )
    return items


def plan(layers: list[Any], profile: Profile, seed: int) -> list[Level]:
    """Fresh layers, one for each level, with recipes written out and every seed set."""
    levels: list[Level] = []
    waiting, kept_bytes = list(layers), 0.0
    while waiting:
        item = waiting.pop(0)
        if isinstance(item, str):
            name, options = parse_spec(item)
            entry = registry.find(name)
            if entry.is_recipe:
                waiting[:0] = entry.make(profile, **options)
                continue
            item = registry.layer(item)
        template = _seeded_copy(item, np.random.default_rng([seed, len(levels)]))
        title = title_of(len(levels) + 1, template)
        _check_learns(template, title)
        layer = settled(template, profile)
        seen = profile_seen_by(layer, profile)
        profile, needs = layer.output_profile(seen), layer.memory_needed(seen)
        check_memory(
            kept_bytes + sum(needs.values()),
            f"The {title}",
            f"Lower its {max(needs, key=needs.get)}.",
        )
        # Once trained, a layer keeps its weights but none of its working memory.
        kept_bytes += sum(needs.values()) / 8
        levels.append(Level(template, layer.rows_needed(seen)))
    return levels


def settled(layer: Any, profile: Profile) -> Any:
    """A copy of a layer in which the options left at `None` suit this input."""
    config = layer.get_config()
    chosen = layer.defaults_for(profile_seen_by(layer, profile))
    return layer.from_config(config | {k: v for k, v in chosen.items() if config.get(k) is None})


def title_of(number: int, layer: Any) -> str:
    return f"layer {number} ({registry.entry_of(type(layer)).name})"


def _seeded_copy(layer: Any, rng: np.random.Generator) -> Any:
    config = layer.get_config()
    if config.get("seed") is None:
        config = config | {"seed": int(rng.integers(2**31))}
    return layer.from_config(config)


def _check_learns(layer: Any, title: str) -> None:
    if not (
        trains_by_steps(layer) or hasattr(layer, "pretrain_start") or hasattr(layer, "pretrain_end")
    ):
        raise LayerzooError(
            f"The {title} cannot learn. Give it a pretrain_step or a pretrain_loss."
        )
