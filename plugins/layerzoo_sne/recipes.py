"""The recommended map."""

import functools
from typing import Any

import layerzoo as lz
from layerzoo.options import Count, Positive
from layerzoo_sne.sne import SNE, Dimensions

# Wider rows are cut to their principal components, which drops noise and speeds up the search.
_WIDEST_ROWS, _PRINCIPAL_UNITS, _PRINCIPAL_SAMPLE = 100, 50, 10_000
# Counts with fewer entries in a row than this, and than this share of the columns, are like texts.
_ENTRIES_OF_TEXT, _FILL_OF_TEXT, _TOPICS = 250, 0.01, 100


def neighbour_map(
    profile: lz.Profile,
    components: Dimensions = 2,
    gaps: Positive = 1.0,
    landmarks: Count | None = None,
) -> list[Any]:
    """A map that keeps neighbours, clusters and their arrangement.

    Args:
        components: The dimensions of the map.
        gaps: Above 1, clusters draw together and the gaps between them widen.
        landmarks: How many rows are laid out, with the others placed among them. By default up to
            30,000.
    """
    layout = functools.partial(SNE, components, gaps, landmarks)
    if profile.columns <= _WIDEST_ROWS:
        return [layout()]

    def pca(units: int, **options: Any) -> Any:
        # Exact products would make sparse rows dense.
        return lz.layer("pca", units=min(units, profile.rows), exact=not profile.filled, **options)

    if profile.filled and profile.filled < min(_ENTRIES_OF_TEXT, _FILL_OF_TEXT * profile.columns):
        # Short texts have small codes. Less the mean, they would all point the same way.
        return [pca(_TOPICS, centre=False), layout(similarity="cosine")]
    if profile.counts:
        return [pca(_PRINCIPAL_UNITS), layout(similarity="cosine")]
    linear = pca(_PRINCIPAL_UNITS, sample=_PRINCIPAL_SAMPLE)
    # In pixels, a row's length and its first components are mostly brightness and thickness.
    return [linear, layout(similarity="cosine", whiten=0.5) if profile.bounded else layout()]
