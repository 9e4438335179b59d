"""Maps that keep each row among its neighbours."""

from collections.abc import Callable
from typing import Any

import layerzoo as lz
from layerzoo_sne.recipes import neighbour_map
from layerzoo_sne.sne import SNE

__all__ = ["SNE"]


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"sne": SNE}


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {"map": neighbour_map}
