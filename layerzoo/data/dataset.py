"""Rows, with what their source says about them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from layerzoo.data.columns import Wanted
from layerzoo.data.rows import Rows
from layerzoo.data.table import Table
from layerzoo.errors import LayerzooError, no_rows
from layerzoo.layers.sparse import Entries
from layerzoo.limits import check_columns
from layerzoo.records import DATA
from layerzoo.schema import Schema


@dataclass(frozen=True)
class Source:
    """The table that a dataset was typed from. A model types it again, by its own schema.

    Attributes:
        chosen: The rows that the dataset kept, if not all.
    """

    table: Table
    wanted: Wanted
    chosen: np.ndarray | None = None

    def subset(self, index: Any) -> Source:
        rows = np.arange(len(self.table)) if self.chosen is None else self.chosen
        return replace(self, chosen=rows[index])

    def rows(self) -> Table:
        return self.table if self.chosen is None else self.table.take(self.chosen)


@dataclass
class Dataset:
    """Flat rows of features.

    Attributes:
        name: What messages and cards call the data. Never a whole path.
        shape: The shape of one example before it was flattened.
        names: The names of the columns, if the source has them.
        labels: One label, or row of targets, for each row.
        ids: Text that identifies each row, under the heading `id_name`.
        schema: The types of a table's columns. Its rows are then cells, with NaN for a missing one.
        reading: The file's name under `DATA`, and the options that it was read with, for the card's
            command. Never a whole path.
    """

    rows: Rows
    name: str
    shape: tuple[int, ...]
    names: list[str] | None = None
    labels: np.ndarray | None = None
    label_names: Sequence[str] = ()
    ids: np.ndarray | None = None
    id_name: str | None = None
    schema: Schema | None = None
    source: Source | None = field(default=None, repr=False)
    reading: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def index(self) -> Any:
        """The index of the frame that it was read from, if there was one."""
        if self.source is None or self.source.table.index is None:
            return None
        index, chosen = self.source.table.index, self.source.chosen
        return index if chosen is None else index[chosen]

    def check_finite(self) -> None:
        for part in self.rows.slices(self.rows.streaming_size):
            check_finite(
                self.rows.block(part), part.start, self.name, self.names, bool(self.schema)
            )

    def subset(self, index: Any) -> Dataset:
        labels, ids = (
            None if column is None else column[index] for column in (self.labels, self.ids)
        )
        source = self.source and self.source.subset(index)
        rows, reading = self.rows.subset(index), self.reading | {DATA: DATA}
        return replace(self, rows=rows, labels=labels, ids=ids, source=source, reading=reading)


def from_array(values: Any, name: str, **more: Any) -> Dataset:
    """An array of any rank, or a sparse matrix, with one example along each first index."""
    sparse = scipy.sparse.issparse(values)
    if not sparse:
        values = _numeric(values, name)
    if values.ndim == 0 or values.shape[0] == 0:
        raise no_rows(name)
    shape = tuple(values.shape[1:]) or (1,)
    columns = math.prod(shape)
    if columns == 0:
        raise LayerzooError(f"{name} has no columns. Give at least one feature.")
    check_columns(columns, name)
    if values.dtype.kind == "c":
        raise LayerzooError(f"Complex data not supported: give {name} as real columns.")
    flat = values if values.ndim == 2 else values.reshape(values.shape[0], columns)
    return Dataset(Rows(scipy.sparse.csr_array(flat) if sparse else flat), name, shape, **more)


def check_finite(
    block: Any, first_row: int, name: str, names: Sequence[str] | None, missing_ok: bool = False
) -> None:
    """Refuse a float32 block with NaN or infinity, and say where the first one is."""
    if isinstance(block, Entries):
        block = scipy.sparse.coo_array((block.values, (block.rows, block.columns)))
    elif missing_ok and not scipy.sparse.issparse(block):
        block = np.where(np.isnan(block), 0, block)
    if np.isfinite(block.data if scipy.sparse.issparse(block) else block).all():
        return
    cells = scipy.sparse.coo_array(block)
    at = np.flatnonzero(~np.isfinite(cells.data))[0]
    row, column = first_row + cells.row[at], cells.col[at]
    fault = "NaN" if np.isnan(cells.data[at]) else "infinity, or a number beyond float32,"
    place = repr(names[column]) if names else column
    raise LayerzooError(
        f"{name} has {fault} in row {row}, column {place} (counting from 0). "
        "Fill in such values, or drop their rows."
    )


def _numeric(values: Any, name: str) -> np.ndarray:
    try:
        array = (
            np.ma.filled(values.astype("float32"), np.nan)
            if np.ma.is_masked(values)
            else np.asarray(values)
        )
        return array if array.dtype.kind in "biufc" else array.astype("float64")
    except (ValueError, TypeError) as error:
        raise LayerzooError(
            f"{name} is not a rectangular array of numbers ({error}). "
            "Give rows of equal length, with text turned into numbers."
        ) from None
