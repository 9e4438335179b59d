"""Telling intensities, counts and measurements apart."""

import numpy as np

from layerzoo.data.summary import Summary
from layerzoo.records import DataKind

# Fewer columns than this are not an image or a table of counts, where each says little alone.
MANY_COLUMNS = 32
# Pixels share one range: this share of them come within 2% of its bottom, and this within 10% of
# its top. Each spans a quarter of it, unless it is on the rim, which is dark nine times in ten.
_REACH_BOTTOM, _NEAR_BOTTOM, _REACH_TOP, _NEAR_TOP = 0.5, 0.02, 0.3, 0.9
_LEAST_SPAN, _DARK_RIM = 0.25, 0.9
# At least this share of counts are zero.
_ZEROS_IN_COUNTS = 0.6
# Beside indicators, more columns than this are not a table's own measurements.
_MOST_MEASUREMENTS = 100
# A questionnaire's scale and its codes have at most this many values, as a few rows will show.
_LONGEST_SCALE, _FEW_ROWS = 14, 16


def detect_kind(summary: Summary) -> DataKind:
    """What raw data is.

    Intensities, such as pixels, share one bounded range. Counts are mostly zeros in many columns.
    All else is measurements, each column in a unit of its own.
    """
    varying = summary.high > summary.low
    if not varying.any():
        return "measurements"
    low, high = summary.low[varying].astype("float64"), summary.high[varying].astype("float64")
    bottom, span = summary.low.min(), float(summary.high.max()) - float(summary.low.min())
    at_bottom = (summary.sample[:, varying] == bottom).mean(axis=0)
    many = varying.sum() >= MANY_COLUMNS
    if _has_far_codes(summary.sample):
        return "measurements"
    if (
        np.mean(low <= bottom + _NEAR_BOTTOM * span) >= _REACH_BOTTOM
        and np.mean(high >= bottom + _NEAR_TOP * span) >= _REACH_TOP
        and ((high - low >= _LEAST_SPAN * span) | (many & (at_bottom >= _DARK_RIM))).all()
    ):
        return "intensities"
    # Columns of 0 and 1 may be indicators, so the others must be many, and mostly zero too.
    others = at_bottom[high != 1]
    if bottom == 0 and many and len(others) >= min(MANY_COLUMNS, varying.sum() / 4):
        # A short table with fractions has rates and means, whose sum over a row is no depth.
        if len(others) <= _MOST_MEASUREMENTS and (summary.sample % 1).any():
            return "measurements"
        sparse = at_bottom.mean() if len(others) > _MOST_MEASUREMENTS else others.mean()
        return "counts" if sparse >= _ZEROS_IN_COUNTS else "measurements"
    return "measurements"


def _has_far_codes(sample: np.ndarray) -> bool:
    """Whether these are answers on a short scale, and far beyond it a code such as 99."""
    if len(np.unique(sample[:_FEW_ROWS])) > _LONGEST_SCALE:
        return False
    gaps = np.diff(np.unique(sample))
    return 1 < len(gaps) < _LONGEST_SCALE and gaps.max() >= max(gaps.sum() / 2, 3 * gaps.min())
