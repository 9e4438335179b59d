"""What a model remembers of its raw input, and the check of new rows against it."""

from typing import Any

import numpy as np

from layerzoo.data import Dataset, Rows, read
from layerzoo.data.dataset import check_finite
from layerzoo.data.pixels import takes_images
from layerzoo.data.spool import cache_codes
from layerzoo.data.summary import Summary
from layerzoo.engine.rowwise import Rowwise
from layerzoo.errors import LayerzooError
from layerzoo.layers.sparse import Entries
from layerzoo.models.input_encoder import InputEncoder
from layerzoo.models.precision import with_origin
from layerzoo.models.ranges import check_scale, levels_of
from layerzoo.records import Inputs


def describe_inputs(
    dataset: Dataset,
    summary: Summary,
    kind: str | None,
    origin: list[float] | None,
    dtype: Any,
    values: list[int] | None = None,
) -> Inputs:
    """`summary` is of the rows less their `origin`.

    Args:
        values: If the rows were encoded, the cells that became the summary's first columns.
    """
    part = slice(None) if values is None else slice(len(values))
    shift = origin if values is None or origin is None else [origin[at] for at in values]
    lows, highs = (with_origin(ends[part], shift) for ends in (summary.low, summary.high))
    low, high = (float(lows.min()), float(highs.max())) if len(lows) else (0.0, 1.0)
    return Inputs(
        dataset.rows.columns,
        dataset.shape,
        low,
        high,
        levels_of(dataset, kind, low, high),
        dataset.names,
        list(dataset.label_names),
        dataset.id_name,
        origin,
        dtype,
    )


def encoded_rows(cells: Rows, encoder: InputEncoder | None) -> Rows:
    """What the input encoder makes of centred cells, in memory or on disk."""
    if encoder is None:
        return cells
    batches = Rowwise(encoder.encode, [], 16 * encoder.width).batches(cells, "the table")
    return cache_codes(batches, encoder.width)


def read_for(inputs: Inputs, data: Any, **reading: Any) -> Dataset:
    """Read data for a model: with its columns, in its order, and on its scale."""
    if isinstance(data, np.ndarray) and _is_one_example(data, inputs):
        data = data[None]
    dataset = read(data, like=inputs, **reading)
    rows = dataset.rows
    if rows.columns != inputs.columns:
        raise LayerzooError(
            f"The model takes rows of {inputs.columns:,} columns, and {dataset.name} has "
            f"{rows.columns:,}. Give it the columns that it was trained on."
        )
    check_scale(inputs, dataset)
    return dataset


def _is_one_example(data: np.ndarray, inputs: Inputs) -> bool:
    is_picture = takes_images(inputs) and data.ndim == 3 and data.shape[2] in (3, 4)
    fits = is_picture or data.shape in ((inputs.columns,), inputs.shape)
    return fits and data[:1].size != inputs.columns


def finite_check(dataset: Dataset, counts: bool = False) -> Any:
    """The `check` for `Rowwise.batches`."""
    missing_ok = dataset.schema is not None

    def check(batch: Any, first_row: int) -> None:
        check_finite(batch, first_row, dataset.name, dataset.names, missing_ok)
        if counts and np.any((batch.values if isinstance(batch, Entries) else batch) < 0):
            raise LayerzooError(
                f"The model takes raw counts, and {dataset.name} has negative values. Give it the "
                "counts as they were before any centring or scaling."
            )

    return check
