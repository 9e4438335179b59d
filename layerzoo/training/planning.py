"""From what the user asked for to built layers that are known to work, before any training.

This is the one place where a layer's defaults are settled and its width is measured.
"""

import contextlib
import dataclasses
import io
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerzoo.engine.backends import backend
from layerzoo.engine.device_memory import check_device_memory
from layerzoo.errors import LayerzooError
from layerzoo.layers import registry
from layerzoo.layers.building import build_layer, config_of, seeded, seen_by
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer, can_learn
from layerzoo.layers.sparse import SparseCodes
from layerzoo.layers.specs import parse_spec
from layerzoo.limits import check_memory
from layerzoo.models.stage import Stage
from layerzoo.options import check_options
from layerzoo.profile import Profile

# Once trained, a layer keeps its weights, which are about this share of its training memory.
_KEPT_SHARE = 1 / 8
_SOME_PHOTOGRAPHS = Profile(1000, 64 * 64 * 3, bounded=True, shape=(64, 64, 3))


class Level(NamedTuple):
    """A layer with fresh weights. `input.rows` is the number of rows that it learns from."""

    layer: PretrainableLayer
    title: str
    seed: int
    input: Profile
    output: Profile
    memory: float

    @property
    def pools(self) -> bool:
        """Whether it gathers patches into one row for each image."""
        return bool(self.input.positions and not self.output.positions)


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
                "and trains it afresh. To keep what it has learnt, put its stack first: "
                "lz.pretrain([stack, new_layer], data).",
                stacklevel=4,
            )
    return items


def plan(
    layers: list[str | PretrainableLayer], profile: Profile, seed: int, kept: Sequence[Stage] = ()
) -> list[Level]:
    """One level for each of the trained stages that are `kept`, and then for each layer, with
    recipes written out."""
    levels = [
        Level(
            s.encoder,
            "",
            0,
            s.record.input,
            dataclasses.replace(s.output_profile, columns=s.width),
            0,
        )
        for s in kept
    ]
    waiting, rows = list(layers), profile.rows
    profile = dataclasses.replace(levels[-1].output, rows=rows) if levels else profile
    with seeded(seed):
        while waiting:
            levels.append(_level(_next_layer(waiting, profile), profile, levels, seed, rows))
            profile = levels[-1].output
            if not profile.positions:
                profile = dataclasses.replace(profile, rows=rows)
    if profile.positions:
        raise LayerzooError(
            "The layers end with a code for each patch, and none for the image. Add pool after "
            "the layers that work on patches."
        )
    return levels


def cuts_patches(layers: list[str | PretrainableLayer]) -> bool:
    """Whether these layers would take photographs patch by patch, and so at any size."""
    with contextlib.redirect_stderr(io.StringIO()):  # A recipe may tell what it chose.
        template = _next_layer(list(layers), _SOME_PHOTOGRAPHS)
    config = _filled(config_of(template), hints_of(template).defaults_for(_SOME_PHOTOGRAPHS))
    try:
        output = hints_of(type(template).from_config(config)).output_profile(_SOME_PHOTOGRAPHS)
    except LayerzooError:
        return False  # The plan will say so, if it holds for the real images too.
    return bool(output.positions)


def _next_layer(waiting: list[str | PretrainableLayer], profile: Profile) -> PretrainableLayer:
    """Take the first layer off the list. A recipe there is first written out."""
    item = waiting.pop(0)
    if not isinstance(item, str):
        return item
    name, options = parse_spec(item)
    if not (entry := registry.find(name)).is_recipe:
        return registry.layer(item)
    waiting[:0] = as_list(entry.make(profile, **options))
    return _next_layer(waiting, profile)


def _level(
    template: PretrainableLayer, profile: Profile, below: list[Level], seed: int, images: int
) -> Level:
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
    if profile.positions and output.shape:  # It pools, and so learns from whole images.
        profile = seen = dataclasses.replace(seen, rows=images)
    elif profile.positions:
        output = dataclasses.replace(output, rows=profile.rows, positions=profile.positions)
    kept = _KEPT_SHARE * sum(level.memory for level in below)
    repair = f"Lower its {max(needs, key=needs.__getitem__)}."
    for check in (check_memory, check_device_memory):
        check(kept + sum(needs.values()), f"The {title}", repair)

    profile = dataclasses.replace(profile, rows=min(profile.rows, hints.rows_needed(seen)))
    config = _filled(config, {"epochs": hints.epochs_for(profile.rows)})
    layer = build_layer(layer_class, config, profile, own_seed)
    if not output.entries:  # Sparse codes cannot show their width, so there the layer's word holds.
        output = dataclasses.replace(output, columns=_measure_width(layer, seen))
    return Level(layer, title, own_seed, profile, output, sum(needs.values()))


def _filled(config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: defaults.get(name) if v is None else v for name, v in config.items()}


def _measure_width(layer: PretrainableLayer, profile: Profile) -> int:
    shape = (math.prod(profile.positions), profile.entries or profile.columns)
    row: Any = np.zeros(shape, "float32")
    if profile.entries:
        row = SparseCodes(row.astype("int32"), row)
    return int(backend.trace(layer.call, row).shape[1])
