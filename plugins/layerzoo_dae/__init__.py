"""Denoising autoencoders, and stacks of them."""

from collections.abc import Callable
from typing import Any

import layerzoo as lz
from layerzoo.options import Count, Units
from layerzoo_dae.dae import DAE, Autoencoder

__all__ = ["DAE", "Autoencoder"]


def sdae(
    profile: lz.Profile, components: Units | None = None, epochs: Count | None = None
) -> list[Any]:
    """Vincent's stacked denoising autoencoder: 3 × 1000, with masking 0.1, 0.2 and 0.3.

    Args:
        components: The width of a linear code on top. By default there is none.
        epochs: Passes over the data, for each layer.
    """
    layers = [DAE(level=level, epochs=epochs, **_classic(profile)) for level in (0.1, 0.2, 0.3)]
    return layers + _code(components, epochs)


def sae(
    profile: lz.Profile, components: Units | None = None, epochs: Count | None = None
) -> list[Any]:
    """The stacked autoencoder: 3 × 1000, with no noise.

    Args:
        components: The width of a linear code on top. By default there is none.
        epochs: Passes over the data, for each layer.
    """
    layers = [Autoencoder(epochs=epochs, **_classic(profile)) for _ in range(3)]
    return layers + _code(components, epochs)


def _classic(profile: lz.Profile) -> dict[str, Any]:
    """Sigmoid units under the cross-entropy, where the data allows it; narrower on narrow data."""
    loss = "cross-entropy" if profile.bounded else "squared"
    return {"units": min(1000, max(64, 4 * profile.columns)), "loss": loss}


def _code(components: int | None, epochs: int | None) -> list[Any]:
    return [Autoencoder(components, activation="linear", epochs=epochs)] if components else []


@lz.hookimpl
def layerzoo_layers() -> dict[str, type]:
    return {"dae": DAE, "ae": Autoencoder}


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {"sdae": sdae, "sae": sae}
