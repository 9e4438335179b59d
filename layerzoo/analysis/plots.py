"""Pictures of what a stack has learnt."""

import math
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike, replacing
from layerzoo.models.finetuned import encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.options import Count, check_value
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

PlotKind = Literal["map", "layers", "filters"]

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MOST_IN_LEGEND = 20
_MOST_FILTERS = 144


def plot(
    model: Model | Ref | str,
    data: Any = None,
    out: PathLike | None = None,
    *,
    kind: PlotKind = "map",
    y: Any = None,
    label: Any = None,
    id: str | None = None,
    rows: int = 10_000,
) -> Figure:
    """Draw a model, and save the picture if `out` is given.

    Args:
        kind: `"map"` is the codes in two dimensions, coloured by label, and `"layers"` that map
            after each layer. Wider codes are shown by their first two principal components.
            `"filters"` is the weights of a dense bottom layer as images, and needs no data.
        y: The labels, unless the data has its own or `label` names them.
        rows: The most rows to draw.
    """
    stack, kind = encoder_of(as_model(model)), check_value("kind", kind, PlotKind)
    if out is not None and Path(out).suffix.lower() not in _FORMATS:
        raise LayerzooError(f"Cannot draw to {out}. End its name with {', '.join(_FORMATS)}.")
    if kind == "filters":
        figure = _filters(stack)
    elif data is None:
        raise LayerzooError(f"The plot {kind!r} needs data to map. Give some.")
    else:
        dataset = stack.read(data, label, id, y)
        order = np.random.default_rng(0).permutation(len(dataset.rows))
        sample = dataset.subset(order[: check_value("rows", rows, Count)])
        maps = (
            enumerate(stack.codes_by_depth(sample), 1)
            if kind == "layers"
            else [(stack.depth, stack.transform(sample))]
        )
        figure = draw_maps({_title(stack, d): _flatten(codes) for d, codes in maps}, sample.labels)
    if out is not None:
        with replacing(out) as draft:
            figure.savefig(draft, dpi=120)
    return figure


def draw_maps(maps: dict[str, np.ndarray], labels: np.ndarray | None) -> Figure:
    """A panel of 2-D points for each title, with one legend for all."""
    across = min(len(maps), 3 if len(maps) in (5, 6, 9) else 4)
    down, side = math.ceil(len(maps) / across), 7 if len(maps) == 1 else 3.4
    figure = Figure(figsize=(side * across + 1, side * down), layout="constrained")
    colours, scale = _colours(labels, figure)
    for position, (title, points) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(down, across, position)
        size = float(np.clip(600 * side**2 / len(points), 2, 30))
        axes.scatter(
            points[:, 0], points[:, 1], size, colours, linewidths=0, alpha=0.8, rasterized=True
        )
        _bare(axes, title)
    if scale:
        figure.colorbar(scale, ax=figure.axes, shrink=0.6)
    return figure


def _title(stack: Stack, depth: int) -> str:
    return f"Layer {depth}: {stack.stages[depth - 1].record.layer}, {stack.units(depth):,} units"


def _flatten(codes: Any) -> np.ndarray:
    if scipy.sparse.issparse(codes):
        codes = codes[:, np.unique(codes.indices)]
        codes = codes.toarray() if min(codes.shape) <= 100 else codes
    if codes.shape[1] > 2 and codes.shape[0] > 2:
        return PCA(2, random_state=0).fit_transform(codes)
    # A single unit is spread out at random, so that its rows do not hide each other.
    return np.column_stack([codes, np.random.default_rng(0).random(len(codes))])[:, :2]


def _colours(labels: np.ndarray | None, figure: Figure) -> tuple[Any, Any]:
    """The colour of each row, and the scale for a colour bar if labels are amounts."""
    if labels is None:
        return "tab:blue", None
    values = pd.Series(labels.reshape(len(labels), -1)[:, 0]).infer_objects()
    if values.dtype.kind in "iuf" and values.nunique() > _MOST_IN_LEGEND:
        scale = mpl.cm.ScalarMappable(
            mpl.colors.Normalize(values.min(), values.max()),
            mpl.colormaps["viridis"].with_extremes(bad="0.85"),
        )
        return scale.to_rgba(values.to_numpy("float64")), scale
    positions, classes = pd.factorize(values.convert_dtypes(), sort=True)
    palette = mpl.colormaps["tab10" if len(classes) <= 10 else "tab20"]
    if len(classes) <= _MOST_IN_LEGEND:
        dots = [
            mpl.lines.Line2D([], [], marker="o", linestyle="", color=palette(i))
            for i in range(len(classes))
        ]
        legend = figure.legend(
            dots, [f"{name!s:.30}" for name in classes], loc="outside right center", frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return np.where(
        positions[:, None] < 0, (0.85, 0.85, 0.85, 1), palette(positions % palette.N)
    ), None


def _filters(stack: Stack) -> Figure:
    inputs = stack.architecture.inputs
    side = math.isqrt(inputs.columns)
    shape = inputs.shape if len(inputs.shape) > 1 else (side, side)
    kernels = [
        w
        for w in stack.stages[0].tuned_weights()
        if tuple(w.shape) == (inputs.columns, stack.units(1))
    ]
    if not kernels or math.prod(shape) != inputs.columns or shape[2:] not in ((), (1,), (3,)):
        raise LayerzooError(
            "Filters need a dense bottom layer that was trained on images. Plot the map instead."
        )
    filters = np.asarray(kernels[0]).T[:_MOST_FILTERS]
    filters = 0.5 + filters / np.maximum(2 * np.abs(filters).max(axis=1, keepdims=True), 1e-20)
    across = math.ceil(math.sqrt(len(filters)))
    down, (height, width) = math.ceil(len(filters) / across), shape[:2]
    tiles = np.ones((down * across, height + 1, width + 1, 3))
    tiles[: len(filters), :height, :width] = filters.reshape(len(filters), height, width, -1)
    sheet = np.vstack([np.hstack(list(line)) for line in np.split(tiles, down)])
    figure = Figure(figsize=(7, 7 * down / across + 0.3), layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(sheet[:-1, :-1], interpolation="nearest")
    _bare(axes, f"{len(filters)} filters. {_title(stack, 1)}")
    return figure


def _bare(axes: Axes, title: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.spines[:].set_color("0.8")
