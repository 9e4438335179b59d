"""From a table's cells to the numbers that the bottom stage takes, and back."""

from typing import NamedTuple

import numpy as np
from keras import ops

from layerzoo.data.dates import CYCLES
from layerzoo.layers.protocol import Tensor
from layerzoo.schema import Column, Schema

# Stands for a missing cell where cells are compared, since NaN equals nothing.
_MISSING = -np.inf
# Stands for a level, or a missing cell, that training did not meet.
_UNMET = np.inf


class _Indicator(NamedTuple):
    """A column that is 1 where a cell has one value. `share` is how often that was so."""

    cell: int
    value: float
    share: float = 0.0


class InputEncoder:
    """A row of cells becomes three blocks of columns. The bottom stage then scales them.

    - Values: each number and date. Its median stands in for a missing cell or a code.
    - Indicators: one for each level, for the pooled levels, for each code, and for "missing". One
      exists only if training met its case. Otherwise that case gets the average of each level.
    - Cycles: a cosine and a sine for each of a date's cycles, or zeros if it is missing.

    All that it has learnt is in the schema. It takes cells less their `origin`.
    """

    def __init__(self, schema: Schema, origin: list[float] | None) -> None:
        self._columns = columns = schema.placed
        self._origin = np.zeros(len(columns)) if origin is None else np.array(origin)
        self.values = [at for at, column in enumerate(columns) if column.type != "category"]
        self._indicators = [
            indicator for at, c in enumerate(columns) for indicator in self._indicators_of(at, c)
        ]
        self._cycles = [
            (at, CYCLES[cycle], phase)
            for at, column in enumerate(columns)
            for cycle in column.cycles
            for phase in (0.0, np.pi / 2)
        ]
        # For each encoded column, the cell that it comes from.
        self.sources = [*self.values, *(i.cell for i in self._indicators)]
        self.sources += [at for at, _, _ in self._cycles]
        self.indicators = slice(len(self.values), len(self.values) + len(self._indicators))
        self.width = len(self.sources)

    @property
    def missing_flags(self) -> list[int]:
        """The encoded columns that say that their cell is missing."""
        flags = (n for n, indicator in enumerate(self._indicators) if indicator.value == _MISSING)
        return [len(self.values) + n for n in flags]

    def names(self) -> list[str]:
        """A name for each encoded column, such as `job=fixed`."""

        def case(column: Column, indicator: _Indicator) -> str:
            if indicator.value == _MISSING:
                return "missing"
            if column.type != "category":
                return f"{indicator.value + self._origin[indicator.cell]:.10g}"
            return [*column.levels, "other"][int(indicator.value)]

        columns, cycles = self._columns, {period: name for name, period in CYCLES.items()}
        return [
            *(columns[at].name for at in self.values),
            *(f"{columns[i.cell].name}={case(columns[i.cell], i)}" for i in self._indicators),
            *(
                f"{columns[at].name} ({'sine' if phase else 'cosine'} of the {cycles[period]})"
                for at, period, phase in self._cycles
            ),
        ]

    def encode(self, cells: Tensor) -> Tensor:
        cells = ops.where(ops.isnan(cells), _MISSING, cells)
        blocks = [
            encode(cells)
            for encode, columns in (
                (self._encode_values, self.values),
                (self._encode_indicators, self._indicators),
                (self._encode_cycles, self._cycles),
            )
            if columns
        ]
        return ops.concatenate(blocks, axis=1) if blocks[1:] else blocks[0]

    def decode(self, encoded: Tensor, fill: bool = False) -> Tensor:
        """The cells that are nearest to encoded rows.

        Args:
            fill: Give the likeliest value of a cell even where it is more likely to be missing.
        """
        pieces = [encoded[:, : len(self.values)]]
        place = dict(zip(self.values, range(len(self.values)), strict=True))
        choices: dict[int, list[tuple[int, float]]] = {}
        for column, (cell, value, _) in enumerate(self._indicators, len(self.values)):
            if not (fill and value == _MISSING):
                choices.setdefault(cell, []).append(
                    (column, np.nan if value == _MISSING else value)
                )
        for cell, pairs in choices.items():
            scores = ops.take(encoded, np.array([column for column, _ in pairs]), axis=1)
            chosen = ops.take(_row([value for _, value in pairs]), ops.argmax(scores, axis=1))
            if cell in place:
                chosen = ops.where(ops.max(scores, axis=1) > 0.5, chosen, encoded[:, place[cell]])
            place[cell] = len(self.values) + len(pieces) - 1
            pieces.append(chosen[:, None])
        if not choices:
            return pieces[0]
        order = np.array([place[cell] for cell in range(len(self._columns))])
        return ops.take(ops.concatenate(pieces, axis=1), order, axis=1)

    def _indicators_of(self, at: int, column: Column) -> list[_Indicator]:
        levels = [_Indicator(at, level, share) for level, share in enumerate(column.shares)]
        codes = [_Indicator(at, code - self._origin[at]) for code in column.codes]
        return [*levels, *codes, *([_Indicator(at, _MISSING)] if column.flagged else [])]

    def _encode_values(self, cells: Tensor) -> Tensor:
        columns, origin = [self._columns[at] for at in self.values], self._origin[self.values]
        if len(columns) < len(self._columns):
            cells = ops.take(cells, np.array(self.values), axis=1)
        unused = np.array([not column.is_feature for column in columns])
        absent = ops.logical_or(ops.equal(cells, _MISSING), unused)
        for n in range(max(len(column.codes) for column in columns)):
            codes = [c.codes[n] if n < len(c.codes) else _MISSING for c in columns]
            absent = ops.logical_or(absent, ops.equal(cells, _row(codes - origin)))
        return ops.where(absent, _row([column.median for column in columns] - origin), cells)

    def _encode_indicators(self, cells: Tensor) -> Tensor:
        sources, values, shares = zip(*self._indicators, strict=True)
        # A category's cell has no indicator if it lies outside these bounds.
        lowest = _row([_MISSING if c.flagged or not c.shares else 0 for c in self._columns])
        highest = _row([len(c.shares) - 1 if c.shares else np.inf for c in self._columns])
        unmet = ops.logical_or(ops.less(cells, lowest), ops.greater(cells, highest))
        # Gathering rows is several times as fast as gathering columns.
        marked = ops.transpose(ops.where(unmet, _UNMET, cells))
        spread = ops.transpose(ops.take(marked, np.array(sources), axis=0))
        hits = ops.cast(ops.equal(spread, _row(values)), "float32")
        return ops.where(ops.equal(spread, _UNMET), _row(shares), hits)

    def _encode_cycles(self, cells: Tensor) -> Tensor:
        sources, periods, phases = zip(*self._cycles, strict=True)
        seconds = ops.take(cells, np.array(sources), axis=1)
        known = ops.not_equal(seconds, _MISSING)
        turns = ops.mod(ops.where(known, seconds, 0.0), _row(periods)) / _row(periods)
        return ops.where(known, ops.cos(2 * np.pi * turns - _row(phases)), 0.0)


def _row(values: object) -> Tensor:
    return ops.convert_to_tensor(np.array(values, "float32"))
