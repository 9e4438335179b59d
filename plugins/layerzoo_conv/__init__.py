"""Images: any layer on small patches, applied at every position and pooled."""

from collections.abc import Callable
from typing import Any

import layerzoo as lz
from layerzoo_conv.filters import Filters
from layerzoo_conv.patches import Patches
from layerzoo_conv.pool import Pool
from layerzoo_conv.recipes import conv

__all__ = ["Filters", "Patches", "Pool"]


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"patches": Patches, "filters": Filters, "pool": Pool}


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {"conv": conv}
