"""Training one stage on the rows below it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.data import Rows, SparseRows
from layerzoo.data.rows import BATCH_BYTES
from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint, Curves
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import Descent, variables_used
from layerzoo.engine.trainer import DivergedError, Trainer
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import HasEnd, HasLoss, HasStart, HasStep, Tensor, trains_by_steps
from layerzoo.layers.sparse import SparseCodes
from layerzoo.models.span import Span
from layerzoo.models.stage import Stage
from layerzoo.training.planning import Level


class StageData:
    """The `TrainingData` of the top stage of a span."""

    def __init__(self, span: Span, rows: Rows, level: Level) -> None:
        self._span, self._stage, self._rows, self._title = span, span.stages[-1], rows, level.title
        self._rng = np.random.default_rng(level.seed)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, indices: Any) -> Any:
        batch = self._rows.read(indices)
        if self._rows.filled:
            return self._stage.prepare(batch.padded(backend.room_for(len(batch.values))))
        if self._rows.entries or self._stage.scaling.method != "none" or self._span.stages[1:]:
            batch = self._span.prepare(keras.tree.map_structure(ops.convert_to_tensor, batch))
        return keras.tree.map_structure(np.asarray, batch)

    def sample(self, n: int) -> Any:
        return self.take(self._rng.choice(len(self), min(n, len(self)), replace=False))

    def batches(self) -> Iterator[Any]:
        size = max(1, BATCH_BYTES // hints_of(self._stage.encoder).input_profile.row_bytes)
        return map(self.take, self._rows.slices(size))

    def codes(self) -> Any:
        return self._span.encode(self._rows, self._title).read(slice(None))

    def apply(self, function: Callable[[Any], Any], indices: Any) -> Any:
        run = self._span.rowwise(lambda x: function(self._span.prepare(x)))
        batches = run.batches(self._rows.subset(indices), self._title)
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)


def train(
    span: Span, level: Level, rows: Rows, checkpoint: Checkpoint | None, start: Stage | None
) -> tuple[Curves, Rows | None]:
    """Train the top stage. Returns its curves, and its codes if it computed them on the way.

    Args:
        start: A trained stage, whose weights take the place of the first ones.
    """
    stage, data = span.stages[-1], StageData(span, rows, level)
    layer = stage.encoder
    if isinstance(layer, HasStart):
        layer.pretrain_start(data)
    if start:
        stage.take_weights(start)
    curves = _trainer(stage, level, rows).run(checkpoint) if trains_by_steps(layer) else {}
    codes = layer.pretrain_end(data) if isinstance(layer, HasEnd) else None
    if not all(np.isfinite(ops.convert_to_numpy(w)).all() for w in layer.weights):
        raise DivergedError(
            f"Training diverged in {level.title} after its last epoch. Lower its learning_rate."
        )
    if isinstance(codes, SparseCodes):
        return curves, SparseRows(codes, stage.width)
    return curves, None if codes is None else Rows(codes)


def _trainer(stage: Stage, level: Level, rows: Rows) -> Trainer:
    layer, hints = stage.encoder, hints_of(stage.encoder)
    variables = layer.variables
    if not isinstance(layer, HasStep):
        assert isinstance(layer, HasLoss)
        read, assigned = variables_used(
            lambda x: layer.pretrain_loss(stage.prepare(x)), rows.read(slice(0, 2))
        )
        weights = [w for w in hints.learned_weights if id(w) in read - assigned]
        rates = [hints.learning_rate] * len(weights)
        descent = Descent(layer.pretrain_loss, weights, variables, rates, _hold_then_fall)
        variables = descent.variables

    def step(batch: Any, progress: Tensor) -> Mapping[str, Tensor]:
        if hints.progress is not None:
            hints.progress.assign(progress)
        return (
            layer.pretrain_step(batch) if isinstance(layer, HasStep) else descent(batch, progress)
        )

    examples = Examples(rows.sample(level.input.rows, level.seed), prepare=stage.prepare)
    return Trainer(
        step,
        variables,
        examples,
        title=level.title,
        epochs=hints.epochs_for(level.input.rows),
        batch_size=hints.batch_size,
        seed=level.seed,
        elementwise=hints.elementwise,
    )


def _hold_then_fall(progress: Tensor) -> Tensor:
    return ops.minimum(1.0, 2 * (1 - progress))
