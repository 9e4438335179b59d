"""From what the user asked for to a list of layers that is known to work, before any training."""

from collections.abc import Iterator
from typing import Any

from layerzoo import registry
from layerzoo.errors import LayerzooError
from layerzoo.limits import check_memory
from layerzoo.models.stage import profile_seen_by
from layerzoo.options import check_options
from layerzoo.profile import Profile
from layerzoo.protocol import PretrainableLayer, trains_by_steps
from layerzoo.specs import parse_spec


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


def plan(layers: list[Any], profile: Profile, seeds: Iterator[int]) -> list[Any]:
    """Fresh layers, one for each level, with recipes written out and every seed set."""
    planned: list[Any] = []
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
        config, seed = item.get_config(), next(seeds)
        layer = item.from_config(
            config | {"seed": seed if config.get("seed") is None else config["seed"]}
        )
        planned.append(layer)
        title = title_of(len(planned), layer)
        if not (
            trains_by_steps(layer)
            or hasattr(layer, "pretrain_start")
            or hasattr(layer, "pretrain_end")
        ):
            raise LayerzooError(
                f"The {title} cannot learn. Give it a pretrain_step or a pretrain_loss."
            )
        layer = settled(layer, profile)
        seen = profile_seen_by(layer, profile)
        profile, needs = layer.output_profile(seen), layer.memory_needed(seen)
        check_memory(
            kept_bytes + sum(needs.values()),
            f"The {title}",
            f"Lower its {max(needs, key=needs.get)}.",
        )
        # Once trained, a layer keeps its weights but none of its working memory.
        kept_bytes += sum(needs.values()) / 8
    return planned


def settled(layer: Any, profile: Profile) -> Any:
    """A copy of a layer in which the options left at `None` suit this input."""
    config = layer.get_config()
    chosen = layer.defaults_for(profile_seen_by(layer, profile))
    return layer.from_config(config | {k: v for k, v in chosen.items() if config.get(k) is None})


def title_of(number: int, layer: Any) -> str:
    return f"layer {number} ({registry.entry_of(type(layer)).name})"
