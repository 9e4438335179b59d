"""A table as its reader found it: named Arrow columns, whose types are not yet decided."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.data import spool
from layerzoo.errors import no_rows
from layerzoo.limits import check_columns


class Cells:
    """One column. Text is judged by its distinct values, which are usually few."""

    def __init__(self, values: Any, declared: bool = True) -> None:
        """`declared` is whether a dictionary means a category, and does not just save memory."""
        values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        self.values = values
        self._is_dictionary = pa.types.is_dictionary(values.type)
        self.is_categorical = self._is_dictionary and declared
        kind = values.type.value_type if self._is_dictionary else values.type
        self.holds_dates = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        self.holds_numbers = _is_numeric(kind)

    @property
    def holds_text(self) -> bool:
        return not (self.holds_numbers or self.holds_dates)

    def decoded(self) -> pa.ChunkedArray:
        return self.values.cast(self.values.type.value_type) if self._is_dictionary else self.values

    def numbers(self) -> np.ndarray:
        """Stored numbers as float64, and stored dates and durations as seconds."""
        values = self.decoded()
        if not pa.types.is_temporal(values.type):
            return values.cast(pa.float64(), safe=False).to_numpy()
        start = np.datetime64(0, "s") if self.holds_dates else np.timedelta64(0, "s")
        return (values.to_numpy() - start) / np.timedelta64(1, "s")

    @cached_property
    def _encoded(self) -> tuple[pa.Array, np.ndarray]:
        values = (
            self.values if self._is_dictionary and not self.values.null_count else self.decoded()
        )
        if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
            values = pa.chunked_array([to_arrow(values.to_pylist())])
        values = values.cast(pa.string()) if pa.types.is_null(values.type) else values
        encoded = values.dictionary_encode(null_encoding="encode").combine_chunks()
        indices = encoded.indices.to_numpy()
        # A dictionary may hold values that no row has any more.
        used = np.bincount(indices, minlength=len(encoded.dictionary)) > 0
        trimmed = _as_text(encoded.dictionary.filter(used)).dictionary_encode()
        codes = trimmed.indices.to_numpy().astype(np.min_scalar_type(len(trimmed)))
        return trimmed.dictionary, codes[np.cumsum(used) - 1][indices]

    @property
    def texts(self) -> pa.Array:
        """The distinct values as trimmed text, with "" for null."""
        return self._encoded[0]

    @property
    def codes(self) -> np.ndarray:
        """For each row, the position of its value in `texts`."""
        return self._encoded[1]

    @cached_property
    def counts(self) -> np.ndarray:
        """For each of `texts`, how many rows have it."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def text(self, row: int) -> str:
        return _as_text(Cells(self.values[row : row + 1]).decoded().combine_chunks())[0].as_py()

    def like(self, values: Any) -> Cells:
        return Cells(values, self.is_categorical)


@dataclass
class Table:
    """Columns of equal length.

    Attributes:
        source: What messages call it.
        header: The names of the columns, if it has any.
        numbers: What messages call each row, counted in `unit`.
        written: Whether it is text in a file, in which `3` and `"3"` are the same.
        separator: What stood between the cells of a text file.
        mark: The decimal mark of the columns that the reader has already parsed.
        index: A frame's index, to be given back with its results.
    """

    source: str
    header: list[str] | None
    columns: list[Cells]
    numbers: np.ndarray
    unit: str = "row"
    written: bool = False
    separator: str = ""
    mark: str | None = None
    index: Any = None

    @classmethod
    def of(
        cls, source: str, header: Sequence[str] | None, columns: Sequence[Any], **more: Any
    ) -> Table:
        if not len(columns) or not len(columns[0]):
            raise no_rows(source)
        check_columns(len(columns), source)
        more.setdefault("numbers", np.arange(len(columns[0])))
        names = None if header is None else list(header)
        return cls(
            source, names, [Cells(column, not more.get("separator")) for column in columns], **more
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def name(self, position: int) -> str:
        return self.header[position] if self.header else str(position)

    def place(self, row: int) -> str:
        """Where a user finds this row, such as `line 12`."""
        number = self.numbers[row]
        for cells in self.columns if self.separator else ():
            if cells.holds_text:  # A quoted cell may run over several lines.
                number += pc.count_substring(cells.texts, "\n").to_numpy()[cells.codes[:row]].sum()
        return f"{self.unit} {number}"

    def take(self, rows: np.ndarray) -> Table:
        return replace(
            self,
            columns=[cells.like(cells.values.take(rows)) for cells in self.columns],
            numbers=self.numbers[rows],
            index=None if self.index is None else self.index[rows],
        )

    def head(self, count: int) -> Table:
        """The first rows, without copying them."""
        columns = [cells.like(cells.values[:count]) for cells in self.columns]
        return replace(self, columns=columns, numbers=self.numbers[:count])


def held(batches: Iterable[pa.RecordBatch]) -> list[pa.Table]:
    """The batches, in memory or, if they are large, mapped from disk."""
    batches, first, sizes = iter(batches), list[pa.RecordBatch](), list[int]()
    room = spool.MEMORY_BYTES
    for batch in batches:
        first.append(batch)
        if (room := room - batch.get_total_buffer_size()) < 0:
            break
    else:
        return [pa.Table.from_batches([batch]) for batch in first]

    def serialised() -> Iterator[tuple[np.ndarray]]:
        while (batch := first.pop(0) if first else next(batches, None)) is not None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            content = np.frombuffer(sink.getvalue(), "u1")
            sizes.append(len(content))
            yield (content,)

    (spooled,) = spool.spool(serialised())
    parts = np.split(spooled, np.cumsum(sizes)[:-1])
    return [pa.ipc.open_stream(pa.py_buffer(part)).read_all() for part in parts]


def held_columns(batches: Iterable[pa.RecordBatch]) -> list[pa.ChunkedArray]:
    parts = held(batches)
    return pa.concat_tables(parts).columns if parts else []


def to_arrow(values: Any) -> Any:
    """Python's, NumPy's or pandas's values as a column. Values of mixed types become text."""
    try:
        column = pa.array(values, from_pandas=True)
        # Arrow would cut the time off a datetime that follows a date.
        cut = pa.types.is_date(column.type) and any(type(v) is datetime.datetime for v in values)
        if not (cut or pa.types.is_nested(column.type) or isinstance(column.type, pa.UuidType)):
            return column
    except pa.ArrowException, OverflowError, TypeError:
        pass
    return pa.array([spelled(value) for value in values], pa.string())


def spelled(value: Any) -> str:
    """A value as text that is read back as the same value."""
    if isinstance(value, float | np.floating):
        text = "" if np.isnan(value) else repr(float(value)).removesuffix(".0")
        # A fourth decimal shows that the point in 1.125 does not separate thousands.
        return f"{text}0" if text[-4:-3] == "." else text
    return "" if value is None else str(value)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def among(texts: pa.Array, choices: Iterable[str]) -> np.ndarray:
    """Which texts are one of these, in any letter case."""
    found = pc.is_in(pc.utf8_lower(texts), pa.array(choices, pa.string()))
    return found.to_numpy(zero_copy_only=False)


def _is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests) or types.is_duration(kind)


def _as_text(values: pa.Array) -> pa.Array:
    try:
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
    except pa.ArrowException:
        pass  # They are not all whole, and are spelled with their decimals.
    try:
        texts = values.cast(pa.string())
    except pa.ArrowException:
        texts = pa.array(map(spelled, values.to_pylist()), pa.string())
    return pc.utf8_trim_whitespace(texts.fill_null(""))
