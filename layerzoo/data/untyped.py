"""A matrix of cells becomes a table again, with its words and dates."""

from typing import Any

import numpy as np

from layerzoo.data.dates import DAY
from layerzoo.schema import Column, Schema

# What a rare level is called, since its name was not stored.
POOLED = "(other)"


def columns_of_cells(cells: np.ndarray, schema: Schema) -> dict[str, np.ndarray]:
    pairs = zip(schema.placed, cells.T, strict=True)
    return {column.name: values_of_cells(values, column) for column, values in pairs}


def frame_of_cells(cells: np.ndarray, schema: Schema, index: Any = None) -> Any:
    import pandas as pd

    columns = columns_of_cells(cells, schema)
    for column in schema.placed:
        if column.reason == "id":
            del columns[column.name]  # Codes hold nothing of it.
    return pd.DataFrame(columns, index=index)


def values_of_cells(cells: np.ndarray, column: Column) -> np.ndarray:
    if column.type == "category":
        words = np.array([*column.levels, POOLED, None], object)
        return words[np.nan_to_num(cells, nan=-1).astype(int)]
    if column.type == "date":
        step = DAY if column.median % DAY == 0 and "day" not in column.cycles else 1
        return (np.rint(cells / step) * step).astype("M8[s]")
    return cells
