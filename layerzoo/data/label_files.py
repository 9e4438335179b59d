"""Putting the labels of a separate file on the right rows."""

from pathlib import PurePosixPath

import numpy as np

from layerzoo.data.columns import Header, Wanted, assign_roles, fold
from layerzoo.data.dataset import Dataset
from layerzoo.data.guessing import reason_to_leave_out
from layerzoo.data.labels import labels_of_columns
from layerzoo.data.parsing import Parser
from layerzoo.data.table import Cells, Table, to_arrow
from layerzoo.data.words import keys_of
from layerzoo.errors import LayerzooError, abridge


def labels_for(dataset: Dataset, table: Table) -> np.ndarray:
    """Joined by ids or file names if the file has a column of them, and otherwise line by line."""
    positions = list(range(len(table.columns)))
    key, lines = _join(dataset, table)
    if key is None:
        key = _index_column(table)
        lines = _in_order(dataset, table, key)
    parser = Parser(table)
    labels = labels_of_columns(parser, [at for at in positions if at != key], {})
    parser.check()
    if (lines >= 0).all():
        return labels[lines]
    labels = labels[lines].astype(object if labels.dtype == object else "float64")
    labels[lines < 0] = None
    return labels


def _join(dataset: Dataset, table: Table) -> tuple[int | None, np.ndarray]:
    """The file's column of ids, and for each row its line of the file, or -1."""
    for at, cells in enumerate(table.columns if len(table.columns) > 1 else ()):
        keys = _keys(cells)
        named = bool(table.header) and fold(table.name(at)) == fold(dataset.id_name or "\0")
        for ids in _ways_to_name_rows(dataset, table, at):
            rows = set(ids)
            strangers = [key for key in keys if key not in rows]
            unique = len(set(keys)) == len(keys)
            if len(strangers) > len(keys) / 2 or not (unique or named or at == 0):
                continue
            if not unique or len(rows) < len(ids):
                if keys == ids:
                    return at, np.arange(len(ids))
                if len(set(keys)) <= len(keys) / 2:
                    continue  # These are labels that happen to look like some ids.
                raise LayerzooError(
                    f"The ids in column {table.name(at)!r} of {table.source}, or those of "
                    f"{dataset.name}, repeat. Give each row an id of its own, and one label."
                )
            if strangers and not rows <= set(keys):
                raise LayerzooError(
                    f"{table.source} has labels for {abridge(map(repr, strangers), 3)}, which "
                    f"{dataset.name} lacks. Correct those ids, or remove their lines."
                )
            line_of = {key: line for line, key in enumerate(keys)}
            return at, np.array([line_of.get(key, -1) for key in ids])
    return None, np.empty(0, int)


def _ways_to_name_rows(dataset: Dataset, table: Table, at: int) -> list[list[str]]:
    ways = []
    if dataset.ids is not None:
        ways.append(_keys(Cells(to_arrow(dataset.ids))))
    if dataset.id_name == "file" and dataset.source is None:
        paths = [PurePosixPath(path) for path in ways[0]]
        for names in ([path.name for path in paths], [path.stem for path in paths]):
            ways.append(_keys(Cells(to_arrow(names))))
    if dataset.source and table.header and table.name(at):
        source = dataset.source.table
        header = Header.of(source)
        if header.is_named and header.has(table.name(at)):
            ways.append(_keys(source.columns[header.position(table.name(at))]))
    return ways


def _keys(cells: Cells) -> list[str]:
    keys = keys_of(cells.texts, cased=True).to_pylist()
    return [keys[code].replace("\\", "/").removeprefix("./") for code in cells.codes]


def _index_column(table: Table) -> int | None:
    """A first column that names the file's lines, and is no target."""
    if len(table.columns) == 1:
        return None
    first, header = table.columns[0], Header.of(table)
    if assign_roles(header, Wanted()).id == 0:
        return 0
    parser = Parser(table)
    values = labels_of_columns(parser, [0], {})
    if values.dtype == object:
        return 0 if len(first.texts) == len(table) else None
    counts_lines = any(np.array_equal(values, np.arange(len(table)) + start) for start in (0, 1))
    is_id = reason_to_leave_out(table.name(0), values.astype("float64"), may_be_id=True) == "id"
    return 0 if counts_lines or is_id else None


def _in_order(dataset: Dataset, table: Table, key: int | None) -> np.ndarray:
    count = len(dataset.rows)
    if len(table) != count:
        raise LayerzooError(
            f"{table.source} has {len(table):,} labels for the {count:,} rows of {dataset.name}. "
            "Give one for each row, below a header or none, or give both files a column of ids."
        )
    if key is None:
        if dataset.id_name == "file" and dataset.source is None:
            raise LayerzooError(
                f"{table.source} does not say which image each label is for, and a folder has no "
                "order. Give it a first column of file names."
            )
        return np.arange(count)
    keys = _keys(table.columns[key])
    # Rows without ids can only be matched by numbers that count them.
    if dataset.ids is None and keys in ([str(n + start) for n in range(count)] for start in (0, 1)):
        return np.arange(count)
    raise LayerzooError(
        f"{table.source} names its rows {abridge(map(repr, keys[:3]))} and so on, and "
        f"{dataset.name} has no such ids. Name their column with --id, or, if the labels are in "
        "the rows' order, remove it from the file of labels."
    )
