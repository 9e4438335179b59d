"""The recipe for whoever does not want to choose."""

import sys
from collections.abc import Callable
from typing import Any

import layerzoo as lz

# From these widths on, principal components come first: they drop noise and most of the work.
# Pixels have more to drop than other columns do.
_WIDE_PIXELS, _PIXEL_COMPONENTS = 512, 128
_WIDE_ROWS, _COMPONENTS = 1024, 256
# A few intensities vary little and far from zero, where a network learns slowly. So they are
# centred and stretched, by keeping all their components.
_NARROW_INTENSITIES = 100
# A layer with as many units as there are rows could learn them by heart.
_UNITS, _ROWS_A_UNIT = 256, 2
# A smaller image is hardly more than one patch.
_SMALLEST_SIDE = 8


def auto(profile: lz.Profile) -> list[Any]:
    """A start for fine-tuning: conv for images, and denoising layers for all else."""
    specs = ["conv"] if _are_images(profile) else _denoising_layers(profile)
    size = f"{profile.rows:,} rows of {profile.columns:,} numbers"
    print(f"For {size}, auto chose: {' '.join(specs)}", file=sys.stderr)
    return specs


def _are_images(profile: lz.Profile) -> bool:
    *sides, channels = profile.shape or (0, 0)
    return profile.bounded and min(sides) >= _SMALLEST_SIDE and channels in (1, 3, 4)


def _denoising_layers(profile: lz.Profile) -> list[str]:
    """Two, above principal components where those help."""
    most = max(1, profile.rows // _ROWS_A_UNIT)
    pixels = profile.bounded and not profile.counts and not profile.groups
    specs, first_units = [], _UNITS
    if pixels and profile.columns >= _WIDE_PIXELS:
        specs, first_units = [f"pca:units={min(_PIXEL_COMPONENTS, most)}"], 2 * _UNITS
    elif profile.columns >= _WIDE_ROWS:
        specs = [f"pca:units={min(_COMPONENTS, most)}"]
    elif profile.bounded and profile.columns <= _NARROW_INTENSITIES:
        specs = [f"pca:units={min(profile.columns, most)},whiten=0.5"]
    return specs + [f"dae:units={min(units, most)}" for units in (first_units, _UNITS)]


@lz.hookimpl
def layerzoo_recipes() -> dict[str, Callable[..., list[Any]]]:
    return {"auto": auto}
