"""Records, which are mappings from a column's name to its cell: in a list, or as JSON."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from layerzoo.data.columns import Wanted
from layerzoo.data.readers.layout import open_text
from layerzoo.data.table import Table, held, to_arrow
from layerzoo.errors import LayerzooError

_BATCH_RECORDS = 2**14


def read_records(records: Iterable[Any], source: str = "the list of records") -> Table:
    """A key that some records lack is a missing cell in them."""
    parts = held(_batches(iter(records), source))
    names = list(dict.fromkeys(name for part in parts for name in part.column_names))
    return Table.of(source, names, [_joined(parts, name) for name in names])


def read_json_lines(path: Path, wanted: Wanted) -> Table:
    numbers = []

    def records(lines: Iterable[str]) -> Iterator[Any]:
        for number, line in enumerate(lines, 1):
            if line.strip():
                numbers.append(number)
                yield _decoded(line.strip(), number, path)

    with open_text(path, wanted.encoding) as text:
        table = read_records(records(text), path.name)
    table.numbers, table.unit = np.array(numbers), "line"
    return table


def read_json(path: Path, wanted: Wanted) -> Table:
    """A list of records, or JSON Lines under the other name."""
    with open_text(path, wanted.encoding) as text:
        content = text.read()
    if content.lstrip().startswith("["):
        return read_records(_decoded(content, 1, path), path.name)
    table = read_json_lines(path, wanted)
    if len(table) == 1 and all(cells.text(0)[:1] in ("{", "[") for cells in table.columns):
        raise LayerzooError(
            f"{path.name} holds no records. Save it as a list with one for each row."
        )
    return table


def _decoded(text: str, first_line: int, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise LayerzooError(
            f"Line {first_line + error.lineno - 1} of {path.name} is not JSON ({error.msg}). "
            "Write one whole record on each line."
        ) from None


def _batches(records: Iterator[Any], source: str) -> Iterator[pa.RecordBatch]:
    for batch in itertools.batched(records, _BATCH_RECORDS, strict=False):
        for record in batch:
            if not isinstance(record, Mapping):
                raise LayerzooError(
                    f"{source} has {record!r:.40} among its records. Give each row as names with "
                    "their values."
                )
        keys = dict.fromkeys(key for record in batch for key in record)
        columns = [to_arrow([record.get(key) for record in batch]) for key in keys]
        yield pa.record_batch(columns, [str(key) for key in keys])


def _joined(parts: list[pa.Table], name: str) -> pa.ChunkedArray:
    pieces = [
        part.select([name]) if name in part.column_names else pa.table({name: pa.nulls(len(part))})
        for part in parts
    ]
    try:
        return pa.concat_tables(pieces, promote_options="permissive")[name]
    except pa.ArrowException:
        values = [value for piece in pieces for value in piece[name].to_pylist()]
        return pa.chunked_array([to_arrow(values)])
