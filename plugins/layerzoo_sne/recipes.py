"""The recommended map."""

from typing import Any

import layerzoo as lz
from layerzoo.options import Positive
from layerzoo_sne.sne import SNE, Dimensions

# Wider rows are cut to their principal components, which drops noise and speeds up the search.
_WIDEST_ROWS, _PRINCIPAL_UNITS, _PRINCIPAL_SAMPLE = 100, 50, 10_000
# `sne` weighs a table's categories, which it cannot once `pca` has mixed them with the numbers.
_WIDEST_TABLE = 1000


def neighbour_map(profile: lz.Profile, components: Dimensions = 2, gaps: Positive = 1.0) -> list[Any]:
    """A map that keeps neighbours, clusters and their arrangement. gaps above 1 parts clusters."""
    has_categories = len(set(profile.groups)) < len(profile.groups)
    if profile.columns <= (_WIDEST_TABLE if has_categories else _WIDEST_ROWS):
        return [SNE(components, gaps)]
    # In pixels and counts the first components and a row's length are mostly brightness or depth.
    linear = lz.layer(
        "pca",
        units=min(_PRINCIPAL_UNITS, profile.rows),
        whiten=0.5 if profile.bounded else 0.0,
        sample=_PRINCIPAL_SAMPLE,
        exact=True,
    )
    return [linear, SNE(components, gaps, similarity="cosine" if profile.bounded else "euclidean")]
