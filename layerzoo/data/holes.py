"""Writing values into the empty cells of the table that a dataset was read from."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from layerzoo.data.columns import Header, assign_roles, find_model_columns
from layerzoo.data.dataset import Dataset
from layerzoo.data.numbers import Numerals
from layerzoo.data.table import Cells, Table, spelled
from layerzoo.data.untyped import values_of_cells
from layerzoo.records import Inputs
from layerzoo.schema import Column

_DIGITS, _MOST_DECIMALS = 6, 45
_DATE_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", None: "%Y-%m-%d"}


def with_holes_filled(given: Any, dataset: Dataset, like: Inputs, cells: np.ndarray) -> Any:
    """A copy of the data, in which each empty cell of a feature has its value in `cells`.

    Args:
        cells: Filled rows, less the model's origin.
        given: What the dataset was read from. A DataFrame keeps its index and its columns' types.
    """
    assert like.schema
    known = (
        dataset.rows.dense(slice(None)) if dataset.rows.expands else dataset.rows.raw(slice(None))
    )
    holes = np.isnan(known) & [column.is_feature for column in like.schema.placed]
    cells = _tidy(cells, holes, like)
    if dataset.source is None:
        return np.where(holes, cells, known).astype(np.result_type(known, "float32"))
    table = dataset.source.rows()
    header = Header.of(table)
    positions = find_model_columns(header, assign_roles(header, dataset.source.wanted), like)
    frame = given.copy() if isinstance(given, pd.DataFrame) else _as_frame(table)
    for at, column, values, empty in zip(
        positions, like.schema.placed, cells.T, holes.T, strict=True
    ):
        # A feature that a frame has as its index is no cell of it.
        if at is not None and at < frame.shape[1] and empty.any():
            series, new = frame.iloc[:, at], values_of_cells(values[empty], column)
            # Numbers beside a mark such as "?" were read as text, but are numbers in the frame.
            is_mixed = column.type == "number" and infer_dtype(series).startswith("mixed")
            said = new.tolist() if is_mixed else _like_the_others(new, column, table.columns[at])
            frame.isetitem(at, _with_values(series, empty, said))
    return frame


def _tidy(cells: np.ndarray, holes: np.ndarray, like: Inputs) -> np.ndarray:
    """In float64, with no more digits than an estimate in float32 has."""
    assert like.schema
    tidy, estimates = cells.astype("float64"), cells[holes].astype("float64")
    scales = 10 ** np.clip(
        _DIGITS - np.ceil(np.log10(np.abs(estimates) + 1e-300)), 0, _MOST_DECIMALS
    )
    tidy[holes] = np.rint(estimates * scales) / scales
    for values, column in zip(tidy.T, like.schema.placed, strict=True):
        if column.type == "category":  # A pooled level has no name, so the commonest stands in.
            values[values >= len(column.levels)] = 0
    return tidy + (like.origin or 0)


def _as_frame(table: Table) -> pd.DataFrame:
    """Whole numbers beside empty cells stay whole, where pandas would round them to floats."""
    names = [table.name(at) for at in range(len(table.columns))]
    arrow = pa.table([cells.decoded() for cells in table.columns], names)
    frame = arrow.to_pandas(integer_object_nulls=True)
    return frame if table.index is None else frame.set_axis(table.index)


def _like_the_others(values: np.ndarray, column: Column, others: Cells) -> list[Any]:
    """Values in the form of their column's other cells, so that it can be read again."""
    kind = others.decoded().type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if column.type == "number":
        if is_text:
            return _numerals(values, column, others)
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            values = np.rint(values)
        elif pa.types.is_duration(kind):
            return list(pd.to_timedelta(np.rint(values), "s"))
    elif column.type == "date" and is_text:
        has_times = (values != values.astype("M8[D]")).any()
        return list(
            pd.DatetimeIndex(values).strftime(_DATE_FORMATS[column.order] + " %T" * int(has_times))
        )
    try:
        return pa.array(values).cast(kind, safe=False).to_pylist()
    except pa.ArrowException:  # The column is all empty, or holds only some of the levels.
        return values.tolist()


def _numerals(values: np.ndarray, column: Column, others: Cells) -> list[str]:
    mark = "," if Numerals.of(others.texts).showing(",").any() else "."
    factor, sign = (100, "%") if column.unit == "%" else (1, "")
    return [spelled(float(f"{factor * v:.15g}")).replace(".", mark) + sign for v in values]


def _with_values(series: pd.Series, rows: np.ndarray, values: list[Any]) -> pd.Series:
    if isinstance(series.dtype, pd.CategoricalDtype):
        known = {str(level): level for level in series.cat.categories}
        values = [known.get(str(value), value) for value in values]
        series = series.cat.add_categories(pd.Index(values).difference(series.cat.categories))
    elif series.dtype.kind == "f" and not isinstance(values[0], int | float):
        series = series.astype(object)  # pandas takes a column with no values for numbers.
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    series = series.copy()
    series.iloc[np.flatnonzero(rows)] = pd.array(values, dtype=series.dtype)
    return series
