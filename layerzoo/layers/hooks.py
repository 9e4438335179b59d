"""The hooks that a plugin implements."""

from collections.abc import Callable
from typing import Any

import pluggy

PROJECT = "layerzoo"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def layerzoo_layers() -> dict[str, type]:  # type: ignore[empty-body]
    """Layer classes, by the name that specs use."""


@hookspec
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:  # type: ignore[empty-body]
    """Named stacks: functions from the data's `Profile`, and options, to a list of layers."""
