"""What each column of a table is. It is decided once, stored with the model, and shown."""

import itertools
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from layerzoo.display import html_table
from layerzoo.errors import unknown

ColumnType = Literal["number", "category", "date", "ignore"]
DayOrder = Literal["dmy", "mdy"]
# Why a column is no feature. The user names the first three kinds, and the rest are guesses.
Reason = Literal[
    "label", "row names", "as asked", "id", "constant", "empty", "free text", "no value repeats"
]

_LONGEST_RUN = 100


class Column(Struct, frozen=True, omit_defaults=True):
    """One column of a table.

    Attributes:
        reason: Why its type is `"ignore"`.
        missing: How many of its cells were empty.
        levels: The values of a category, commonest first.
        pooled: How many more values were too rare to be stored.
        cased: Whether `a` and `A` are two levels.
        unit: What stood beside its numbers, such as `$`, `%` or `kg`.
        order: The order of day and month in its dates, if they were not written year first.
        keeps_place: Whether it is left out and still has a place in a flat row, as a constant or a
            counter among numbers has. Rows without names then need not be cut to fit.
        median: What stands in for a missing number or date. It and the rest are set by training.
        flagged: Whether the model has an input that says that this cell is missing.
        codes: Numbers such as 99 that stand for "no answer", and are no amounts.
        shares: How common each level was, and then the pooled ones.
        cycles: Which of the year, the week and the day its dates go round.
        treatment: How a model encodes it, in words.
    """

    name: str
    type: ColumnType
    reason: Reason | None = None
    missing: int = 0
    levels: list[str] = []
    pooled: int = 0
    cased: bool = False
    unit: str = ""
    order: DayOrder | None = None
    keeps_place: bool = False
    median: float = 0.0
    flagged: bool = False
    codes: list[float] = []
    shares: list[float] = []
    cycles: list[str] = []
    treatment: str = ""

    @property
    def is_feature(self) -> bool:
        return self.type != "ignore"

    @property
    def is_placed(self) -> bool:
        """Whether it has a place in a flat row."""
        return self.is_feature or self.keeps_place

    def describe(self) -> tuple[str, str, str, str]:
        """Its line in the printed schema."""
        missing = f"{self.missing:,}" if self.missing else ""
        if self.reason == "label":
            return self.name, "label", missing, ""
        if not self.is_feature:
            reason = "id, names the rows" if self.reason == "row names" else str(self.reason)
            return self.name, "left out", missing, reason
        notes = [
            self.type == "category"
            and f"{len(self.levels):,} level{'s' * (len(self.levels) != 1)}",
            self.pooled and f"{self.pooled:,} rare pooled",
            self.unit and ("12% is 0.12" if self.unit == "%" else f"in {self.unit}"),
            self.order and ("day first" if self.order == "dmy" else "month first"),
            self.treatment,
        ]
        return self.name, self.type, missing, ", ".join(str(note) for note in notes if note)


class Schema(Struct, frozen=True):
    """All the columns of a table, in its order. It prints as a table; `schema["age"]` is a column.

    Attributes:
        kind: Set if all the features are of one kind, and so are scaled together.
    """

    columns: list[Column]
    kind: Literal["intensities", "counts"] | None = None

    HEADINGS = ("column", "type", "missing", "treatment")

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]

    @property
    def placed(self) -> list[Column]:
        """The columns of a flat row of cells."""
        return [column for column in self.columns if column.is_placed]

    @property
    def only_numbers(self) -> bool:
        return all(column.type == "number" for column in self.features)

    def renamed(self, names: list[str]) -> Schema:
        """The schema with these names for its `placed` columns."""
        new = iter(names)
        columns = [replace(c, name=next(new)) if c.is_placed else c for c in self.columns]
        return replace(self, columns=columns)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise unknown("column", name, (column.name for column in self.columns))

    def lines(self, brief: bool = False) -> list[tuple[str, ...]]:
        """The cells of the printed table. No character in a name can act on a terminal.

        Args:
            brief: Put a long run of pixels or counts on one line.
        """
        described = (
            tuple(cell if cell.isprintable() else repr(cell) for cell in column.describe())
            for column in self.columns
        )
        lines = []
        for alike, group in itertools.groupby(described, key=lambda line: line[1:]):
            run = list(group)
            if brief and self.kind and len(run) > _LONGEST_RUN:
                run = [(f"{run[0][0]} to {run[-1][0]} ({len(run):,} columns)", *alike)]
            lines += run
        return lines

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return html_table([self.HEADINGS, *self.lines(brief=True)])

    def text(self, brief: bool = False) -> str:
        lines = [self.HEADINGS, *self.lines(brief)]
        name, kind, missing = (max(len(line[at]) for line in lines) for at in range(3))
        return "\n".join(
            f"{a:<{name}}  {b:<{kind}}  {c:>{missing}}  {d}".rstrip() for a, b, c, d in lines
        )
