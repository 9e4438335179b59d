"""Distributed random models, and deep stacks of them."""

from collections.abc import Callable
from typing import Any

import layerzoo as lz
from layerzoo_drm import recipes
from layerzoo_drm.drm import DRM

__all__ = ["DRM"]


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"drm": DRM}


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {
        "ddrm": recipes.ddrm,
        "ddrm-large": recipes.ddrm_large,
        "ddrm-full": recipes.ddrm_full,
        "ddrm-sub": recipes.ddrm_sub,
    }
