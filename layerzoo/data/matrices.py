"""Turning a matrix, naming its columns, and matching those names to a model's."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from layerzoo.data.columns import Header, Wanted, fold
from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.rows import Rows
from layerzoo.data.spool import spool, spool_sparse
from layerzoo.data.table import Table
from layerzoo.data.typed import from_table
from layerzoo.errors import LayerzooError, abridge
from layerzoo.records import Inputs

# A count that is absent is zero: files often drop the genes or words that they never saw. But data
# that has less than this share of a model's names is more likely named another way.
_LEAST_SHARED = 0.3
# In a narrower table, a name that repeats is more likely a mistake.
_WIDE = 100
_NAMED = ("label", "row names", "as asked")
_HEADING = re.compile(
    r"(?i)0|x|((gene|feature|column|word|term|token|symbol|name|id|var|vocabulary)s?[ _.]?)+"
)


def transposed(dataset: Dataset) -> Dataset:
    """Each column becomes an example. A table's header gives the ids, and its ids the names."""
    taken = (c.is_placed or c.reason in _NAMED for c in dataset.schema or ())
    only_numbers = not dataset.schema or dataset.schema.only_numbers
    if len(dataset.shape) > 1 or not (only_numbers and all(taken)):
        raise LayerzooError(
            f"Only a matrix of numbers can be transposed, and {dataset.name} is none. If a column "
            "holds the names of the features, name it with --id (id= in Python)."
        )
    if dataset.labels is not None:
        raise LayerzooError(
            f"The labels in {dataset.name} would belong to its features once it is transposed. "
            "Give the labels of the examples in a file of their own."
        )
    turned = from_array(dataset.rows.raw(slice(None)).T, dataset.name)
    if dataset.ids is not None:
        turned.names = list(map(str, dataset.ids))
    if dataset.names:
        turned.ids, turned.id_name = np.array(dataset.names, object), "id"
    return turned


def from_table_of_counts(table: Table, wanted: Wanted) -> Dataset | None:
    """A table's names must be distinct, and include all of a model's. Those of genes need not, so
    a wide table of numbers that breaks either rule is taken as a matrix. Otherwise `None`."""
    header, like = table.header or [], wanted.like
    repeats = len(header) >= _WIDE and len(set(header)) < len(header)
    lacks = like and like.kind == "counts" and not set(like.names or ()) <= set(header)
    if not (repeats or (lacks and Header(header, len(header), table.source).is_named)):
        return None
    if like:
        wanted = replace(
            wanted,
            labels=wanted.labels or [name for name in like.labels if name in header],
            id=wanted.id or (like.id if like.id in header else None),
        )
    distinct = [name if n == 1 else f"{name}\0{n}" for name, n in _numbered(header)]
    dataset = from_table(replace(table, header=distinct), replace(wanted, like=None))
    if not (dataset.schema and dataset.schema.only_numbers and dataset.names):
        return None
    names = [name.partition("\0")[0] for name in dataset.names]
    return replace(dataset, names=names, schema=None, source=None)


def with_names(dataset: Dataset, names: Any, encoding: str | None) -> Dataset:
    """`names` are the names themselves, or a text file with one on each line."""
    if dataset.source:
        raise LayerzooError(f"{dataset.name} is a table. Name its columns in a header.")
    origin, count = "The list of names", dataset.rows.columns
    if isinstance(names, str | os.PathLike):
        origin, names = Path(names).name, _read_names(Path(names).expanduser(), count, encoding)
    if len(names) != count:
        turn = ", or transpose the matrix" if abs(len(names) - len(dataset.rows)) <= 1 else ""
        raise LayerzooError(
            f"{origin} has {len(names):,} names for the {count:,} columns of {dataset.name}. Give "
            f"one for each column, with no title{turn}."
        )
    return replace(dataset, names=list(map(str, names)))


def in_model_order(dataset: Dataset, like: Inputs) -> Dataset:
    """The model's columns, found by name. Where a name repeats, its columns pair up in order."""
    assert dataset.names and like.names
    own, wanted = _numbered(dataset.names), _numbered(like.names)
    if len(set(wanted) & set(own)) < len(wanted):  # Mouse genes differ from ours only in case.
        folded = _numbered(map(fold, dataset.names)), _numbered(map(fold, like.names))
        own, wanted = max((own, wanted), folded, key=lambda pair: len({*pair[0]} & {*pair[1]}))
    position = {key: at for at, key in enumerate(own)}
    found = np.array([position.get(key, -1) for key in wanted])
    _check_shared(dataset, like, found >= 0)

    rows, (targets,) = dataset.rows, np.nonzero(found >= 0)
    picker = scipy.sparse.csr_array(
        (np.ones(len(targets), "float32"), (found[targets], targets)), (rows.columns, like.columns)
    )
    blocks = (rows.raw(part) @ picker for part in rows.slices(rows.streaming_size))
    picked = spool_sparse(blocks, like.columns) if rows.expands else spool(zip(blocks))[0]
    return replace(
        dataset, rows=Rows(picked), shape=like.shape, names=like.names, schema=like.schema
    )


def _check_shared(dataset: Dataset, like: Inputs, present: np.ndarray) -> None:
    assert dataset.names and like.names
    if like.kind == "counts":
        if present.mean() < _LEAST_SHARED:
            raise LayerzooError(
                f"{dataset.name} has only {present.sum():,} of the model's {like.columns:,} "
                f"columns. Its names are like {dataset.names[0]!r}, and the model's like "
                f"{like.names[0]!r}. Name them in the same way, or pretrain on this data."
            )
        return
    needed = [column.is_feature for column in like.schema.placed] if like.schema else True
    if len(missing := np.flatnonzero(~present & needed)):
        names = abridge((repr(like.names[at]) for at in missing), 8)
        raise LayerzooError(
            f"{dataset.name} lacks the column {names}, which the model needs. Add it, or correct "
            "its name."
        )


def _numbered(names: Any) -> list[tuple[str, int]]:
    """Each name, with how often it has come so far."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append((name, seen[name]))
    return numbered


def _read_names(path: Path, count: int, encoding: str | None) -> Sequence[str]:
    """The first field of each line. A header is passed over, and so is an index before it."""
    import pandas as pd

    options = {"header": None, "dtype": str, "keep_default_na": False, "encoding": encoding}
    try:
        table = pd.read_csv(path, sep="," if ".csv" in path.name.lower() else "\t", **options)
    except (OSError, ValueError) as error:
        raise LayerzooError(
            f"Cannot read names from {path.name} ({str(error).strip()}). Save one on each line, "
            "as UTF-8."
        ) from None
    has_index = table.shape[1] == 2 and not table.iloc[0, 0]
    if table.shape[1] > 1 and not has_index and (table.iloc[:, 1:] != "").any(axis=None):
        raise LayerzooError(f"{path.name} has several columns. Keep the one with the names.")
    names = [name for name in table[int(has_index)].str.strip()[int(has_index) :] if name]
    # One name too many would shift every column, so only a usual heading is taken for one.
    headed = len(names) == count + 1 and not has_index and _HEADING.fullmatch(names[0])
    return names[1:] if headed else names
