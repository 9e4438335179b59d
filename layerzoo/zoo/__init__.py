"""The versioned store of models, in `$LAYERZOO_HOME`."""

import importlib
from typing import TYPE_CHECKING, Any

from layerzoo.startup import import_with_keras
from layerzoo.zoo.catalogue import alias, path, remove, show, unalias, verify
from layerzoo.zoo.catalogue import list_versions as list
from layerzoo.zoo.names import Ref

if TYPE_CHECKING:
    from layerzoo.zoo.publishing import load, publish
    from layerzoo.zoo.remote import pull, push

__all__ = [
    "Ref",
    "alias",
    "list",
    "load",
    "path",
    "publish",
    "pull",
    "push",
    "remove",
    "show",
    "unalias",
    "verify",
]


def __getattr__(name: str) -> Any:
    """These import Keras or fsspec, which looking at the zoo should not wait for."""
    if name in ("load", "publish"):
        return getattr(import_with_keras(f"{__name__}.publishing"), name)
    if name in ("pull", "push"):
        return getattr(importlib.import_module(f"{__name__}.remote"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
