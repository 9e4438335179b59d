"""`read`: from whatever the user passed as data to a `Dataset`."""

import codecs
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from layerzoo.data import files, matrices
from layerzoo.data.columns import TYPES, Wanted
from layerzoo.data.dataset import Dataset, Source, from_array
from layerzoo.data.label_files import labels_for
from layerzoo.data.labels import labels_of_values
from layerzoo.data.pixels import Size, refuse_size, resized
from layerzoo.data.readers import annotated, frames, images, matrix_market, tensorflow
from layerzoo.data.table import Table
from layerzoo.data.typed import from_table
from layerzoo.errors import LayerzooError, unknown
from layerzoo.records import DATA, LABELS, NAMES, Inputs

DIGITS, PENGUINS = "digits", "penguins"

# A list of more texts than this, or one with repeats, holds labels and not names of columns.
_MOST_LABEL_COLUMNS = 10_000


def read(
    source: Any,
    *,
    label: Any = None,
    id: str | None = None,
    ignore: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
    encoding: str | None = None,
    image_size: Size = None,
    names: Any = None,
    transpose: bool = False,
    like: Inputs | None = None,
) -> Dataset:
    """Read data of any supported kind. The result can be passed wherever data is expected.

    Args:
        source: A path, frame, list of records or of images, array, sparse matrix, AnnData,
            `tf.data.Dataset`, `tfds:NAME[:SPLIT]`, or the built-in `digits` or `penguins`.
        label: The name of a table's label column, several such names, a file of labels, or the
            labels themselves.
        id: The name of a table's column of row names.
        ignore: Other columns of a table that are no features.
        types: For some columns, `"number"`, `"category"`, `"date"` or `"ignore"`. `"date:dmy"`
            and `"date:mdy"` also settle the order of day and month, and `"number:point"` and
            `"number:comma"` the decimal mark.
        encoding: That of a text file, if it is not UTF-8.
        image_size: The height and width to which images are resized, or `"auto"` for a small size
            of their usual proportions.
        names: The names of a matrix's columns, or a text file with one on each line.
        transpose: Whether the source has an example in each column, and not in each row.
        like: A model's inputs. A table's columns are then picked, ordered and typed as its are.
    """
    named = _label_names(label)
    file = Path(named.pop()) if len(named) == 1 and files.is_label_file(named[0]) else None
    ignored = [ignore] if isinstance(ignore, str | int) else ignore or ()
    wanted = Wanted(
        named,
        None if id is None else str(id),
        like,
        [str(name) for name in ignored],
        _checked_types(types or {}),
        _checked_encoding(encoding, source, file, names),
        transpose,
    )
    if transpose or names is not None:
        # The columns are the model's only once they are turned and named.
        dataset = _dataset(source, dataclasses.replace(wanted, like=None), image_size)
        if transpose and not files.is_matrix_market(source):  # That reader turns it as it reads.
            dataset = matrices.transposed(dataset)
        if names is not None:
            dataset = matrices.with_names(dataset, names, encoding)
        dataset = _refit(dataset, Wanted(like=like))
    else:
        dataset = _dataset(source, wanted, image_size)
    if file:
        labels = files.read_label_file(file, encoding, len(dataset.rows))
        label = labels_for(dataset, labels) if isinstance(labels, Table) else labels
    if not (named or label is None or _is_empty(label)):
        dataset = with_labels(dataset, label)
    options = {
        DATA: short_name(source),
        "label": short_name(file) or named,
        "id": wanted.id,
        "ignore": wanted.ignored,
        "type": wanted.types,
        "encoding": wanted.encoding,
        "image_size": None if image_size in (None, "auto") else tuple(image_size),
        "names": None if names is None else short_name(names) or NAMES,
        "transpose": bool(transpose),
    }
    given = {name: value for name, value in options.items() if value}
    before = source.reading if isinstance(source, Dataset) else {}
    return dataclasses.replace(dataset, reading=before | dataset.reading | given)


def with_labels(dataset: Dataset, labels: Any) -> Dataset:
    """The dataset with these labels: one, or one row of targets, for each of its rows."""
    values = labels_of_values(labels)
    if values.ndim == 0 or len(values) != len(dataset.rows):
        raise LayerzooError(
            f"There are {len(np.atleast_1d(values)):,} labels for the {len(dataset.rows):,} rows "
            f"of {dataset.name}. Give one for each row; a row without a label takes NaN, None or "
            "an empty cell."
        )
    return dataclasses.replace(dataset, labels=values, reading=dataset.reading | {"label": LABELS})


def short_name(source: Any) -> str | None:
    """What a command in the source's own folder would call it."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    name = name if name.startswith("tfds:") else Path(os.path.abspath(name)).name  # noqa: PTH100
    return f"./{name}" if name.startswith("-") else name


def _dataset(source: Any, wanted: Wanted, image_size: Size) -> Dataset:
    found = _open(source, wanted, image_size)
    if not isinstance(found, Table):
        return _refit(resized(found, image_size, wanted.like), wanted)
    refuse_size(image_size)
    if matrix := matrices.from_table_of_counts(found, wanted):
        return _refit(matrix, Wanted(like=wanted.like))
    return from_table(found, wanted)


def _is_empty(label: Any) -> bool:
    return isinstance(label, list | tuple) and not label


def _label_names(label: Any) -> list[str]:
    """The columns or the file that `label` names. Empty if it holds the labels themselves."""
    if isinstance(label, str | os.PathLike | int):
        return [str(label)]
    is_list = isinstance(label, list | tuple) or type(label).__name__ == "Index"
    if not is_list or len(label) > _MOST_LABEL_COLUMNS:
        return []
    names = [os.fspath(name) for name in label if isinstance(name, str | os.PathLike)]
    return names if len(set(names)) == len(label) else []


def _checked_types(types: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(types, Mapping):
        raise LayerzooError('Give types as a dict, such as {"zip": "category"}.')
    for choice in types.values():
        if choice not in TYPES:
            raise unknown("type of column", choice, TYPES)
    return {str(name): choice for name, choice in types.items()}


def _checked_encoding(encoding: str | None, *sources: Any) -> str | None:
    if encoding is None:
        return None
    if not any(map(files.is_text_file, sources)):
        raise LayerzooError("Only a text file has an encoding to choose. Leave the encoding out.")
    try:
        "".encode(encoding)
    except LookupError:
        raise unknown("encoding", encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]) from None
    name = codecs.lookup(encoding).name
    return None if name.startswith("utf-8") else name


def _open(source: Any, wanted: Wanted, image_size: Size) -> Dataset | Table:
    name = source if isinstance(source, str) else ""
    if name == PENGUINS and not Path(name).exists():  # The user's own folder of that name wins.
        source = Path(__file__).with_name("samples") / "penguins.csv"
    is_path = isinstance(source, str | os.PathLike) and name != DIGITS and name[:5] != "tfds:"
    if images.is_images(source):
        return images.read_images(source, image_size, wanted.like)
    if is_path and os.path.isdir(folder := Path(source).expanduser()):  # noqa: PTH112
        source = matrix_market.cell_ranger_matrix(folder)
    if is_path:
        return files.read_file(Path(source).expanduser(), wanted)
    if isinstance(source, Dataset):
        return source
    if name == DIGITS:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return from_array(digits.images, DIGITS, labels=digits.target)
    if name:
        return tensorflow.read_tfds(name)
    if annotated.is_annotated(source):
        return annotated.read_annotated(source, wanted)
    if hasattr(source, "element_spec"):
        return tensorflow.read_tf_dataset(source)
    table = frames.as_table(source, wanted)
    if table is not None:
        return table
    if (wanted.named() or _takes_words(wanted.like)) and isinstance(source, list | np.ndarray):
        cells = np.asarray(source, object) if isinstance(source, list) else source
        if cells.ndim == 2 and cells.dtype.kind in "OU":
            return frames.table_of_array(cells, "the data")
    return from_array(source, "the data")


def _takes_words(like: Inputs | None) -> bool:
    return bool(like and like.schema and not like.schema.only_numbers)


def _refit(dataset: Dataset, wanted: Wanted) -> Dataset:
    """Apply to a dataset what is asked of its columns, as if its source were read again."""
    if list(wanted.labels) == list(dataset.label_names):
        wanted = dataclasses.replace(wanted, labels=())
    if wanted.id == dataset.id_name:
        wanted = dataclasses.replace(wanted, id=None)
    if dataset.source:
        return _typed_again(dataset, dataset.source, wanted)
    like, rows = wanted.like, dataset.rows
    if not wanted.named():
        if like and like.names and dataset.names and dataset.names != like.names:
            return matrices.in_model_order(dataset, like)
        if not (like and like.schema):
            return dataset
        if like.schema.only_numbers and rows.columns == like.columns:
            return dataclasses.replace(dataset, schema=like.schema)
    if len(dataset.shape) > 1 or rows.expands:
        if not wanted.named():
            raise LayerzooError(f"The model takes a table, and {dataset.name} is none. Give one.")
        raise LayerzooError(
            f"{dataset.name} has no column {wanted.named()[0]!r}, as it is no table, and there is "
            "no such file of labels. Check the name, or leave the option out."
        )
    table = frames.table_of_array(rows.raw(slice(None)), dataset.name, dataset.names)
    return _keeping(dataset, from_table(table, wanted), wanted)


def _typed_again(dataset: Dataset, source: Source, wanted: Wanted) -> Dataset:
    before, like = source.wanted, wanted.like
    if like is None:
        settled = before.like is None and source.chosen is None
    else:
        settled = like == before.like or (like.schema is not None and like.schema == dataset.schema)
    if settled and not wanted.named():
        return dataset
    # A column that was the label or the id does not become a feature when another takes its place.
    replaced = [*(before.labels if wanted.labels else ()), *([before.id] if wanted.id else ())]
    merged = Wanted(
        wanted.labels or before.labels,
        wanted.id or before.id,
        like,
        [*before.ignored, *wanted.ignored, *(n for n in replaced if n and n not in wanted.named())],
        {**before.types, **wanted.types},
    )
    return _keeping(dataset, from_table(source.rows(), merged), wanted)


def _keeping(old: Dataset, new: Dataset, wanted: Wanted) -> Dataset:
    """The new dataset, with the labels and ids of the old one unless others were asked for."""
    if old.labels is not None and not wanted.labels and not set(wanted.types) & {*old.label_names}:
        new = dataclasses.replace(new, labels=old.labels, label_names=old.label_names)
    if old.ids is not None and wanted.id is None:
        new = dataclasses.replace(new, ids=old.ids, id_name=old.id_name)
    return new
