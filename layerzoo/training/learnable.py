"""Refusing to train a stack further where a column would be learnt from wrongly, or never."""

import numpy as np

from layerzoo.data import Dataset, Rows
from layerzoo.data.columns import Header, fold
from layerzoo.data.summary import Summary, summarise_input
from layerzoo.data.words import find_levels
from layerzoo.errors import LayerzooError, abridge
from layerzoo.models.inputs import finite_check
from layerzoo.models.stack import Stack

# A column in which fewer of the rows differ from the rest has little to teach.
_LEAST_VARYING = 0.02


def learnable_rows(stack: Stack, dataset: Dataset) -> tuple[Rows, Summary]:
    """The rows as a trained stack's bottom stage gets them, and their summary, once checked."""
    summary = summarise_input(dataset, rows := stack.rows_of(dataset))
    finite_check(dataset, stack.architecture.inputs.kind == "counts")(summary.low[None], 0)
    features = [c.name for c in stack.schema.features] if stack.schema else dataset.names or []
    if dataset.id_name and fold(dataset.id_name) in map(fold, features):
        raise LayerzooError(
            f"The model was pretrained with {dataset.id_name!r} as a feature, so it would learn "
            "from the ids. Pretrain it again with that column as the id."
        )
    left_out = _unused_columns(stack, dataset) if stack.schema else []
    if unused := left_out or _unscaled(stack, summary):
        repair = ", or leave it out with --ignore (ignore= in Python)" if left_out else ""
        raise LayerzooError(
            f"The column {abridge(map(repr, unused), 8)} varies in {dataset.name}, but was "
            "constant or empty in pretraining, so the stack cannot use it. Pretrain on rows in "
            f"which it varies{repair}."
        )
    return rows, summary


def _unused_columns(stack: Stack, dataset: Dataset) -> list[str]:
    assert stack.schema
    if dataset.source is None:
        sample = dataset.rows.sample(20_000).dense(slice(None))
        pairs = zip(stack.schema.placed, _vary(np.nan_to_num(sample)), strict=True)
        return [column.name for column, varies in pairs if varies and column.reason == "constant"]
    idle = [column.name for column in stack.schema if column.reason in ("constant", "empty")]
    if not idle:
        return []
    table, wanted = dataset.source.rows(), dataset.source.wanted
    header = Header.of(table)
    set_aside = set(map(fold, [*wanted.named(), *dataset.label_names]))

    def varies(name: str) -> bool:
        counts = find_levels(table.columns[header.position(name)]).counts
        # Remarks and names that fill a once empty column would be left out anyway.
        is_number = table.columns[header.position(name)].holds_numbers
        others = counts[1:].sum() if is_number else counts[1:][counts[1:] > 1].sum()
        return others > max(1, _LEAST_VARYING * len(table))

    return [n for n in idle if fold(n) not in set_aside and header.has(n) and varies(n)]


def _unscaled(stack: Stack, summary: Summary) -> list[str | int]:
    """The measurements that the scaling leaves out. In pixels and counts, a few are no loss."""
    bottom, names = stack.stages[0], stack.architecture.inputs.names
    if bottom.record.input.bounded or bottom.scaling.method == "none":
        return []
    lost = np.flatnonzero((np.asarray(bottom.scaling.gain) == 0) & _vary(summary.sample))
    if encoder := stack.input_encoder:
        lost = np.array(encoder.sources)[lost[lost < len(encoder.values)]]
    return [names[at] if names else int(at) for at in lost]


def _vary(sample: np.ndarray) -> np.ndarray:
    others = (sample != np.median(sample, axis=0)).sum(axis=0)
    return others > max(1, _LEAST_VARYING * len(sample))
