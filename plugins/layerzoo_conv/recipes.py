"""The recommended stack for images."""

import math
from typing import Any

import layerzoo as lz
from layerzoo.options import Count, Units
from layerzoo_conv.filters import Filters
from layerzoo_conv.patches import Patches
from layerzoo_conv.pool import Pool

# Larger images are shrunk to about this side, at which a small patch spans an edge or a corner.
_USUAL_SIDE = 40
# Photographs vary in what they show and where, so they get many filters and few regions. Grey
# images are more often centred drawings and scans, which need the opposite, and sparser codes.
_IN_COLOUR, _IN_GREY = (2048, 3, 0.5), (512, 5, 0.15)
# A filter needs some patches to be found from, and a region some to average.
_PATCHES_A_FILTER, _POSITIONS_A_REGION = 40, 2


def conv(profile: lz.Profile, units: Units | None = None, grid: Count | None = None) -> list[Any]:
    """For images: filters that are learnt on whitened patches, and pooled over a grid.

    Args:
        units: The number of filters. By default up to 2,048 in colour, and 512 in grey.
        grid: The regions along each side. By default up to 3 in colour, and 5 in grey.
    """
    *sides, channels = profile.shape or (1, 1)
    shrink = max(1, min(round(math.prod(sides) ** 0.5 / _USUAL_SIDE), min(sides) // 8))
    patches = Patches(**Patches(shrink=shrink).defaults_for(profile), shrink=shrink)
    cut = patches.output_profile(profile)
    most_units, finest, active = _IN_GREY if channels == 1 else _IN_COLOUR
    return [
        patches,
        Filters(units or max(1, min(most_units, cut.rows // _PATCHES_A_FILTER)), active=active),
        Pool(grid or max(1, min(finest, min(cut.positions) // _POSITIONS_A_REGION))),
    ]
