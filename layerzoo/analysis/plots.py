"""Pictures of what a stack has learnt."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from layerzoo.analysis.colours import Colouring, colouring, plain
from layerzoo.analysis.curves import draw_curves
from layerzoo.analysis.page import map_page
from layerzoo.analysis.scatter import bare, draw_maps
from layerzoo.data import Dataset
from layerzoo.data.columns import fold
from layerzoo.data.untyped import frame_of_cells
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike, replacing
from layerzoo.models.finetuned import FineTuned, encoder_of
from layerzoo.models.model import Model
from layerzoo.models.stack import Stack
from layerzoo.options import Count, check_value
from layerzoo.records import CLUSTER
from layerzoo.schema import Schema
from layerzoo.zoo.names import Ref
from layerzoo.zoo.publishing import as_model

PlotKind = Literal["map", "layers", "filters", "curves"]

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".html")
# Narrow codes are cheap to hold, so all rows are drawn. Wide ones are costly, and need a PCA.
_NARROW_UNITS, _MOST_NARROW_ROWS, _MOST_WIDE_ROWS = 16, 1_000_000, 10_000
_MOST_FILTERS = 144
_DAYS_A_YEAR = 365.25


def plot(
    model: Model | Ref | str,
    data: Any = None,
    out: PathLike | None = None,
    *,
    kind: PlotKind = "map",
    y: Any = None,
    label: Any = None,
    clusters: Model | Ref | str | None = None,
    id: str | None = None,
    rows: int | None = None,
    title: str | None = None,
    **reading: Any,
) -> Figure:
    """Draw a model, and save the picture if `out` is given.

    Args:
        out: A `.png`, `.pdf`, `.svg` or `.jpg` file. A map can also be an `.html` page, in which
            one can zoom, and point at a row to see its id and label.
        kind: `"map"` is the codes in two dimensions, and `"layers"` that map after each layer.
            Wider codes are shown by their first two principal components. `"filters"` is the
            weights of the bottom layer, or the first on patches, as images. It needs no data,
            nor does `"curves"`, which shows the losses of training by epoch.
        y: Values to colour by, one for each row.
        label: A column to colour by, which may be a feature, or a file of labels. By default the
            data's own labels. A model from `lz.cluster` colours by its clusters.
        clusters: A classifier, such as `lz.cluster` gives, whose answers colour the rows.
        rows: The most rows to draw. By default a million of a map, and 10,000 of wide codes.
        title: By default it names the data and the colours.
        reading: More options of `lz.read`, such as `encoding`.
    """
    model, kind = as_model(model), check_value("kind", kind, PlotKind)
    stack, is_page = encoder_of(model), _is_page(out, kind)
    if kind == "filters":
        return _saved(_filters(stack, title), out)
    if kind == "curves":
        return _saved(draw_curves(model.provenance, title), out)
    if data is None:
        raise LayerzooError(f"The plot {kind!r} needs data to map. Give some.")
    if isinstance(y, str) and label is None:
        label, y = y, None
    if sum(choice is not None for choice in (y, label, clusters)) > 1:
        raise LayerzooError("A map has one set of colours. Give only one of label, y and clusters.")
    if y is None and label is None and clusters is None and _is_clustering(model):
        clusters = model

    feature = _feature_named(stack, label)
    dataset = stack.read(data, label if feature is None else None, id, y, **reading)
    narrow = kind == "map" and stack.units() <= _NARROW_UNITS
    most = check_value("rows", rows, Count | None) or (
        _MOST_NARROW_ROWS if narrow else _MOST_WIDE_ROWS
    )
    # In random order, so that no class is drawn over the others.
    chosen = np.random.default_rng(0).permutation(len(dataset.rows))[:most]
    sample = dataset.subset(chosen)
    colours = _colours(sample, feature, clusters)
    title = _title(dataset, len(chosen), colours) if title is None else title

    if kind == "layers":
        layers = stack.codes_by_depth(sample)
        maps = {_layer_name(stack, depth): _flatten(codes) for depth, codes in layers}
        return _saved(draw_maps(maps, colours, title), out)
    points, caption = _flatten(stack.transform(sample)), _caption(stack)
    if out is not None and is_page:
        ids = next(ids for ids in (sample.ids, sample.index, chosen) if ids is not None)
        page = map_page(points, colours, ids, sample.id_name or "row", title, caption)
        with replacing(out) as draft:
            draft.write_text(page, "utf-8")
    return _saved(draw_maps({caption: points}, colours, title), None if is_page else out)


def _is_page(out: PathLike | None, kind: PlotKind) -> bool:
    if out is None:
        return False
    if (suffix := Path(out).suffix.lower()) not in _FORMATS:
        raise LayerzooError(f"Cannot draw to {out}. End its name with {', '.join(_FORMATS)}.")
    if suffix == ".html" and kind != "map":
        raise LayerzooError(f"Only a map can be a page. Draw the {kind} to a .png file.")
    return suffix == ".html"


def _saved(figure: Figure, out: PathLike | None) -> Figure:
    if out is not None:
        with replacing(out) as draft:
            figure.savefig(draft, dpi=120)
    return figure


def _is_clustering(model: Model) -> bool:
    return isinstance(model, FineTuned) and model.head.finds_clusters


def _feature_named(stack: Stack, label: Any) -> int | None:
    """The position of the column that `label` names, if the model takes it as a feature."""
    names = label if isinstance(label, list) else [label]
    if len(names) != 1 or not isinstance(names[0], str):
        return None
    columns = stack.architecture.inputs.names or []
    alike = [at for at, name in enumerate(columns) if fold(name) == fold(names[0])]
    at = next((at for at in alike if columns[at] == names[0]), alike[0] if alike else None)
    return None if at is None or (stack.schema and not stack.schema.placed[at].is_feature) else at


def _colours(sample: Dataset, feature: int | None, clusters: Model | Ref | str | None) -> Colouring:
    if clusters is not None:
        classifier = as_model(clusters)
        if not isinstance(classifier, FineTuned) or classifier.classes is None:
            raise LayerzooError("clusters takes a classifier. Make one with cluster or finetune.")
        name = CLUSTER if _is_clustering(classifier) else "predicted class"
        return colouring(name, classifier.classify(sample), are_classes=True)
    if feature is not None and sample.names:
        return colouring(sample.names[feature], _column(sample, feature))
    if sample.labels is None:
        return plain(len(sample.rows))
    return colouring(next(iter(sample.label_names), "label"), sample.labels)


def _column(sample: Dataset, at: int) -> np.ndarray:
    """A feature's own values: numbers, words, or dates as years."""
    blocks = (sample.rows.raw(part)[:, [at]] for part in sample.rows.slices())
    cells = np.vstack([b.toarray() if scipy.sparse.issparse(b) else b for b in blocks])
    if not sample.schema or (column := sample.schema.placed[at]).type == "number":
        return cells
    values = frame_of_cells(cells, Schema([column]), None).iloc[:, 0]
    if column.type == "date":
        values = pd.to_datetime(values)
        values = (values.dt.year + (values.dt.dayofyear - 1) / _DAYS_A_YEAR).round(3)
    return values.to_numpy()


def _title(dataset: Dataset, drawn: int, colours: Colouring) -> str:
    count = len(dataset.rows)
    rows = f"{count:,} rows" if drawn == count else f"{drawn:,} of the {count:,} rows"
    return f"A map of {rows} of {dataset.name}" + f", coloured by {colours.name}" * bool(
        colours.name
    )


def _caption(stack: Stack) -> str:
    if stack.units() > 2:
        return f"The first two principal components of the model's {stack.units():,} codes."
    if stack.units() == 1:
        return "From left to right, the model's one code. Heights are random."
    return "Rows that lie close together are alike. The axes have no units."


def _layer_name(stack: Stack, depth: int) -> str:
    stage = stack.stages[depth - 1]
    return f"Layer {depth}: {stage.record.layer}, {stage.width:,} units"


def _flatten(codes: Any) -> np.ndarray:
    if scipy.sparse.issparse(codes):
        codes = codes[:, np.unique(codes.indices)]
        codes = codes.toarray() if min(codes.shape) <= 100 else codes
    if codes.shape[1] > 2 and codes.shape[0] > 2:
        return PCA(2, random_state=0).fit_transform(codes)
    # A single unit is spread out at random, so that its rows do not hide each other.
    heights = np.ptp(codes) / 2 * np.random.default_rng(0).random(len(codes))
    return np.column_stack([codes, heights])[:, :2]


def _filters(stack: Stack, title: str | None) -> Figure:
    depth = 2 if stack.stages[0].output_profile.positions else 1
    stage, shape = stack.stages[depth - 1], stack.architecture.inputs.shape
    columns = stage.record.input.columns
    if depth == 2 or len(shape) == 1:
        side = math.isqrt(columns // math.prod(shape[2:]))
        shape = (side, side, *shape[2:])
    kernels = [w for w in stage.tuned_weights() if tuple(w.shape) == (columns, stage.width)]
    if not kernels or math.prod(shape) != columns or shape[2:] not in ((), (1,), (3,)):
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
    bare(axes, title or f"{len(filters)} filters. {_layer_name(stack, depth)}")
    return figure
