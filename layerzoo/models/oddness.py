"""How odd a row is, beside the rows that a stack was trained on.

A layer's own score is used as it is. Otherwise the score is the error with which the layers rebuild
the row. A network also rebuilds the odd rows that it was trained on, and rows that are merely too
large. So where rows are narrow, their distance from the bulk of the training rows is added.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from keras import ops

from layerzoo.data import Rows
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import HasAnomaly, Tensor
from layerzoo.layers.sparse_batch import SparseBatch
from layerzoo.models.model import Model
from layerzoo.models.stage import Stage
from layerzoo.ops import densify

# The sample of training rows says how rare a score is to 1 in 2,000, unless rows are very wide.
_SAMPLE_ROWS, _FEWEST_ROWS, _SAMPLE_VALUES = 2000, 100, 2**23
# The bulk has a weight for each pair of columns. No ellipse fits many intensities, or counts.
_WIDEST = {"measurements": 512, "intensities": 100}
# With fewer rows for each column, a covariance is mostly chance, and would give the rows away.
_ROWS_A_COLUMN, _FEWEST_FOR_A_BULK = 2, 20
# The bulk is the nearest three quarters of the rows, so that odd training rows do not shape it.
_BULK_SHARE, _ROUNDS = 0.75, 3
# This share of the mean variance is added to every direction, or the thinnest would decide alone.
_SHRINKAGE = 0.3
# No column counts as narrower than this share of the usual spread, as a dark corner's pixel would.
# An indicator counts as one of an even split, or a rare level would outweigh every number.
_LEAST_SPREAD, _INDICATOR_SPREAD = 0.25, 0.5
# A level that training never met counts like a number that lies six deviations out.
_UNMET_LEVEL = 36.0
# The error of rebuilding has this weight beside the distance, each measured by its ninth decile.
_ERROR_WEIGHT, _DECILE = 0.25, 0.9
# A smaller error is only the rounding of a layer that loses nothing.
_LEAST_ERROR = 1e-6
# Scaled values are held within this, so that their squares do not overflow.
_FURTHEST = 1e12
# Each step moves the missing cells of a row towards their likeliest values. One is exact for one.
_STEPS_FOR_MISSING = 3
# A short list of columns can be acted on, so only the worst few are named.
_MOST_BLAMED, _SHARE_OF_THE_WORST = 3, 1 / 3


class Verdict(NamedTuple):
    """For each row its `score`, and each encoded column's `blame` for it, where that is known."""

    score: Tensor
    blame: Tensor | None


def scoring_stages(stages: Sequence[Stage]) -> range:
    """The lowest stage with a score of its own, or else the lowest run of stages that decode."""
    for at, stage in enumerate(stages):
        if isinstance(stage.encoder, HasAnomaly) and not stage.output_profile.positions:
            return range(at, at + 1)
    decoding = [at for at, stage in enumerate(stages) if stage.decodes and stage.positions == 1]
    first = last = min(decoding, default=0)
    while last in decoding:
        last += 1
    return range(first, last)


class Oddness:
    """Scores rows of cells less their origin.

    Args:
        learnt: What `fit` gave. Without that, scores are the layers' alone and have no rarity.
    """

    def __init__(self, model: Model, learnt: Mapping[str, np.ndarray]) -> None:
        self._model, self._learnt = model, dict(learnt)
        self._stages = scoring_stages(model.stages)
        if not self._stages:
            raise LayerzooError(
                f"Layer 1 ({model.stages[0].record.layer}) has no score of its own and cannot "
                "rebuild a row, nor can a layer above it. Grow the stack by a layer that can, or "
                "use the pretrained stack if this one was fine-tuned."
            )
        self._is_own = isinstance(model.stages[self._stages[0]].encoder, HasAnomaly)

    def outputs(self, details: bool, cells: Tensor) -> dict[str, Tensor]:
        """The `score`; with `details` also its `rarity` and the `blame`, where they are known."""
        score, blame = self._combined(*self._verdicts(cells))
        outputs = {"score": score}
        if details and "scores" in self._learnt:
            known = self._learnt["scores"]
            as_high = ops.sum(ops.cast(ops.less_equal(score[:, None], known), "float32"), axis=1)
            # The row itself counts as one of the training rows, so that no rarity is zero.
            outputs["rarity"] = (as_high + 1) / (len(known) + 1)
        if details and blame is not None and self._model.schema:
            outputs["blame"] = blame
        return outputs

    def frame(self, batches: Iterator[dict[str, np.ndarray]], index: Any) -> pd.DataFrame:
        """The `outputs` with details, in which the blame has become the names of columns."""
        frames = []
        for batch in batches:
            names = {"columns": self._blamed(batch["blame"])} if "blame" in batch else {}
            frames.append(
                pd.DataFrame({k: batch[k] for k in ("score", "rarity") if k in batch} | names)
            )
        found = pd.concat(frames, ignore_index=True)
        return found if index is None else found.set_axis(index)

    def fit(self, rows: Rows, seed: int) -> dict[str, np.ndarray]:
        """Learn what is usual from a sample of the training rows."""
        model, columns = self._model, self._model.stages[0].record.input.columns
        count = int(np.clip(_SAMPLE_VALUES // columns, _FEWEST_ROWS, _SAMPLE_ROWS))
        sample = model.cells_of(rows.sample(count, seed))
        widest = _WIDEST.get(str(model.architecture.inputs.kind))
        enough = len(sample) >= max(_FEWEST_FOR_A_BULK, _ROWS_A_COLUMN * columns)

        def over_sample(function: Any) -> Iterator[Any]:
            return model.rowwise(function).batches(sample, "scoring")

        if enough and columns <= (widest or 0) and model.positions == 1:
            scaled = np.concatenate(list(over_sample(self._scaled)), dtype="float64")
            self._learnt |= self._bulk_of(scaled)
        batches = over_sample(lambda x: [verdict.score for verdict in self._verdicts(x)])
        scores, *from_bulk = map(np.concatenate, zip(*batches, strict=True))
        if from_bulk and not self._is_own:
            usual, usual_error = (np.quantile(s, _DECILE) for s in (*from_bulk, scores))
            weight = _ERROR_WEIGHT * (usual or 1) / max(usual_error, _LEAST_ERROR)
            self._learnt["weight"], scores = np.array(weight), from_bulk[0] + weight * scores
        self._learnt["scores"] = np.sort(scores)
        return {name: np.asarray(array, "float32") for name, array in self._learnt.items()}

    def _blamed(self, blame: np.ndarray) -> list[str]:
        assert self._model.schema and self._model.input_encoder
        names = np.array([column.name for column in self._model.schema.placed], object)
        owners = scipy.sparse.eye_array(len(names), format="csr")[self._model.input_encoder.sources]
        totals = blame @ owners
        worst = np.argsort(-totals, axis=1, kind="stable")[:, :_MOST_BLAMED]
        shares = np.take_along_axis(totals, worst, axis=1)
        named = shares > _SHARE_OF_THE_WORST * shares[:, :1]
        return [", ".join(row[kept]) for row, kept in zip(names[worst], named, strict=True)]

    def _scaled(self, cells: Tensor) -> Tensor:
        """The rows as the bottom layer gets them."""
        x = self._model.stages[0].prepare(self._model.from_cells(cells))
        return x if isinstance(x, SparseBatch) else ops.clip(x, -_FURTHEST, _FURTHEST)

    def _verdicts(self, cells: Tensor) -> list[Verdict]:
        """That of the layers, and then that of the bulk, if there is one."""
        x = self._scaled(cells)
        if "precision" not in self._learnt:
            return [self._by_layers(cells, x)]
        x, bulk = self._from_bulk(cells, x)
        return [self._by_layers(cells, x), bulk]

    def _by_layers(self, cells: Tensor, x: Tensor) -> Verdict:
        stages, first = self._model.stages, self._stages[0]
        for below, stage in itertools.pairwise(stages[: first + 1]):
            x = stage.prepare(below.encoder.call(x))
        layer = stages[first].encoder
        if isinstance(layer, HasAnomaly):
            return Verdict(ops.reshape(layer.anomaly(x), (-1,)), None)
        h = layer.call(x)
        for at in self._stages[1:]:
            h = stages[at].call(h)
        for at in reversed(self._stages):
            h = stages[at].decode(densify(h, stages[at].width), scaled=at == first)
        if isinstance(x, SparseBatch):  # ‖h − x‖² = ‖h‖² + Σ x (x − 2h), over the entries of x.
            rows, columns, values, _ = x.entries
            rebuilt = ops.take(ops.reshape(h, (-1,)), rows * x.width + columns)
            changes = x.with_values(values * (values - 2 * rebuilt))
            return Verdict(_dot(h, h) + changes.sum(axis=1), None)
        errors = ops.square(h - densify(x, stages[first].record.input.columns))
        if first:
            return Verdict(ops.sum(errors, axis=1), None)
        errors = errors * (1 - self._missing(cells))
        return Verdict(ops.sum(errors, axis=1), errors)

    def _combined(self, layers: Verdict, bulk: Verdict | None = None) -> Verdict:
        if bulk is None:
            return layers
        if self._is_own:
            return Verdict(layers.score, bulk.blame)
        weight = float(self._learnt["weight"])
        blame = bulk.blame if layers.blame is None else bulk.blame + weight * layers.blame
        return Verdict(bulk.score + weight * layers.score, blame)

    def _from_bulk(self, cells: Tensor, x: Tensor) -> tuple[Tensor, Verdict]:
        """The rows with their missing cells at the likeliest values, and their squared Mahalanobis
        distance. A column is blamed for the distance that freeing it would save."""
        precision, missing = self._learnt["precision"], self._missing(cells)
        offsets = ops.subtract(x, self._learnt["centre"])
        slopes = ops.matmul(offsets, precision)
        for _ in range(_STEPS_FOR_MISSING if self._model.schema else 0):
            move = slopes * missing / np.diag(precision)
            change = ops.matmul(move, precision)
            length = ops.divide_no_nan(_dot(move, slopes), _dot(move, change))[:, None]
            x, offsets, slopes = (
                x - length * move,
                offsets - length * move,
                slopes - length * change,
            )
        unmet = self._unmet(cells)
        blame = ops.square(slopes) / np.diag(precision) * (1 - missing) + unmet
        return x, Verdict(ops.sum(offsets * slopes + unmet, axis=1), blame)

    def _bulk_of(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        spreads, encoder = rows.std(axis=0), self._model.input_encoder
        is_amount = np.ones(len(spreads), bool)
        is_amount[encoder.indicators if encoder else slice(0)] = False
        usual = np.median(spreads[is_amount]) if is_amount.any() else 0
        spreads = np.where(is_amount, np.maximum(spreads, _LEAST_SPREAD * usual), _INDICATOR_SPREAD)
        spreads[spreads == 0] = 1
        kept = standard = rows / spreads
        for _ in range(_ROUNDS + 1):
            centre, covariance = kept.mean(axis=0), np.atleast_2d(np.cov(kept.T))
            floor = _SHRINKAGE * (np.diag(covariance).mean() or 1)
            precision = np.linalg.inv(covariance + floor * np.eye(len(centre)))
            distances = ((standard - centre) @ precision * (standard - centre)).sum(axis=1)
            kept = standard[distances <= np.quantile(distances, _BULK_SHARE)]
        bulk = {"centre": centre * spreads, "precision": precision / np.outer(spreads, spreads)}
        return {name: array.astype("float32") for name, array in bulk.items()}

    def _missing(self, cells: Tensor) -> Any:
        """1 for each encoded column that only stands in for a missing cell."""
        if not (encoder := self._model.input_encoder):
            return 0.0
        stands_in = np.ones(encoder.width, "float32")
        stands_in[encoder.missing_flags] = 0
        return self._encoded(ops.isnan(cells)) * stands_in

    def _unmet(self, cells: Tensor) -> Any:
        """The charge for a level that training never met, shared among its column's indicators."""
        schema, encoder = self._model.schema, self._model.input_encoder
        if not (schema and encoder) or schema.only_numbers:
            return 0.0
        limits = np.array([len(column.shares) or np.inf for column in schema.placed], "float32")
        shares = (_UNMET_LEVEL / np.bincount(encoder.sources)[encoder.sources]).astype("float32")
        return self._encoded(ops.greater_equal(cells, limits)) * shares

    def _encoded(self, marks: Tensor) -> Tensor:
        """Each cell's mark, as 0 or 1 in every column that encodes it."""
        assert self._model.input_encoder
        sources = np.array(self._model.input_encoder.sources)
        return ops.take(ops.cast(marks, "float32"), sources, axis=1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=1)
