"""Maps as Matplotlib figures."""

import math

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from layerzoo.analysis.colours import Colouring

# Past this many, dots would hide each other, so each cell of a grid gets its rows' mean colour.
_MOST_DOTS, _CELLS = 50_000, 450
# A cell with one row is still this opaque, so that rare groups show.
_FAINTEST = 0.45
_LEGEND_ROWS, _LONGEST_NAME = 16, 30


def draw_maps(maps: dict[str, np.ndarray], colours: Colouring, title: str = "") -> Figure:
    """A panel of 2-D points under each caption, with one title and one key for all."""
    across = min(len(maps), 3 if len(maps) in (5, 6, 9) else 4)
    down, side = math.ceil(len(maps) / across), 7 if len(maps) == 1 else 3.4
    figure = Figure(figsize=(side * across + 1.5, side * down + 0.3), layout="constrained")
    for position, (caption, points) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(down, across, position)
        if len(points) > _MOST_DOTS:
            _shade(axes, points, colours.rgb)
        else:
            size = float(np.clip(600 * side**2 / len(points), 1.5, 30))
            x, y = points.T
            axes.scatter(x, y, size, colours.rgb, linewidths=0, alpha=0.8, rasterized=True)
        axes.set_aspect("equal", adjustable="datalim")
        bare(axes, caption)
    if title:
        figure.suptitle(title, parse_math=False)
    _add_key(figure, colours)
    return figure


def bare(axes: Axes, caption: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.set_title(caption, fontsize=10, parse_math=False)
    axes.spines[:].set_color("0.8")


def _shade(axes: Axes, points: np.ndarray, rgb: np.ndarray) -> None:
    low, high = points.min(axis=0), points.max(axis=0)
    span = 1.05 * float((high - low).max()) or 1.0
    left, bottom = (low + high - span) / 2
    x, y = ((points - (left, bottom)) * (_CELLS / span)).astype(int).clip(0, _CELLS - 1).T
    cells = y * _CELLS + x
    counts = np.bincount(cells, minlength=_CELLS**2)
    means = [np.bincount(cells, channel, _CELLS**2) / np.maximum(counts, 1) for channel in rgb.T]
    crowding = np.minimum(1, np.log1p(counts) / np.log1p(np.quantile(counts[cells], 0.5)))
    opacity = np.where(counts > 0, _FAINTEST + (1 - _FAINTEST) * crowding, 0)
    image = np.column_stack([*means, opacity]).clip(0, 1).reshape(_CELLS, _CELLS, 4)
    extent = (left, left + span, bottom, bottom + span)
    axes.imshow(image, origin="lower", extent=extent, interpolation="nearest")


def _add_key(figure: Figure, colours: Colouring) -> None:
    if colours.limits:
        scale = mpl.cm.ScalarMappable(
            mpl.colors.Normalize(*colours.limits), mpl.colors.ListedColormap(colours.palette[:-1])
        )
        bar = figure.colorbar(scale, ax=figure.axes, shrink=0.6, extend="both")
        bar.set_label(colours.name, parse_math=False)
    elif colours.legend:
        dots = [mpl.lines.Line2D([], [], marker="o", ls="", color=c) for c in colours.palette]
        legend = figure.legend(
            dots,
            [text[:_LONGEST_NAME] for text in colours.legend],
            title=colours.name[:_LONGEST_NAME],
            loc="outside right center",
            ncols=math.ceil(len(dots) / _LEGEND_ROWS),
            columnspacing=0.5,
            handletextpad=0.1,
            frameon=False,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
