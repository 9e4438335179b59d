"""Tables in memory: pandas, anything that speaks Arrow, a mapping of columns, or an array."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from layerzoo.data.columns import Wanted
from layerzoo.data.readers.records import read_records
from layerzoo.data.table import Table, to_arrow
from layerzoo.errors import LayerzooError


def as_table(source: Any, wanted: Wanted) -> Table | None:
    """`None` if the source has no named columns."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        return _read_pandas(source, wanted)
    if pandas and isinstance(source, pandas.Series):
        is_row = source.index.inferred_type == "string" and wanted.like and wanted.like.columns > 1
        return read_records([source.to_dict()], "the row") if is_row else None
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):
        source = source.collect()  # A lazy frame of Polars.
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, pa.RecordBatch):
        return _read_arrow(source, wanted)
    if isinstance(source, Mapping):
        return _read_mapping(source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
        return read_records(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return _read_mapping({name: source[name] for name in source.dtype.names})
    return None


def table_of_array(values: np.ndarray, source: str, names: list[str] | None = None) -> Table:
    columns = (column.tolist() if column.dtype == object else column for column in values.T)
    return Table.of(source, names, [to_arrow(column) for column in columns])


def _read_pandas(frame: Any, wanted: Wanted) -> Table:
    index, like = frame.index, wanted.like
    asked = {*wanted.named(), *([*(like.names or ()), like.id] if like else ())} - {None}
    for level in index.names:
        if level in asked and level not in frame.columns:
            frame = frame.assign(**{level: index.get_level_values(level)})
    columns = [_pandas_column(column) for _, column in frame.items()]
    return Table.of("the DataFrame", [str(name) for name in frame.columns], columns, index=index)


def _pandas_column(column: Any) -> Any:
    """Arrow has no plain type for what is particular to pandas."""
    import pandas as pd

    if column.dtype.kind == "c":
        raise LayerzooError(f"Complex data not supported: give {column.name!r} as real columns.")
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pd.CategoricalDtype | pd.IntervalDtype):
        column = column.astype("category")
        if isinstance(column.cat.categories, pd.IntervalIndex | pd.PeriodIndex):
            column = column.cat.rename_categories(str)
    return to_arrow(column)


def _read_arrow(source: Any, wanted: Wanted) -> Table | None:
    try:
        table = pa.table(source)
    except pa.ArrowInvalid:
        return None  # It is a single column.
    return of_arrow(table, "the table", wanted)


def of_arrow(table: pa.Table, source: str, wanted: Wanted) -> Table:
    """pandas stores its index as columns. They are no features, but one may be asked for."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    asked = [*wanted.named(), wanted.like and wanted.like.id]
    kept = [at for at, name in enumerate(table.column_names) if name not in index or name in asked]
    table = table.select(kept)
    return Table.of(source, table.column_names, [_without_views(c) for c in table.columns])


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars gives text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _read_mapping(source: Mapping[Any, Any]) -> Table:
    if not any(np.ndim(value) for value in source.values()):
        return read_records([source], "the record")
    if len({np.shape(value) for value in source.values()}) > 1:
        raise LayerzooError("The columns differ in length. Give each one a cell for every row.")
    return Table.of("the table", list(map(str, source)), list(map(to_arrow, source.values())))
