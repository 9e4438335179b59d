"""Turning a table's cells into numbers, and collecting what is wrong with them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from layerzoo.data.dates import Dates, look_like_dates
from layerzoo.data.numbers import Numerals, is_sign
from layerzoo.data.table import Cells, Table, among, matches
from layerzoo.data.words import MISSING_VALUE, positions_among
from layerzoo.errors import LayerzooError
from layerzoo.schema import Column

type Parsed = Callable[[slice], np.ndarray]

_MARKS = {"point": ".", "comma": ","}
_MOST_FAULTS_SHOWN = 50
_LARGEST = float(np.finfo("float32").max)
# How many of a column's distinct texts are searched for a hint of how the table is written.
_HINT_TEXTS = 1000


class Parser:
    """Reads the columns of one table. It notes each fault and goes on, so that `check` can report
    them all at once.

    Args:
        formats: What the user said of a column's writing: `point`, `comma`, `dmy` or `mdy`.
    """

    def __init__(self, table: Table, formats: dict[int, str] | None = None) -> None:
        self.table, self.formats = table, formats or {}
        self.orders: dict[int, str] = {}
        self._faults: dict[int, tuple[str, str]] = {}

    def parse(self, at: int, column: Column) -> Parsed:
        """A function from rows to their cells as float64, with NaN for a missing one."""
        cells = self.table.columns[at]
        if column.type == "category":
            values = positions_among(cells.texts, column.levels, column.cased)
        elif cells.holds_dates if column.type == "date" else cells.holds_numbers:
            return lambda rows: Cells(cells.values[rows]).numbers()
        elif column.type == "date":
            values = self.dates(at, column.order)
        else:
            values = self.numbers(at, column.unit)
        return lambda rows: values[cells.codes[rows]]

    def numbers(self, at: int, unit: str = "") -> np.ndarray:
        """The value of each of a column's distinct texts."""
        cells = self.table.columns[at]
        numerals = Numerals.of(cells.texts)
        values = numerals.values(self._mark(at, numerals))
        signs = [found for found in numerals.units if found and is_sign(found)]
        unit = unit or (signs[0] if signs else "")
        bare = numerals.units == ""
        odd = (np.isnan(values) | ~(bare | (numerals.units == unit))) & self._filled(at)
        what = f"is no number in {unit}" if unit else "is no number"
        self.note(at, odd, what, "Correct or empty such cells, or give --type COLUMN=category")
        if unit == "%" and signs:
            self.note(at, bare & (np.abs(values) > 1), "lacks the % of the others", "Add the %")
        return values

    def dates(self, at: int, usual_order: str | None = None) -> np.ndarray:
        """The seconds of each of a column's distinct texts."""
        dates = Dates.of(self.table.columns[at].texts)
        shown = [order for order in ("dmy", "mdy") if dates.showing(order).any()]
        order = self.formats.get(at) or (shown[0] if shown else None)
        if not order and dates.doubtful.any():
            order = self._order_of_table or usual_order
            if not order:
                repair = "Say which with --type COLUMN=date:dmy or date:mdy"
                self.note(at, dates.doubtful, "could have its day or its month first", repair)
        if order:
            self.orders[at] = order
        seconds = dates.seconds(order or "dmy")
        what = "is no date" + {"dmy": " with its day first", "mdy": " with its month first"}.get(
            order or "", ""
        )
        self.note(at, np.isnan(seconds) & self._filled(at), what, "Write dates like 2024-01-31")
        return seconds

    def check_finite(self, at: int, values: np.ndarray, may_be_missing: bool = True) -> None:
        """`values` has one number for each row."""
        repair = "Correct or empty such cells"
        self.note_rows(at, np.abs(values) > _LARGEST, "is infinite or beyond float32", repair)
        if not may_be_missing:
            repair = "Fill in such cells, or pretrain the model again from a table"
            self.note_rows(at, np.isnan(values), "is an empty cell or NaN", repair)

    def note(self, at: int, faulty: np.ndarray, what: str, repair: str) -> None:
        """`faulty` marks some of the column's distinct texts."""
        if faulty.any():
            self.note_rows(at, faulty[self.table.columns[at].codes], what, repair)

    def note_rows(self, at: int, faulty: np.ndarray, what: str, repair: str) -> None:
        if at in self._faults or not faulty.any():
            return
        if len(self._faults) >= _MOST_FAULTS_SHOWN:
            self._faults[at] = "", repair
            return
        row, others = int(faulty.argmax()), faulty.sum() - 1
        text, name = self.table.columns[at].text(row), self.table.name(at)
        more = f" (and {others:,} more)" if others else ""
        where = f"{self.table.place(row)}, column {name!r}"
        self._faults[at] = f"{text[:40]!r} in {where}, which {what}{more}", repair

    def check(self) -> None:
        if not self._faults:
            return
        faults = [fault for _, (fault, _) in sorted(self._faults.items()) if fault]
        if unshown := len(self._faults) - len(faults):
            faults.append(f"and faults in {unshown:,} more columns")
        repairs = ". ".join(dict.fromkeys(repair for _, repair in self._faults.values()))
        in_python = " (types= in Python)" if "--type" in repairs else ""
        raise LayerzooError(f"{self.table.source} has {'; '.join(faults)}. {repairs}{in_python}.")

    def _filled(self, at: int) -> np.ndarray:
        return ~among(self.table.columns[at].texts, MISSING_VALUE)

    def _mark(self, at: int, numerals: Numerals) -> str:
        """The decimal mark: as told, as the column shows it, or as the rest of the table does."""
        if at in self.formats:
            return _MARKS[self.formats[at]]
        point, comma = numerals.showing("."), numerals.showing(",")
        if point.any() and comma.any():
            rarer = point if point.sum() <= comma.sum() else comma
            self.note(at, rarer, "mixes decimal points and commas", "Use one of them")
        if point.any() or comma.any():
            return "." if point.any() else ","
        # Semicolons stand between the columns where the comma is the decimal mark.
        usual, unusual = ",." if self.table.separator == ";" else ".,"
        doubtful = numerals.doubtful(unusual)
        if not (doubtful.any() or numerals.doubtful(usual).any()):
            return usual
        if self._mark_of_table:
            return self._mark_of_table
        if usual == "." and _commas_group_thousands(numerals):
            return usual
        repair = "Name the decimal mark with --type COLUMN=number:point or number:comma"
        self.note(at, doubtful, "could be a decimal or have a thousands separator", repair)
        return usual

    @cached_property
    def _mark_of_table(self) -> str | None:
        marks = {self.table.mark} - {None}
        for cells in self.table.columns:
            if cells.holds_text:
                numerals = Numerals.of(cells.texts[:_HINT_TEXTS])
                if numerals.valid.mean() > 0.5:
                    marks |= {mark for mark in ".," if numerals.showing(mark).any()}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _order_of_table(self) -> str | None:
        orders = set(self.formats.values()) & {"dmy", "mdy"}
        for cells in self.table.columns:
            if cells.holds_text and look_like_dates(cells.texts[:_HINT_TEXTS]).mean() > 0.5:
                dates = Dates.of(cells.texts[:_HINT_TEXTS])
                orders |= {order for order in ("dmy", "mdy") if dates.showing(order).any()}
        return orders.pop() if len(orders) == 1 else None


def _commas_group_thousands(numerals: Numerals) -> bool:
    """Dollars and pounds have decimal points. And no format writes both 950 and 1,250 if the
    comma is a decimal one: it would write 950,000 or 1,25."""
    if np.isin(numerals.units, ["$", "£"]).any():
        return True
    whole = matches(numerals.digits, "^[0-9]{1,3}$")
    return bool(whole.any() and matches(numerals.digits, ",[0-9]{2}0$").any())
