"""Restricted Boltzmann machines, and deep belief networks."""

from collections.abc import Callable
from typing import Any

import layerzoo as lz
from layerzoo.options import Count, Units
from layerzoo_rbm.rbm import RBM

__all__ = ["RBM"]


def dbn(
    profile: lz.Profile, components: Units | None = None, epochs: Count | None = None
) -> list[Any]:
    """Hinton's deep belief network: 500-500-2000, or 1000-500-250 under a linear code.

    Args:
        components: The width of a linear code on top. By default there is none.
        epochs: Passes over the data, for each layer.
    """
    # Narrow data gets about four units a column: more would only learn its rows by heart.
    shrink = min(1, max(64, 4 * profile.columns) / 1000)
    widths = (1000, 500, 250) if components else (500, 500, 2000)
    layers = [RBM(max(32, round(units * shrink)), epochs=epochs) for units in widths]
    return [*layers, RBM(components, hidden="linear", epochs=epochs)] if components else layers


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"rbm": RBM}


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {"dbn": dbn}
