"""Deep distributed random models."""

from typing import Any

import layerzoo as lz
from layerzoo.options import Units
from layerzoo_drm.drm import DRM

_PAPER_K_MAX = (2000, 1000, 500, 250, 125, 100)
_LINEAR_UNITS = 50
_DRAWN_DIMENSIONS = 3
# A group that has no centre in most experts melts into others. So layers that are to be drawn stop
# at the k at which a group of half a percent of the rows still has one.
_LAST_DRAWN_K = 200
# The layout gets enough components for many groups. With narrower gaps it would draw strings.
_DRAWN_UNITS, _DRAWN_LANDMARKS, _DRAWN_GAPS = 100, 10_000, 3.0
# The first k is at most a fifth of the rows, and a dictionary has ten rows for each centre, so that
# experts differ. The last k is about twice the clusters that a map can show.
_ROWS_A_CENTRE, _DICTIONARY_ROWS_A_CENTRE, _LAST_K = 5, 10, 22
# The least factor from one k to the next, for k above each size. Clusters merge in the last layers,
# and do so more cleanly in smaller steps.
_LEAST_DECAYS = {600: 0.5, 100: 0.6, 50: 0.68, 0: 0.8}


def ddrm(profile: lz.Profile, components: Units = 2) -> list[Any]:
    """A deep DRM sized to the data. With more than 3 components it is deeper, for few labels.

    Args:
        components: The width of the codes.
    """
    return _narrowing(profile, components, experts=100, k=4000, decay=0.5, least_rows=1000)


def ddrm_large(profile: lz.Profile, components: Units = 2) -> list[Any]:
    """`ddrm` with more experts, layers and dictionary rows. Meant for a GPU.

    Args:
        components: The width of the codes.
    """
    return _narrowing(profile, components, experts=400, k=6000, decay=0.6, least_rows=4000)


def ddrm_full(profile: lz.Profile, components: Units = 2) -> list[Any]:
    """Zhang's large network: centres from all rows, and half the features for each expert.

    Args:
        components: The width of the codes.
    """
    return _paper((100, 200, 300, 400, 500, 600), components, features=0.5)


def ddrm_sub(profile: lz.Profile, components: Units = 2) -> list[Any]:
    """Zhang's light network: centres from a dictionary of 4,000 rows.

    Args:
        components: The width of the codes.
    """
    return _paper((50, 50, 100, 100, 100, 200), components, dictionary=4000)


def _paper(experts: tuple[int, ...], components: int, **options: Any) -> list[Any]:
    layers = [
        DRM(experts=v, k_min=10, k_max=k_max, alpha=0.01, similarity="inner", **options)
        for v, k_max in zip(experts, _PAPER_K_MAX, strict=True)
    ]
    return [*layers, lz.layer("pca", units=components)]


def _narrowing(
    profile: lz.Profile, components: int, experts: int, k: int, decay: float, least_rows: int
) -> list[Any]:
    """One-hot layers whose k falls from a fifth of the rows, or at most `k`."""
    layers: list[Any] = []
    if min(profile.columns, profile.rows) > _LINEAR_UNITS:
        layers.append(lz.layer("pca", units=_LINEAR_UNITS, whiten=0.5, sample=10_000, exact=True))
    last_k = max(3, min(_LAST_K, round(profile.rows**0.5 / 2)))
    k = max(last_k, min(k, profile.rows // _ROWS_A_CENTRE))
    if components <= _DRAWN_DIMENSIONS:
        last_k = min(k, _LAST_DRAWN_K)
    while k >= last_k:
        k -= k % max(1, k // 100)  # So that about a hundred bundles make up an expert.
        layers.append(
            DRM(
                experts=experts,
                k_min=k,
                k_max=k,
                codes="one-hot",
                dictionary=max(least_rows, _DICTIONARY_ROWS_A_CENTRE * k),
            )
        )
        k = int(k * max(decay, next(least for size, least in _LEAST_DECAYS.items() if k > size)))
    if components > _DRAWN_DIMENSIONS:
        return [*layers, lz.layer("pca", units=components, sample=max(6000, 4 * components))]
    linear = lz.layer("pca", units=min(_DRAWN_UNITS, profile.rows), sample=6000)
    layout = lz.layer("sne", units=components, gaps=_DRAWN_GAPS, landmarks=_DRAWN_LANDMARKS)
    return [*layers, linear, layout]
