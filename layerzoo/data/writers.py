"""Writing results, a batch at a time, in the format that a file's name asks for."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse

from layerzoo.data.dataset import Dataset
from layerzoo.data.numbers import is_number
from layerzoo.data.spool import spool
from layerzoo.data.table import to_arrow
from layerzoo.data.untyped import columns_of_cells
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike, replacing
from layerzoo.schema import Schema

_MOST_DENSE_COLUMNS = 16_384  # Also all that a spreadsheet has.
_ROW_GROUP_VALUES = 2**23
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")

# Gives Arrow tables, with each text passed through a function.
_Tables = Callable[[Callable[[Any], Any]], Iterator[Any]]


@dataclass
class Output:
    """Batches of results for the rows of a dataset.

    Attributes:
        names: The heading of each column.
        classes: If the columns are probabilities, the label of each.
        schema: If the columns are a table's cells, what turns them into words and dates.
    """

    dataset: Dataset
    batches: Iterator[Any]
    names: Sequence[str]
    classes: np.ndarray | None = None
    schema: Schema | None = None


def check_format(path: PathLike, with_ids: bool = False) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (known := [*_ARRAY_WRITERS, *_TABLE_WRITERS]):
        raise LayerzooError(
            f"Cannot tell what to write to {path}. End its name with {', '.join(known)}."
        )
    if with_ids and suffix == ".npy":
        raise LayerzooError("A .npy file has no place for ids. Write .csv, .parquet or .npz.")
    return suffix


def write(output: Output, path: PathLike) -> None:
    """An existing file is replaced only once all is written."""
    suffix = check_format(path)
    with replacing(path) as draft:
        if suffix in _ARRAY_WRITERS:
            _ARRAY_WRITERS[suffix](output, draft)
        else:
            _TABLE_WRITERS[suffix](functools.partial(_tables, output), draft)


def check_table_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _TABLE_WRITERS:
        raise LayerzooError(
            f"Cannot write a table to {path}. End its name with {', '.join(_TABLE_WRITERS)}."
        )
    return suffix


def write_frame(frame: Any, path: PathLike) -> None:
    """`write` for a DataFrame, without its index."""

    def tables(text: Callable[[Any], Any]) -> Iterator[Any]:
        columns = [
            list(map(text, c.tolist())) if c.dtype.kind == "O" else c for _, c in frame.items()
        ]
        yield pa.table(list(map(to_arrow, columns)), [text(str(name)) for name in frame])

    writer = _TABLE_WRITERS[check_table_format(path)]
    with replacing(path) as draft:
        writer(tables, draft)


def _dense(output: Output) -> Iterator[np.ndarray]:
    for batch in output.batches:
        if scipy.sparse.issparse(batch) and batch.shape[1] > _MOST_DENSE_COLUMNS:
            raise LayerzooError(
                f"These codes are sparse, with {batch.shape[1]:,} columns. Write them as .npz."
            )
        yield batch.toarray() if scipy.sparse.issparse(batch) else batch


def _write_npy(output: Output, path: Path) -> None:
    batches = _dense(output)
    first = next(batches)
    shape = (len(output.dataset.rows), first.shape[1])
    with path.open("wb") as file:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in itertools.chain([first], batches):
            file.write(np.ascontiguousarray(batch).data)


def _write_npz(output: Output, path: Path) -> None:
    """What `scipy.sparse.load_npz` reads, with the ids as one more array."""
    matrices = map(scipy.sparse.csr_array, output.batches)
    data, indices, counts = spool(
        (m.data, m.indices.astype("int32"), np.diff(m.indptr)) for m in matrices
    )
    arrays: dict[str, Any] = {
        "format": np.array(b"csr"),
        "shape": np.array([len(counts), len(output.names)]),
        "data": data,
        "indices": indices,
        "indptr": np.concatenate([[0], np.cumsum(counts, dtype="int64")]),
    }
    if output.dataset.ids is not None:
        arrays["ids"] = output.dataset.ids.astype(str)
    np.savez(path, **arrays)


def _tables(output: Output, text: Callable[[Any], Any]) -> Iterator[Any]:
    dataset, done = output.dataset, 0
    headings = (["label"] if output.classes is not None else []) + list(output.names)
    if dataset.ids is not None:
        headings.insert(
            0, f"{dataset.id_name}_id" if dataset.id_name in headings else str(dataset.id_name)
        )
        ids = pa.array([text(value) for value in dataset.ids.tolist()], from_pandas=True)
    for batch in _dense(output):
        columns = list(np.ascontiguousarray(batch.T))
        if output.schema:
            cells = columns_of_cells(batch, output.schema).values()
            columns = [list(map(text, c)) if c.dtype == object else c for c in cells]
        if output.classes is not None:
            columns.insert(
                0, [text(label) for label in output.classes[batch.argmax(axis=1)].tolist()]
            )
        if dataset.ids is not None:
            columns.insert(0, ids[done : done + len(batch)])
        done += len(batch)
        yield pa.table(columns, names=[text(heading) for heading in headings])


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe stops that."""
    risky = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if risky and not is_number(value) else value


def _write_text(tables_with: _Tables, path: Path) -> None:
    tables = tables_with(inert)
    first = next(tables)
    options = pa.csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    with pa.csv.CSVWriter(path, first.schema, write_options=options) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_parquet(tables_with: _Tables, path: Path) -> None:
    tables = tables_with(lambda value: value)
    group = [next(tables)]
    with pa.parquet.ParquetWriter(path, group[0].schema, use_dictionary=False) as writer:
        for table in tables:
            if sum(map(len, group)) * table.num_columns > _ROW_GROUP_VALUES:
                writer.write_table(pa.concat_tables(group))
                group = []
            group.append(table)
        writer.write_table(pa.concat_tables(group))


_ARRAY_WRITERS = {".npy": _write_npy, ".npz": _write_npz}
_TABLE_WRITERS = {".csv": _write_text, ".tsv": _write_text, ".parquet": _write_parquet}
