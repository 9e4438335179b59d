"""Learning how a stack takes its raw rows: their kind, and each column's treatment."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from layerzoo.data import Dataset, Rows
from layerzoo.data.dates import CYCLES, DAY
from layerzoo.data.pixels import are_pixels, image_shape
from layerzoo.data.summary import Summary, summarise, summarise_input
from layerzoo.errors import LayerzooError, abridge
from layerzoo.layers.hints import InputRange
from layerzoo.models.input_encoder import InputEncoder
from layerzoo.models.inputs import describe_inputs, encoded_rows
from layerzoo.models.precision import find_origin
from layerzoo.models.scaling import Coefficients
from layerzoo.options import check_value
from layerzoo.profile import Profile
from layerzoo.records import DataKind, Inputs
from layerzoo.schema import Column, Schema
from layerzoo.training.data_kind import MANY_COLUMNS, detect_kind
from layerzoo.training.scales import fit_scaling, in_unit_range

ScalingChoice = Literal["auto", DataKind, "none"]

# Medians, shares and codes are learnt from a sample of about this many cells.
_SAMPLE_CELLS, _FEWEST_ROWS = 2**20, 256
# What questionnaires and instruments write for "no answer", if it lies far from all real values.
_CODE = re.compile(r"-?(9+[78]?|9+\.9+|88+|77+)")
_MOST_CODES = 3
# So few columns, with spreads within this factor, may be coordinates. If they are not, none of them
# is drowned by being scaled with the others.
_MOST_COORDINATES, _ALIKE = 3, 4
# On narrower or fuller rows, a dense product is as fast as a sparse one.
_FEWEST_SPARSE_COLUMNS, _FULLEST_SPARSE = 256, 0.1
_ROWS_TO_COUNT_ENTRIES = 2000
# Signed data has negative values in most of its columns.
_FEW_NEGATIVE_COLUMNS = 0.05
_TOGETHER = {
    "intensities": "intensities, all scaled together",
    "counts": "counts, corrected for depth and weighed by rarity",
    "measurements": "measurements, each standardised",
    None: "not scaled",
}


@dataclass
class Intake:
    """The training rows as the bottom stage's scaling gets them, and what was learnt on the way.

    Attributes:
        kind: `None` if the user asked for no scaling.
        indicators: The columns of `rows` that stand for a table's levels, codes and missing cells.
    """

    inputs: Inputs
    rows: Rows
    summary: Summary
    kind: DataKind | None
    profile: Profile
    indicators: slice

    def scaling_for(self, needed: InputRange, keep_proportions: bool) -> Coefficients | None:
        """Indicators are only centred. Standardised, a rare level would outweigh any number."""
        coefficients = fit_scaling(self.summary, needed, self.kind)
        if coefficients and needed != "unit" and isinstance(coefficients.gain, np.ndarray):
            coefficients.gain[self.indicators] = np.sign(coefficients.gain[self.indicators])
            gain = coefficients.gain
            like_coordinates = len(gain) <= _MOST_COORDINATES and gain.max() <= _ALIKE * gain.min()
            if keep_proportions and like_coordinates and coefficients.tamed is None:
                gain[:] = gain.min()
        return coefficients

    def describe(self, brief: bool = False) -> str:
        if self.inputs.schema:
            return self.inputs.schema.text(brief)
        sides = " × ".join(map(str, self.inputs.shape))
        size = f"{self.inputs.columns:,} columns of numbers"
        return f"{size}{f' ({sides})' if self.profile.shape else ''}: {_TOGETHER[self.kind]}"


def take_in(dataset: Dataset, scaling: str) -> Intake:
    scaling = check_value("scaling", scaling, ScalingChoice)
    schema, encoder = dataset.schema, None
    origin, dtype = _origin_of_table(dataset, schema) if schema else find_origin(dataset.rows)
    if schema:
        scaling = _kind_of_table(dataset, schema, origin, scaling)
        schema = _fitted(schema, dataset.rows, scaling)
        encoder = InputEncoder(schema, origin)
    elif scaling == "auto" and are_pixels(dataset):
        scaling = "intensities"
    rows = encoded_rows(dataset.rows.centred(origin), encoder)
    summary = summarise_input(dataset, rows)
    chosen: Any = detect_kind(summary) if scaling == "auto" else scaling
    kind: DataKind | None = None if chosen == "none" else chosen
    _check_counts(dataset, summary, kind, guessed=scaling == "auto")

    bounded = kind != "measurements" if kind else in_unit_range(summary)
    filled = _filled(rows, summary, kind)
    counts = kind == "counts" or bool(filled and len(dataset.shape) == 1)
    profile = Profile(len(rows), rows.columns, bounded=bounded, filled=filled, counts=counts)
    profile = dataclasses.replace(profile, shape=image_shape(dataset.shape))
    values = encoder.values if encoder else None
    inputs = replace(describe_inputs(dataset, summary, kind, origin, dtype, values), kind=kind)
    if schema and encoder:
        inputs = replace(inputs, schema=_with_treatments(schema, encoder, summary, kind))
        if kind == "measurements" or not schema.only_numbers:
            sources, flags = tuple(encoder.sources), tuple(encoder.missing_flags)
            profile = Profile(len(rows), rows.columns, None, False, bounded, sources, flags)
    return Intake(inputs, rows, summary, kind, profile, encoder.indicators if encoder else slice(0))


def _filled(rows: Rows, summary: Summary, kind: DataKind | None) -> float | None:
    """The entries in a row, if rows are best kept sparse. The container has no say in that, so
    dense and sparse input give the same model."""
    keeps_zeros = kind in (None, "counts") or (kind == "intensities" and summary.low.min() == 0)
    if not keeps_zeros or rows.columns < _FEWEST_SPARSE_COLUMNS:
        return None
    if np.count_nonzero(summary.sample) > 2 * _FULLEST_SPARSE * summary.sample.size:
        return None
    sample = rows.sample(_ROWS_TO_COUNT_ENTRIES)
    entries = sum((sample.block(part) != 0).sum() for part in sample.slices(rows.streaming_size))
    filled = max(1.0, round(float(entries) / len(sample), 1))
    return filled if filled <= _FULLEST_SPARSE * rows.columns else None


def _check_counts(dataset: Dataset, summary: Summary, kind: DataKind | None, guessed: bool) -> None:
    negative = summary.low < 0
    if not negative.any():
        return
    if guessed and kind == "measurements" and negative.mean() <= _FEW_NEGATIVE_COLUMNS:
        # These would be counts but for a stray value. As measurements they would silently do badly.
        mended = dataclasses.replace(
            summary, low=np.maximum(summary.low, 0), sample=np.abs(summary.sample)
        )
        wide = len(negative) >= _FEWEST_SPARSE_COLUMNS
        kind = detect_kind(mended) if wide and summary.whole_numbers else kind
    if kind == "counts":
        column = int(negative.argmax())
        place = repr(dataset.names[column]) if dataset.names else column
        raise LayerzooError(
            f"{dataset.name} has the negative count {summary.low[column]:g} in column {place}. "
            "Correct it, or give the raw counts; if these are no counts, choose the scaling "
            "'measurements' or 'none'."
        )


def _sample(rows: Rows) -> np.ndarray:
    count = max(_FEWEST_ROWS, _SAMPLE_CELLS // rows.columns)
    return np.asarray(rows.sample(count).raw(slice(None)), "float64")


def _medians(sample: np.ndarray) -> np.ndarray:
    ordered, known = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0)
    return np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, np.arange(sample.shape[1])])


def _origin_of_table(dataset: Dataset, schema: Schema) -> tuple[list[float] | None, Any]:
    if not schema.features:
        reasons = (f"{column.name!r} ({column.reason})" for column in schema)
        raise LayerzooError(
            f"{dataset.name} has no column to learn from: {abridge(reasons, 8)}. Give more rows, "
            "or keep a column with --type COLUMN=category (types= in Python)."
        )
    sample, types = _sample(dataset.rows), np.array([column.type for column in schema.placed])
    medians = _medians(sample)
    found, dtype = find_origin(Rows(np.where(np.isnan(sample), medians, sample)))
    origin = np.where(types == "category", 0, found or 0.0)
    origin = np.where(types == "date", medians // DAY * DAY, origin)
    return origin.tolist() if origin.any() else None, dtype


def _kind_of_table(dataset: Dataset, schema: Schema, origin: Any, scaling: str) -> str:
    """Only a table of nothing but numbers can be of one kind, as pixels and counts are."""
    if scaling in ("intensities", "counts") and not schema.only_numbers:
        raise LayerzooError(
            f"{dataset.name} has words or dates, so it cannot be scaled as {scaling}. Leave the "
            "scaling out, or ignore those columns."
        )
    if scaling != "auto":
        return scaling
    has_gaps = any(column.missing for column in schema.features)
    if not schema.only_numbers or (has_gaps and len(schema.features) < MANY_COLUMNS):
        return "measurements"
    rows = dataset.rows.centred(origin)
    if has_gaps or any(column.reason == "id" for column in schema.placed):
        rows = encoded_rows(rows, InputEncoder(_fitted(schema, rows, "intensities"), origin))
    return detect_kind(summarise(rows, dataset.name, dataset.names))


def _fitted(schema: Schema, rows: Rows, scaling: str) -> Schema:
    """The schema, with what the input encoder needs to know of each column."""
    sample, together = _sample(rows), scaling in ("intensities", "counts")
    placed = zip(sample.T, _medians(sample).tolist(), strict=True)

    def fit(column: Column) -> Column:
        values, median = next(placed)
        if column.reason == "id":
            return column
        if together:  # A blank corner is a pixel like any other.
            return replace(column, type="number", reason=None, keeps_place=False, median=median)
        column = replace(column, median=median, flagged=bool(column.missing))
        values = values[~np.isnan(values)]
        if column.type == "category":
            levels = len(column.levels) + bool(column.pooled or not column.levels)
            counts = np.bincount(values.astype(int), minlength=levels)
            return replace(
                column, median=0, shares=(counts / max(1, len(values))).round(4).tolist()
            )
        if column.type == "date":
            return replace(column, cycles=_cycles(values))
        if scaling == "measurements" and (codes := _codes(values)):
            median = float(np.median(values[~np.isin(values, codes)]))
            return replace(column, median=median, codes=codes)
        return column

    columns = [fit(column) if column.is_placed else column for column in schema]
    kind: Any = scaling if together else None
    return Schema(columns, kind)


def _cycles(seconds: np.ndarray) -> list[str]:
    """The cycles that the dates go round at least once, and at more than one point of."""
    span = np.ptp(seconds) if len(seconds) else 0
    return [name for name, period in CYCLES.items() if span >= period and np.ptp(seconds % period)]


def _codes(values: np.ndarray) -> list[float]:
    """Values such as 99 that repeat, and lie further from the other values than those are wide."""
    if not len(values) or not (_is_code(values.min()) or _is_code(values.max())):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    could_be = counts > 1
    could_be[could_be] = [_is_code(value) for value in distinct[could_be]]
    real = distinct[~could_be]
    if len(real) < 2:
        return []
    gaps = np.maximum(distinct - real[-1], real[0] - distinct)
    far = np.flatnonzero(could_be & (gaps >= np.ptp(real)))
    return sorted(distinct[far[np.argsort(-counts[far])][:_MOST_CODES]].tolist())


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.15g}"))


def _with_treatments(
    schema: Schema, encoder: InputEncoder, summary: Summary, kind: DataKind | None
) -> Schema:
    part = slice(len(encoder.values))
    values = Summary(summary.low[part], summary.high[part], summary.sample[:, part], "")
    coefficients = fit_scaling(values, "any", kind) if kind == "measurements" else None
    tamed = coefficients.tamed if coefficients else None
    logged = set() if tamed is None else {encoder.sources[at] for at in np.flatnonzero(tamed)}
    positions = iter(range(len(schema)))

    def treated(column: Column) -> Column:
        at = next(positions)
        if column.type in ("category", "ignore"):
            return column
        if column.type == "date":
            cycles = " and ".join(
                filter(None, [", ".join(column.cycles[:-1]), *column.cycles[-1:]])
            )
            return replace(
                column, treatment="trend" + (f", cycle of the {cycles}" if cycles else "")
            )
        text = "standardised" if kind == "measurements" else _TOGETHER[kind]
        text += " after a logarithm" * (at in logged)
        if column.codes:
            text += f", {' and '.join(f'{code:.10g}' for code in column.codes)} set apart as a code"
        return replace(column, treatment=text)

    return replace(schema, columns=[treated(c) if c.is_placed else c for c in schema])
