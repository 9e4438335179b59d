"""Training one stage on the rows below it."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.data import Dataset, Rows, SparseRows
from layerzoo.data.rows import BATCH_BYTES
from layerzoo.data.spool import cache_codes
from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint, Curves
from layerzoo.engine.feed import Examples
from layerzoo.engine.gradients import Descent, variables_used
from layerzoo.engine.rowwise import Rowwise
from layerzoo.engine.trainer import Step, Trainer
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor, trains_by_steps
from layerzoo.layers.sparse import SparseCodes
from layerzoo.models.stage import Stage


class StageData:
    """The `TrainingData` of a stage."""

    def __init__(self, stage: Stage, rows: Rows, title: str) -> None:
        self._stage, self._rows, self._title = stage, rows, title
        self._rng = np.random.default_rng(stage.encoder.seed)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, indices: Any) -> Any:
        batch = self._rows.read(indices)
        if self._rows.entries or self._stage.scaling.method != "none":
            batch = self._stage.prepare(keras.tree.map_structure(ops.convert_to_tensor, batch))
        return keras.tree.map_structure(np.asarray, batch)

    def sample(self, n: int) -> Any:
        return self.take(self._rng.choice(len(self), min(n, len(self)), replace=False))

    def batches(self) -> Iterator[Any]:
        size = max(1, BATCH_BYTES // self._stage.encoder.input_profile.row_bytes)
        return map(self.take, self._rows.slices(size))

    def codes(self) -> Any:
        return encode(self._stage, self._rows, self._title).read(slice(None))


def train(
    stage: Stage, rows: Rows, title: str, checkpoint: Checkpoint | None = None
) -> tuple[Curves, Rows | None]:
    """Train a stage. Returns its curves, and its codes if it computed them on the way."""
    layer, data = stage.encoder, StageData(stage, rows, title)
    curves: Curves = {}
    if hasattr(layer, "pretrain_start"):
        layer.pretrain_start(data)
    if trains_by_steps(layer):
        step, variables = _step_of(layer, data.take(np.arange(min(2, len(rows)))))
        curves = Trainer(
            step,
            variables,
            Examples(rows, prepare=stage.prepare),
            title=title,
            epochs=layer.epochs,
            batch_size=layer.batch_size,
            seed=layer.seed,
        ).run(checkpoint)
    codes = layer.pretrain_end(data) if hasattr(layer, "pretrain_end") else None
    if not all(np.isfinite(ops.convert_to_numpy(w)).all() for w in layer.weights):
        raise LayerzooError(
            f"Training diverged in {title} after its last epoch. Lower its learning_rate."
        )
    if isinstance(codes, SparseCodes):
        return curves, SparseRows(codes, width_of(stage, rows))
    return curves, None if codes is None else Rows(codes)


def encode(stage: Stage, rows: Rows, title: str) -> Rows:
    """The codes of all rows, in memory or on disk."""
    batches = Rowwise(stage.call, stage.variables, stage.working_bytes()).batches(rows, title)
    return cache_codes(batches, stage.encoder.output_profile(stage.encoder.input_profile).columns)


def codes_by_depth(stages: Iterable[Stage], dataset: Dataset) -> Iterator[Any]:
    """The codes after each stage, as matrices. Each is computed from the one before."""
    dataset.check_finite()
    rows = dataset.rows
    for stage in stages:
        rows = encode(stage, rows, "encoding")
        yield rows.block(slice(None))


def width_of(stage: Stage, rows: Rows) -> int:
    """The columns of a stage's codes. Sparse codes cannot show theirs, so the layer declares it."""
    declared = stage.encoder.output_profile(stage.encoder.input_profile)
    return (
        declared.columns
        if declared.entries
        else backend.trace(stage.call, rows.read(slice(0, 1))).shape[1]
    )


def _step_of(layer: Any, example: Any) -> tuple[Step, list[keras.Variable]]:
    if hasattr(layer, "pretrain_step"):
        update, variables = lambda batch, _: layer.pretrain_step(batch), layer.variables
    else:
        read, assigned = variables_used(layer.pretrain_loss, example)
        weights = [w for w in layer.learned_weights if id(w) in read - assigned]
        rates = [layer.learning_rate] * len(weights)
        update = Descent(layer.pretrain_loss, weights, layer.variables, rates, _hold_then_fall)
        variables = update.variables

    def step(batch: Any, progress: Tensor) -> dict[str, Tensor]:
        layer.progress.assign(progress)
        return update(batch, progress)

    return step, variables


def _hold_then_fall(progress: Tensor) -> Tensor:
    return ops.minimum(1.0, 2 * (1 - progress))
