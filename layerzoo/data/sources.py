"""Choosing the reader for whatever the user passed as data."""

import dataclasses
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from layerzoo.data import arrays, tensorflow_sources
from layerzoo.data.columns import Wanted, assign_roles
from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.rows import Rows
from layerzoo.data.spool import spool
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.records import Inputs

DIGITS = "digits"

_LOADERS: dict[str, Callable[[Path], Any]] = {
    "npy": arrays.load_npy,
    "idx": arrays.load_idx,
    "mtx": arrays.load_matrix_market,
}
_TEXT_TABLES = ("csv", "tsv", "txt", "tab")
_FORMATS = (*_LOADERS, *_TEXT_TABLES, "npz", "amat", "parquet", "pq")


def read(
    source: Any,
    *,
    label: PathLike | Sequence[str] | None = None,
    id: str | None = None,
    ignore: Sequence[str] = (),
    image_size: tuple[int, int] | None = None,
    like: Inputs | None = None,
) -> Dataset:
    """Read data of any supported kind. The result can be passed wherever data is expected.

    Args:
        source: An array, sparse matrix, DataFrame, `tf.data.Dataset`, path, `tfds:NAME[:SPLIT]`
            or `digits`.
        label: The name of a table's label column, several such names, or a file of labels.
        id: The name of a table's column of row names.
        ignore: Other columns of a table that are no features.
        image_size: The height and width to which a folder's images are resized.
        like: A model's inputs. A table's columns are then picked, and ordered, by its names.
    """
    labels = [os.fspath(label)] if isinstance(label, str | os.PathLike) else list(label or ())
    is_file = len(labels) == 1 and _is_label_file(labels[0])
    ignored = [ignore] if isinstance(ignore, str) else ignore
    wanted = Wanted([] if is_file else labels, id, like, ignored)
    dataset = _read_features(source, wanted, image_size)
    if id is not None and dataset.ids is None:
        raise LayerzooError(
            f"{dataset.name} has no named columns, so {id!r} cannot be its id. Leave the id out."
        )
    if is_file:
        return with_labels(dataset, _read_labels(Path(labels[0]), len(dataset.rows)))
    if labels and not dataset.label_names:
        raise LayerzooError(
            f"{dataset.name} has no column {labels[0]!r}, and there is no such file of labels. "
            "Check the name."
        )
    return dataset


def with_labels(dataset: Dataset, labels: Any) -> Dataset:
    """The dataset with these labels: one, or one row of targets, for each of its rows."""
    values = np.asarray(labels)
    if values.dtype.kind in "US" and not isinstance(labels, np.ndarray):
        values = np.asarray(labels, object)  # NumPy would spell a NaN among text as "nan".
    if values.ndim == 0 or len(values) != len(dataset.rows):
        raise LayerzooError(
            f"There are {len(np.atleast_1d(values)):,} labels for the {len(dataset.rows):,} rows "
            f"of {dataset.name}. Give one for each row; a row without a label takes NaN, None or "
            "an empty cell."
        )
    return dataclasses.replace(dataset, labels=values)


def _read_features(source: Any, wanted: Wanted, image_size: tuple[int, int] | None) -> Dataset:
    if isinstance(source, Dataset):
        return _in_model_order(source, wanted)
    if isinstance(source, str) and source.startswith("tfds:"):
        return tensorflow_sources.read_tfds(source)
    if isinstance(source, str) and source == DIGITS:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return from_array(digits.images, DIGITS, labels=digits.target)
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source).expanduser(), wanted, image_size)
    if hasattr(source, "element_spec"):
        return tensorflow_sources.read_tf_dataset(source)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        from layerzoo.data import tables

        return tables.read_frame(source, wanted)
    return from_array(source, "the data")


def _in_model_order(dataset: Dataset, wanted: Wanted) -> Dataset:
    if (
        not (dataset.names and wanted.like and wanted.like.names)
        or dataset.names == wanted.like.names
    ):
        return dataset
    roles = assign_roles(dataset.names, len(dataset.names), Wanted(like=wanted.like), dataset.name)
    picked = spool((dataset.rows.dense(part)[:, roles.features],) for part in dataset.rows.slices())
    return dataclasses.replace(dataset, rows=Rows(picked[0]), names=wanted.like.names)


def _read_path(path: Path, wanted: Wanted, image_size: tuple[int, int] | None) -> Dataset:
    if os.path.isdir(path):  # noqa: PTH112
        from layerzoo.data.images import read_images

        return read_images(path, image_size, wanted.like.shape if wanted.like else None)
    form = _format_of(path)
    with _naming(path, form):
        if form in _LOADERS:
            return from_array(_LOADERS[form](path), path.name)
        if form == "npz":
            return arrays.read_npz(path, *wanted.labels[:1])
        if form == "amat":
            return arrays.read_amat(path)
        from layerzoo.data import tables

        return (tables.read_text_table if form in _TEXT_TABLES else tables.read_parquet)(
            path, wanted
        )


def _is_label_file(text: str) -> bool:
    """A column may share its name with a file, so the name must also be a data file's."""
    return bool(Path(text).suffix or "ubyte" in text) and os.path.isfile(text)  # noqa: PTH113


def _read_labels(path: Path, rows: int) -> np.ndarray:
    form = _format_of(path)
    with _naming(path, form):
        if form in ("npy", "idx"):
            return np.array(_LOADERS[form](path))
        if form not in _TEXT_TABLES:
            raise LayerzooError(f"Cannot read labels from {path.name}. Save them as .npy or .csv.")
        from layerzoo.data.labels import read_label_table

        return read_label_table(path, rows)


def _format_of(path: Path) -> str:
    if not os.path.exists(path):  # noqa: PTH110
        raise LayerzooError(f"There is no file {str(path)!r}. Give a path, tfds:NAME or {DIGITS}.")
    name = path.name.lower().removesuffix(".gz")
    suffix = name.rpartition(".")[2]
    if suffix in _FORMATS:
        return suffix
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
