"""Choosing a file's reader by its name."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from layerzoo.data.columns import Wanted
from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.readers import (
    amat,
    annotated,
    arff,
    arrow_files,
    idx,
    matrix_market,
    numpy_files,
    records,
    text,
)
from layerzoo.data.table import Table
from layerzoo.errors import LayerzooError

_ARRAYS: dict[str, Callable[[Path], Any]] = {
    "npy": numpy_files.load_npy,
    "idx": idx.load_idx,
}
_DELIMITED = ("csv", "tsv", "txt", "tab", "data", "dat")
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_TEXT_TABLES: dict[str, Callable[[Path, Wanted], Table]] = {
    **dict.fromkeys(_DELIMITED, text.read_text_table),
    **dict.fromkeys(("jsonl", "ndjson"), records.read_json_lines),
    "json": records.read_json,
    "arff": arff.read_arff,
}
_TABLES = {
    **_TEXT_TABLES,
    **dict.fromkeys(("parquet", "pq"), arrow_files.read_parquet),
    **dict.fromkeys(("feather", "arrow"), arrow_files.read_feather),
}
_FORMATS = (*_TABLES, *_WORKBOOKS, *_ARRAYS, "npz", "amat", "mtx", "h5ad")


def read_file(path: Path, wanted: Wanted) -> Dataset | Table:
    """`book.xlsx#Sheet` names one sheet of a workbook."""
    name, _, sheet = path.name.rpartition("#")
    has_sheet = name.lower().endswith(_WORKBOOKS) and not os.path.exists(path)  # noqa: PTH110
    path = path.with_name(name) if has_sheet else path
    form = _format_of(path)
    with _naming(path, form):
        if form in _WORKBOOKS:
            return _read_workbook(path, wanted, sheet if has_sheet else None)
        if form in _TABLES:
            return _TABLES[form](path, wanted)
        if form == "npz":
            return numpy_files.read_npz(path, *wanted.labels[:1])
        if form == "h5ad":
            return annotated.read_h5ad(path, wanted)
        if form == "mtx":
            return matrix_market.read_matrix_market(path, wanted.transpose)
        if form == "amat":
            return amat.read_amat(path)
        return from_array(_ARRAYS[form](path), path.name)


def read_label_file(path: Path, encoding: str | None, rows: int) -> np.ndarray | Table:
    form = _format_of(path)
    with _naming(path, form):
        if form in ("npy", "idx"):
            return np.array(_ARRAYS[form](path))
        if form in _DELIMITED:
            return text.read_label_lines(path, encoding, rows)
    if form not in (*_TABLES, *_WORKBOOKS):
        raise LayerzooError(f"Cannot read labels from {path.name}. Save them as .npy or .csv.")
    table = read_file(path, Wanted(encoding=encoding))
    assert isinstance(table, Table)
    return table


def is_text_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and _suffix(Path(source)) in _TEXT_TABLES


def is_matrix_market(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    if os.path.isdir(path := Path(source).expanduser()):  # noqa: PTH112
        return bool(matrix_market.cell_ranger_matrix(path))
    return _suffix(path) == "mtx"


def is_label_file(name: str) -> bool:
    """A column may share its name with a file, so the name must also be a data file's."""
    return bool(Path(name).suffix or "ubyte" in name) and os.path.isfile(name)  # noqa: PTH113


def _suffix(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").rpartition(".")[2]


def _format_of(path: Path) -> str:
    if not os.path.exists(path):  # noqa: PTH110
        raise LayerzooError(f"There is no file {str(path)!r}. Give a path, tfds:NAME or digits.")
    if _suffix(path) in _FORMATS:
        return _suffix(path)
    name = path.name.lower().removesuffix(".gz")
    if "idx" in name or name.endswith("ubyte"):
        return "idx"
    raise LayerzooError(
        f"Cannot tell the format of {path.name}. Name it with one of: .{', .'.join(_FORMATS)}."
    )


@contextmanager
def _naming(path: Path, form: str) -> Iterator[None]:
    """Put the file's name on whatever its reader raises."""
    try:
        yield
    except LayerzooError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise LayerzooError(
            f"Cannot read {path.name} as {form}: {str(error)[:200].strip().rstrip('.')}. "
            "Check that the file is whole, and that its name fits its format."
        ) from None


def _read_workbook(path: Path, wanted: Wanted, sheet: str | None = None) -> Table:
    try:
        from layerzoo.data.readers.workbook import read_workbook
    except ImportError:
        raise LayerzooError(
            "A workbook needs the package python-calamine. Install it, or layerzoo's extra [excel]."
        ) from None
    return read_workbook(path, wanted, sheet)
