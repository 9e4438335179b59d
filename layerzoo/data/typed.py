"""A table becomes a `Dataset`: a schema, and one matrix of cells.

In that matrix a number is itself, a date is its seconds since 1970, a category is its position
among the stored levels, and a missing cell is NaN.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from layerzoo.data import guessing
from layerzoo.data.columns import (
    Header,
    Roles,
    Wanted,
    assign_roles,
    columns_of,
    find_model_columns,
)
from layerzoo.data.dataset import Dataset, Source
from layerzoo.data.labels import labels_of_columns
from layerzoo.data.numbers import Numerals
from layerzoo.data.parsing import Parsed, Parser
from layerzoo.data.rows import Rows
from layerzoo.data.spool import spool
from layerzoo.data.table import Table
from layerzoo.errors import LayerzooError
from layerzoo.records import Inputs
from layerzoo.schema import Column, Reason, Schema

# The matrix is filled in windows of this many cells, so that a large one can go to disk.
_WINDOW_CELLS = 2**23
_EVERY_ROW = slice(None)


def from_table(table: Table, wanted: Wanted) -> Dataset:
    """The schema is the model's, if the table is read for one. Otherwise it is decided here."""
    header = Header.of(table)
    roles, like = assign_roles(header, wanted), wanted.like
    matrix = _Matrix(parser := Parser(table, roles.formats))
    if like:
        positions = _read_for_model(matrix, header, roles, like)
        schema, names = like.schema, like.names
        if not names and header.is_named and None not in positions:
            names = [header.name(at) for at in positions if at is not None]
    else:
        schema = _decide_schema(matrix, header, roles)
        names = [column.name for column in schema.placed] if header.is_named else None
    labels = labels_of_columns(parser, roles.labels, roles.types) if roles.labels else None
    parser.check()
    rows = Rows(matrix.fill())
    ids = None if roles.id is None else ids_of(table, roles.id)
    return Dataset(
        *(rows, table.source, (rows.columns,), names, labels, roles.label_names),
        *(ids, roles.id_name, schema, Source(table, wanted)),
    )


def ids_of(table: Table, at: int) -> np.ndarray:
    cells = table.columns[at]
    if table.written:
        return cells.texts.to_numpy(zero_copy_only=False)[cells.codes]
    return cells.decoded().to_pandas().to_numpy()


class _Matrix:
    """The columns of the matrix of cells. It is float32 if that loses nothing."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self._columns: list[Parsed] = []
        self._dtype = "float32"

    def add(self, parsed: Parsed, values: np.ndarray | None = None) -> None:
        self._columns.append(parsed)
        if values is not None and self._dtype == "float32":
            with np.errstate(over="ignore"):
                if not np.array_equal(values, values.astype("float32"), equal_nan=True):
                    self._dtype = "float64"

    def add_constant(self, value: float) -> None:
        self.add(lambda rows: np.array(value), np.array([value]))

    def fill(self) -> np.ndarray:
        count, width = len(self.parser.table), len(self._columns)
        step = max(1, _WINDOW_CELLS // max(1, width))

        def windows() -> Iterator[tuple[np.ndarray]]:
            for start in range(0, count, step):
                window = np.empty((width, min(step, count - start)), self._dtype)
                for target, parsed in zip(window, self._columns, strict=True):
                    target[:] = parsed(slice(start, start + step))
                yield (window.T,)

        return spool(windows())[0] if width else np.empty((count, 0), "float32")


def _decide_schema(matrix: _Matrix, header: Header, roles: Roles) -> Schema:
    if not roles.others:
        raise LayerzooError(f"{header.source} has no columns left as features. Give at least one.")
    others, columns = set(roles.others), []
    for at in range(header.width):
        if at in others:
            columns.append(_decide_column(matrix, at, roles.types.get(at), len(others) > 1))
            continue
        reason: Reason = "row names" if at == roles.id else "as asked"
        name = header.name(at) or "(index)"
        columns.append(Column(name, "ignore", "label" if at in roles.labels else reason))
    header.check_names([at for at, column in enumerate(columns) if column.is_placed])
    return Schema(columns)


def _decide_column(matrix: _Matrix, at: int, told: str | None, may_be_id: bool) -> Column:
    parser = matrix.parser
    name, cells = parser.table.name(at), parser.table.columns[at]
    kind, unit = (told, "") if told else guessing.guess_type(cells)
    if told == "number" and cells.holds_text:
        unit = guessing.unit_of(Numerals.of(cells.texts))
    if kind == "category":
        column = guessing.category(name, cells, may_leave_out=not told)
        if column.is_feature:
            matrix.add(parser.parse(at, column))
        return column

    column = Column(name, "date" if kind == "date" else "number", unit=unit)
    values = (parsed := parser.parse(at, column))(_EVERY_ROW)
    parser.check_finite(at, values)
    missing = int(np.isnan(values).sum())
    may_be_id = may_be_id and kind == "number"
    reason = None if told else guessing.reason_to_leave_out(name, values, may_be_id)
    if reason:
        is_counter = reason == "id" and not guessing.is_id_name(name)
        keeps_place = kind == "number" and (reason == "constant" or is_counter)
        column = Column(name, "ignore", reason, missing, keeps_place=keeps_place)
    else:
        column = replace(column, missing=missing, order=parser.orders.get(at))
    if column.is_placed:
        matrix.add(parsed, values)
    return column


def _read_for_model(
    matrix: _Matrix, header: Header, roles: Roles, like: Inputs
) -> list[int | None]:
    parser, positions = matrix.parser, find_model_columns(header, roles, like)
    for at, column in zip(positions, columns_of(like), strict=True):
        if at is None or not column.is_feature:
            matrix.add_constant(column.median)
            continue
        if roles.types.get(at, column.type) != column.type:
            raise LayerzooError(
                f"The model takes {column.name!r} as a {column.type}. To make it a "
                f"{roles.types[at]}, pretrain it again with that type."
            )
        parsed, values = parser.parse(at, column), None
        if column.type != "category":
            values = parsed(_EVERY_ROW)
            parser.check_finite(at, values, may_be_missing=like.schema is not None)
        matrix.add(parsed, values)
    return positions
