"""What a model records of how it was made: its parent, and the commands that make it again."""

from contextlib import suppress
from typing import Any

from layerzoo.errors import LayerzooError
from layerzoo.layers.building import config_of
from layerzoo.layers.protocol import PretrainableLayer
from layerzoo.layers.registry import entry_of
from layerzoo.layers.specs import format_spec, parse_spec
from layerzoo.models.model import Model
from layerzoo.records import AGAIN, DATA


def parent_of(model: Model) -> str:
    """What a model that was made from this one calls it."""
    if model.origin:
        return model.origin
    source = f", from {model.provenance.parent}" if model.provenance.parent else ""
    return f"an unpublished {model!r}{source}"


def spec_of(layer: str | PretrainableLayer) -> str | None:
    """`None` if the layer has an option that a spec cannot hold."""
    if isinstance(layer, str):
        return layer
    entry, config = entry_of(type(layer)), config_of(layer)
    changed = {
        k: v for k, v in config.items() if k not in entry.options or v != entry.options[k].default
    }
    spec = format_spec(entry.name, changed)
    with suppress(LayerzooError):
        return spec if parse_spec(spec)[1] == changed else None
    return None


def commands_for(
    verb: str, words: list[Any], reading: dict[str, Any], **options: Any
) -> list[list[str]]:
    """The arguments of each `layerzoo` command, less the last one's name. Empty if there are none.

    Args:
        words: The command's arguments. `DATA` stands for the data, and a model for its name.
        reading: How the data was read, as `Dataset.reading` has it.
        options: Those that are `None` are left out. A list is repeated, and a dict is too, as
            `KEY=VALUE`. A model stands for its name.
    """
    options = {name: value for name, value in reading.items() if name != DATA} | options
    parent = next((w for w in (*words, *options.values()) if isinstance(w, Model)), None)
    before, name = [], parent and parent.origin
    if parent and not parent.origin:
        if not parent.provenance.commands:
            return []
        *before, last = parent.provenance.commands
        name = f"{AGAIN}-{len(before) + 1}"
        before.append([*last, "--name", name])

    def spelled(value: Any) -> str:
        return str(name if value is parent else value)

    command = [verb, *(reading.get(DATA, DATA) if w == DATA else spelled(w) for w in words)]
    for option, value in options.items():
        flag = option.replace("_", "-")
        if isinstance(value, bool):
            command.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, tuple):
            command += [f"--{flag}", *map(str, value)]
        elif value is not None:
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            for each in values if isinstance(values, list) else [values]:
                command += [f"--{flag}", spelled(each)]
    return [*before, command]
