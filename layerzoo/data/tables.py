"""Reading tables: text files, Parquet files and DataFrames."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from layerzoo.data.columns import Roles, Wanted, assign_roles
from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.labels import typed_labels
from layerzoo.data.layout import Layout, find_layout, open_bytes
from layerzoo.data.numbers import decimal_mark, parse_numbers
from layerzoo.data.spool import spool
from layerzoo.engine.limits import check_columns
from layerzoo.errors import LayerzooError

_BLOCK_BYTES = 2**23
_CHUNK_VALUES = 2**23
_TOTAL = re.compile(r"((grand )?totals?|sum):?|", re.IGNORECASE)


class _Chunk(NamedTuple):
    """Rows of a table, with the number by which a message refers to each."""

    columns: list[Any]
    numbers: np.ndarray


def read_text_table(path: Path, wanted: Wanted) -> Dataset:
    layout = find_layout(path, wanted.names())
    width = layout.width
    while width > 1 and not any(
        row[width - 1]
        for row in [*layout.sample, *filter(None, [layout.header])]
        if len(row) >= width
    ):
        width -= 1  # A separator at the end of each line.
    roles = assign_roles(layout.header and layout.header[:width], width, wanted, path.name)
    rows = [row for row in layout.sample if len(row) == layout.width]
    mark = decimal_mark(
        (row[c] for row in rows for c in roles.features[:2000]), layout.separator, path.name
    )
    chunks = _text_chunks(path, layout, width)
    dataset = _assemble(chunks, roles, path.name, "line", mark)
    if _ends_in_totals(dataset):
        dataset = dataset.subset(np.arange(len(dataset.rows) - 1))
    if dataset.labels is not None:
        dataset.labels = typed_labels(dataset.labels, mark)
    return dataset


def read_parquet(path: Path, wanted: Wanted) -> Dataset:
    with pa.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores its index as columns. They are no features, but one may be asked for.
        header = [n for n in schema.names if n not in index or n == wanted.id or n in wanted.labels]
        check_columns(len(header), path.name)
        roles = assign_roles(header, len(header), wanted, path.name)
        batches = file.iter_batches(max(1, _CHUNK_VALUES // len(header)), columns=header)
        return _assemble(
            _numbered(batch.columns for batch in batches), roles, path.name, "row", "."
        )


def read_frame(frame: pd.DataFrame, wanted: Wanted) -> Dataset:
    name = "the DataFrame"
    if frame.index.name is not None and frame.index.name in (wanted.id, *wanted.labels):
        frame = frame.reset_index()
    check_columns(frame.shape[1], name)
    header = None if isinstance(frame.columns, pd.RangeIndex) else [str(c) for c in frame.columns]
    roles = assign_roles(header, frame.shape[1], wanted, name)
    columns = [_arrow(column) for _, column in frame.items()]
    step = max(1, _CHUNK_VALUES // len(columns))
    parts = (
        [column[start : start + step] for column in columns] for start in range(0, len(frame), step)
    )
    return _assemble(_numbered(parts), roles, name, "row", ".")


def _ends_in_totals(dataset: Dataset) -> bool:
    """Whether the last row is a spreadsheet's: the sums of the others, under no name or "Total"."""
    captions = [column[-1] for column in (dataset.ids, dataset.labels) if column is not None]
    if len(dataset.rows) < 3 or not any(_TOTAL.fullmatch(str(text).strip()) for text in captions):
        return False
    values = dataset.rows.values
    sums = values[:-1].sum(axis=0, dtype="float64")
    return bool(sums.any()) and np.allclose(values[-1], sums, rtol=1e-3)


def _arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return pa.array(column.astype(str))


def _numbered(parts: Iterable[list[Any]]) -> Iterator[_Chunk]:
    done = 0
    for columns in parts:
        yield _Chunk(columns, np.arange(done, done + len(columns[0])))
        done += len(columns[0])


def _text_chunks(path: Path, layout: Layout, width: int) -> Iterator[_Chunk]:
    names = [str(column) for column in range(layout.width)]
    faults: list[str] = []
    blanks: list[int] = []

    def on_odd_row(row: Any) -> str:
        if not row.text.strip(f'{layout.separator} \t"\x1a'):
            blanks.append(layout.line + row.number)
            return "skip"
        faults.append(
            f"Line {layout.line + row.number} of {path.name} has {row.actual_columns} cells, and "
            f"the others have {layout.width}: {row.text!r:.60}. Complete or remove it."
        )
        return "error"

    with open_bytes(path) as stream:
        stream.read(layout.start)
        try:
            reader = pa.csv.open_csv(
                stream,
                pa.csv.ReadOptions(
                    column_names=names,
                    use_threads=False,
                    block_size=max(_BLOCK_BYTES, 400 * layout.width),
                ),
                pa.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            line = layout.line + 1
            for batch in reader:
                reach = np.arange(line, line + len(batch) + len(blanks))
                lines = np.setdiff1d(reach, blanks)[: len(batch)]
                line = lines[-1] + 1 if len(lines) else line
                if not all(_blank(column).all() for column in batch.columns[width:]):
                    raise LayerzooError(
                        f"{path.name} has values to the right of its last column. Name or remove "
                        "them."
                    )
                blank = _blank(batch.column(0))
                for column in batch.columns[1:] if blank.any() else ():
                    blank = blank & _blank(column)
                yield _Chunk(
                    (batch.filter(~blank) if blank.any() else batch).columns, lines[~blank]
                )
        except pa.ArrowInvalid:
            if faults:
                raise LayerzooError(faults[0]) from None
            raise


def _blank(column: pa.Array) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)


def _assemble(chunks: Iterable[_Chunk], roles: Roles, source: str, unit: str, mark: str) -> Dataset:
    aside: dict[int, list[np.ndarray]] = {c: [] for c in [*roles.labels, roles.id] if c is not None}

    def features() -> Iterator[tuple[np.ndarray]]:
        for chunk in chunks:
            for column, parts in aside.items():
                parts.append(chunk.columns[column].to_pandas().to_numpy())
            if len(chunk.numbers):
                yield (_features(chunk, roles, source, unit, mark),)

    dataset = from_array((spool(features()) or [np.empty(0)])[0], source, names=roles.names)
    if roles.labels:
        labels = [np.concatenate(aside[column]) for column in roles.labels]
        dataset.labels = np.stack(labels, axis=1) if labels[1:] else labels[0]
        dataset.label_names = roles.label_names
    if roles.id is not None:
        dataset.ids, dataset.id_name = np.concatenate(aside[roles.id]), roles.id_name
    return dataset


def _features(chunk: _Chunk, roles: Roles, source: str, unit: str, mark: str) -> np.ndarray:
    columns = [chunk.columns[column] for column in roles.features]
    if all(column.type == pa.string() for column in columns):
        # One call for all columns, as a wide table would spend its time on a call for each.
        numbers = parse_numbers(pa.chunked_array(columns).combine_chunks(), mark)
    else:
        numbers = pa.chunked_array([_as_numbers(column) for column in columns]).combine_chunks()
    with np.errstate(over="ignore"):
        values = (
            numbers.to_numpy(zero_copy_only=False)
            .reshape(len(columns), -1)
            .T.astype("float32", order="C")
        )
    if np.isfinite(values).all():
        return values

    row, column = np.argwhere(~np.isfinite(values))[0]
    cell = columns[column][row].as_py()
    place = f"{unit} {chunk.numbers[row]}, column {(roles.names or roles.features)[column]!r}"
    if cell is None or str(cell).strip().lower() in ("", "nan"):
        raise LayerzooError(
            f"{source} has an empty cell or NaN in {place}. Fill it in, or remove its row."
        )
    raise LayerzooError(
        f"{source} has {str(cell)!r:.40} in {place}, which is no finite number. Correct it; or, if "
        "the column is no feature, name it with --label, --id or --ignore (in Python, to lz.read)."
    )


def _as_numbers(column: Any) -> Any:
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    kind = column.type
    if (
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_boolean(kind)
        or pa.types.is_decimal(kind)
    ):
        return pc.cast(column, pa.float64(), safe=False)
    try:
        return pc.cast(pc.cast(column, pa.string()), pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return parse_numbers(pa.array(map(str, column.to_pylist()), pa.string()), ".")
