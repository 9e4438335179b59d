"""The result of `lz.explain`, as a table, a file and a heat map."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerzoo.data import Dataset, Rows
from layerzoo.data.writers import inert
from layerzoo.display import text_table
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike, replacing
from layerzoo.models.stack import Stack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = (".png", ".pdf", ".svg")
# What fits on a page with legible names.
_UNITS_DRAWN, _COLUMNS_DRAWN = 16, 4


@dataclass(frozen=True)
class Unit:
    """One unit of the first layer.

    Attributes:
        number: Its column in the codes.
        share: The share of the rows in which it fires.
        columns: The names of the columns that load on it most, with their loadings.
        rows: The ids of the rows in which it fires most, or their positions from 0.
        labels: The commonest labels among its strongest rows, with their shares.
        like: A stronger unit with much the same loadings, if there is one.
    """

    number: int
    share: float
    columns: list[tuple[str, float]]
    rows: list[Any]
    labels: list[tuple[Any, float]]
    like: int | None
    positions: tuple[list[int], list[int]] = field(repr=False)

    def column_text(self) -> str:
        return ", ".join(f"low {name}" if v < 0 else name for name, v in self.columns)

    def label_text(self, most: int | None = None) -> str:
        labels = self.labels[:most]
        return ", ".join(
            f"{v}" if str(v).startswith("median ") else f"{v} {p:.0%}" for v, p in labels
        )


class Explanation(Sequence[Unit]):
    """The units, strongest first, with those that repeat another last. It prints as a table."""

    def __init__(self, units: list[Unit], stack: Stack, dataset: Dataset) -> None:
        self._units, self._stack, self._dataset = units, stack, dataset

    def __getitem__(self, position: Any) -> Any:
        return self._units[position]

    def __len__(self) -> int:
        return len(self._units)

    def __repr__(self) -> str:
        lines = [("UNIT", "LIKE", "FIRES IN", "LABEL", "COLUMNS")]
        for unit in self:
            numbers = (str(unit.number), "" if unit.like is None else str(unit.like))
            lines.append((*numbers, f"{unit.share:.0%}", unit.label_text(1), unit.column_text()))
        filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
        return text_table(list(zip(*filled, strict=True)))

    def to_frame(self) -> pd.DataFrame:
        """One row for each unit."""
        records = [
            {
                "unit": unit.number,
                "like": "" if unit.like is None else unit.like,
                "share": round(unit.share, 4),
                "labels": unit.label_text(),
                "columns": ", ".join(name for name, _ in unit.columns),
                "loadings": ", ".join(f"{loading:.3g}" for _, loading in unit.columns),
                "rows": ", ".join(map(str, unit.rows)),
            }
            for unit in self
        ]
        return pd.DataFrame(records)

    def save(self, path: PathLike) -> None:
        """Write the table to a `.csv` file, or the heat map to a `.png`, `.pdf` or `.svg`."""
        with replacing(path) as draft:
            if check_format(path) == ".csv":
                self.to_frame().map(inert).to_csv(draft, index=False, quoting=csv.QUOTE_NONNUMERIC)
            else:
                self.plot().savefig(draft, dpi=120)

    def plot(self) -> "Figure":  # noqa: UP037  Unquoted, `inspect.signature` would fail on it.
        """The strongest rows of the leading units, by those units' columns. Each unit that is a
        clean bicluster shows as a block on the diagonal."""
        from matplotlib.figure import Figure

        units = [unit for unit in self if unit.rows and unit.like is None][:_UNITS_DRAWN]
        names = self._stack.input_names()
        if not units:
            raise LayerzooError("No unit fires on this data, so there is nothing to draw.")
        rows = [row for unit in units for row in unit.positions[0]]
        columns = list(dict.fromkeys(c for u in units for c in u.positions[1][:_COLUMNS_DRAWN]))
        scaled = self._stack.input_of(0, self._dataset.subset(np.array(rows)))
        cells = Rows(scaled[:, columns]).dense(slice(None))
        cells = cells / np.maximum(np.abs(cells).max(axis=0), 1e-20)

        figure = Figure(
            figsize=(4 + 0.16 * len(columns), 2 + 0.4 * len(units)), layout="constrained"
        )
        axes, signed = figure.add_subplot(), cells.min() < 0
        colours = {"cmap": "RdBu_r", "vmin": -1} if signed else {"cmap": "Blues", "vmin": 0}
        image = axes.imshow(cells, aspect="auto", interpolation="nearest", vmax=1, **colours)  # type: ignore[arg-type]
        sizes = np.array([len(unit.positions[0]) for unit in units])
        ends = np.cumsum(sizes) - 0.5
        axes.hlines(ends[:-1], -0.5, len(columns) - 0.5, colors="0.7", linewidths=0.5)
        text: dict[str, Any] = {"fontsize": 8, "parse_math": False}
        titles = [f"{unit.label_text(1):.36}   unit {unit.number}" for unit in units]
        axes.set_yticks(ends - sizes / 2, titles, **text)
        axes.set_xticks(
            range(len(columns)), [f"{names[c]:.30}" for c in columns], rotation=90, **text
        )
        axes.set_title("The rows in which each unit fires most, by the columns that load on it")
        figure.colorbar(image, label="Scaled value, as a share of the column's largest", shrink=0.7)
        return figure


def check_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".csv", *_PICTURES):
        raise LayerzooError(
            f"Cannot explain to {path}. End its name with .csv, {', '.join(_PICTURES)}."
        )
    return suffix
