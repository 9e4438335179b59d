"""What the points of a map are coloured by, and the colour of each."""

from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import pandas as pd

# More colours cannot be told apart. Rarer classes share one, and more numbers get a colour bar.
_MOST_CLASSES = 30
# A colour bar leaves out this share of the rows at each end, or one outlier would use it all up.
_TAIL = 0.005
_SHADES = 256
_GREY, _DARK_GREY = (0.8, 0.8, 0.8), (0.35, 0.35, 0.35)


@dataclass
class Colouring:
    """A palette, and each row's place in it.

    Attributes:
        name: What the colours stand for. Empty if all rows have one colour.
        values: Each row's own class or amount.
        legend: For classes, the text beside each colour of the palette.
        limits: For amounts, those of the first and the last shade. Grey follows the shades.
    """

    name: str
    values: pd.Series | None
    palette: np.ndarray
    positions: np.ndarray
    legend: list[str] | None = None
    limits: tuple[float, float] | None = None

    @property
    def rgb(self) -> np.ndarray:
        return self.palette[self.positions]


def plain(rows: int) -> Colouring:
    return Colouring("", None, _distinct_colours(1), np.zeros(rows, int))


def colouring(name: str, labels: np.ndarray, are_classes: bool = False) -> Colouring:
    """Colours for words, or for numbers. Many different numbers are taken as amounts."""
    values = pd.Series(labels.reshape(len(labels), -1)[:, 0]).infer_objects()
    if values.dtype.kind in "iuf" and not are_classes:
        finite = values[np.isfinite(values)]
        if finite.nunique() > _MOST_CLASSES or (finite % 1).any():
            return _amounts(name, values, finite)
    return _classes(name, values.convert_dtypes())


def _amounts(name: str, values: pd.Series, finite: pd.Series) -> Colouring:
    low, high = np.quantile(finite.to_numpy("float64"), [_TAIL, 1 - _TAIL])
    if low == high:
        low, high = float(finite.min()), float(finite.max())
    shares = np.clip((values.to_numpy("float64") - low) / (high - low or 1), 0, 1)
    positions = np.nan_to_num(np.round(shares * (_SHADES - 1)), nan=_SHADES).astype(int)
    shades = mpl.colormaps["viridis"](np.linspace(0, 1, _SHADES))[:, :3]
    return Colouring(name, values, np.vstack([shades, _GREY]), positions, limits=(low, high))


def _classes(name: str, values: pd.Series) -> Colouring:
    counts = values.value_counts()
    shown = counts.index[:_MOST_CLASSES].sort_values()
    positions = shown.get_indexer(values)
    palette, legend = list(_distinct_colours(len(shown))), [str(value) for value in shown]
    missing = values.isna().to_numpy()
    for rows, text, colour in (
        ((positions < 0) & ~missing, f"({len(counts) - len(shown):,} more)", _DARK_GREY),
        (missing, "(missing)", _GREY),
    ):
        if rows.any():
            positions[rows] = len(palette)
            palette.append(colour)
            legend.append(text)
    return Colouring(name, values, np.array(palette), positions, legend)


def _distinct_colours(count: int) -> np.ndarray:
    """Ten strong colours, then their pale twins, then darker ones."""
    paired, more = (mpl.colormaps[name](np.arange(20))[:, :3] for name in ("tab20", "tab20b"))
    return np.vstack([paired[::2], paired[1::2], more[::2]])[:count]
