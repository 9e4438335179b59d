"""Finding layers and recipes by name. The core names none: all come from plugins."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import keras
import pluggy

from layerzoo.errors import LayerzooError, unknown
from layerzoo.layers import hooks
from layerzoo.layers.base import LayerBase
from layerzoo.layers.dense import Dense, Linear
from layerzoo.layers.protocol import PretrainableLayer, can_learn
from layerzoo.layers.specs import parse_spec
from layerzoo.options import REQUIRED, Option, options_of
from layerzoo.records import StageRecord


@dataclass(frozen=True)
class Entry:
    """A layer class or a recipe, with the package it comes from (`None` for a script's own)."""

    name: str
    make: Callable[..., Any]
    package: str | None

    @property
    def is_recipe(self) -> bool:
        return not isinstance(self.make, type)

    @property
    def options(self) -> dict[str, Option]:
        if not isinstance(self.make, type):
            return options_of(self.make)
        is_based = issubclass(self.make, LayerBase)
        return self.make.options() if is_based else options_of(self.make.__init__)  # type: ignore


# Stored models may hold these. They cannot be pretrained, so no spec names them.
_PLAIN = (Entry("dense", Dense, hooks.PROJECT), Entry("linear", Linear, hooks.PROJECT))


@dataclass
class Plugins:
    """What the installed plugins offer, and why each broken one failed."""

    entries: list[Entry] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)


@functools.cache
def plugins() -> Plugins:
    """Load every plugin, one at a time so that a broken one leaves the rest working."""
    found, manager = Plugins(), pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    for point in metadata.entry_points(group=hooks.PROJECT):
        package = point.dist.name if point.dist else point.module
        title, others = f"{point.module} ({package})", manager.get_plugins()
        try:
            manager.register(point.load(), title)
            manager.check_pending()
            for hook in ("layerzoo_layers", "layerzoo_recipes"):
                for offer in manager.subset_hook_caller(hook, others)():
                    found.entries += [Entry(n.lower(), make, package) for n, make in offer.items()]
        except Exception as error:
            manager.unregister(name=title)
            found.broken[title] = f"{type(error).__name__}: {error}"
    return found


def register(name: str, make: Callable[..., Any]) -> None:
    """Name a layer class or a recipe from a script or notebook, for use in specs."""
    entries = plugins().entries
    # A notebook cell that is run again replaces its own earlier class.
    entries[:] = [e for e in entries if e.package or e.name != name.lower()]
    for entry in entries:
        if entry.name == name.lower():
            raise LayerzooError(f"{entry.package} already provides {name!r}. Choose another name.")
    entries.append(Entry(name.lower(), make, None))


def find(name: str) -> Entry:
    """The layer or recipe of this name."""
    matches = [entry for entry in plugins().entries if entry.name == name]
    if len(matches) > 1:
        claims = " and ".join(f"{e.make.__module__} ({e.package})" for e in matches)
        raise LayerzooError(f"The name {name!r} is claimed by {claims}. Uninstall one of them.")
    if not matches:
        error = unknown("layer", name, {entry.name for entry in plugins().entries})
        causes = "".join(
            f" {plugin} failed to load: {why}." for plugin, why in plugins().broken.items()
        )
        raise LayerzooError(f"{error}{causes}")
    return matches[0]


def layer(spec: str, /, **options: Any) -> Any:
    """A new, untrained layer.

    >>> layer("rfn:dropout=0.25", units=64).units
    64
    """
    name, written = parse_spec(spec)
    entry = find(name)
    if entry.is_recipe:
        raise LayerzooError(f"{name!r} is a recipe of several layers. Pass it to lz.pretrain.")
    options = written | options
    for key, option in entry.options.items():
        if option.default is REQUIRED and key not in options:
            raise LayerzooError(f"The layer {name!r} needs a value for {key}: {name}:{key}=...")
    return entry.make(**options)


def entry_of(layer_class: type) -> Entry:
    """How a stored model names this class: as registered, or else by the class's own name."""
    for entry in (*plugins().entries, *_PLAIN):
        if entry.make is layer_class:
            return entry
    return Entry(layer_class.__name__, layer_class, None)


def stored_class(record: StageRecord) -> type[PretrainableLayer]:
    """The class that a stored model names. It is looked up, never imported."""
    name, package = record.layer, record.package
    candidates = [e for e in (*plugins().entries, *_PLAIN) if e.name == name and not e.is_recipe]
    for entry in candidates:
        if entry.package == package or len(candidates) == 1:
            return entry.make  # type: ignore[return-value]
    if package is not None:
        causes = [why for plugin, why in plugins().broken.items() if f"({package})" in plugin]
        repair = f"which failed to load: {causes[0]}" if causes else "which you need to install"
        raise LayerzooError(f"The layer {name!r} comes from the package {package!r}, {repair}.")
    # The newest class wins, as a notebook cell that is run again defines its class anew.
    for defined in reversed(list(_subclasses(keras.layers.Layer))):
        if defined.__name__.lower() == record.class_name.lower() and can_learn(defined):
            return defined
    raise LayerzooError(
        f"The layer {name!r} was defined in a script, as the class {record.class_name}. Define it, "
        "as there, before you load the model."
    )


def _subclasses(parent: Any) -> Iterator[type]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)
