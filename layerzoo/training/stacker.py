"""Greedy layer-wise pretraining."""

import hashlib
import inspect
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np

from layerzoo.data import Dataset, Rows, read
from layerzoo.data.readers.images import is_images
from layerzoo.data.spool import ragged
from layerzoo.data.summary import summarise
from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint
from layerzoo.engine.guard import guarded
from layerzoo.engine.trainer import DivergedError
from layerzoo.files import PathLike
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer
from layerzoo.models import counts
from layerzoo.models.scaling import fit_scaling, method_of
from layerzoo.models.span import Span, spans
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.options import Natural, check_value
from layerzoo.records import Architecture, Provenance, Run
from layerzoo.training import layer_training
from layerzoo.training.intake import ScalingChoice, take_in
from layerzoo.training.planning import Level, as_list, cuts_patches, plan


def pretrain(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    scaling: ScalingChoice = "auto",
    checkpoints: PathLike | None = None,
    **reading: Any,
) -> Stack:
    """Train layers one at a time, each on the frozen codes of the one below.

    Args:
        layers: A spec, a layer or a recipe, or a list of them. Of a layer object only the options
            are used, and it is left unchanged.
        data: An array, sparse matrix, DataFrame, `tf.data.Dataset`, path or `tfds:NAME[:SPLIT]`.
        seed: The same seed gives the same stack on the same machine and backend.
        scaling: What kind of data this is, if it should not be detected. With `"none"`, rows are
            scaled only where a layer cannot work on them as they are.
        checkpoints: A folder to save progress in. An interrupted call goes on when it is repeated.
            The files stay until the stack is published.
        reading: The options of `lz.read`. Above all `label`, `id` and `ignore`, which name the
            columns of a table that are no features.

    >>> pretrain(["pca:units=16"], "digits").transform("digits").shape
    (1797, 16)
    """
    return _Stacker(layers, data, reading, seed, scaling, checkpoints).run()


def pretrain_transform(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    scaling: ScalingChoice = "auto",
    checkpoints: PathLike | None = None,
    **reading: Any,
) -> tuple[Stack, Any]:
    """`pretrain`, and the codes of the same data, without computing again what training has."""
    stacker = _Stacker(layers, data, reading, seed, scaling, checkpoints)
    stack = stacker.run()
    depth, rows = stacker.highest_whole_codes
    if not depth:
        return stack, stack.transform(stacker.dataset)
    for _, span in spans(stack.stages[depth:]):
        rows = span.encode(rows, "encoding")
    return stack, rows.block(slice(None))


class _Stacker:
    def __init__(
        self,
        layers: Any,
        data: Any,
        reading: dict[str, Any],
        seed: int,
        scaling: str,
        checkpoints: PathLike | None,
    ) -> None:
        self.layers, self.seed = as_list(layers), check_value("seed", seed, Natural)
        if is_images(data) and not reading.get("image_size") and cuts_patches(self.layers):
            reading = reading | {"image_size": "auto"}
        self.dataset: Dataset = read(data, **reading)
        self.intake = intake = take_in(self.dataset, scaling)
        self.inputs, self.rows = intake.inputs, intake.rows
        self.summary, self.kind = intake.summary, intake.kind
        if sys.stderr.isatty():
            print(intake.describe(brief=True), file=sys.stderr)
        self.folder = None if checkpoints is None else Path(checkpoints)
        self.checkpoints: list[Path] = []
        self.stages: list[Stage] = []
        self.runs: list[Run] = []
        self.highest_whole_codes = 0, self.rows
        self._rng = np.random.default_rng(self.seed)

    @guarded()
    def run(self) -> Stack:
        levels = plan(self.layers, self.intake.profile, self.seed)
        rows = self.rows.sample(_rows_needed(levels), self._rng)
        if hints_of(levels[0].layer).input_profile.filled:
            rows = ragged(rows)
        while (depth := len(self.stages)) < len(levels):
            codes = None
            if levels[depth].output.positions:
                self._add_span_of_patches(levels[depth:], rows)
            else:
                codes = self._add(levels[depth], rows)
            # The layers above may need only a sample, and then only that is encoded.
            top, needed = len(self.stages), _rows_needed(levels[len(self.stages) :])
            if codes is None and needed:
                codes = self._encode(Span(self.stages[depth:]), rows.sample(needed, self._rng))
            if codes is not None:
                rows = codes.sample(needed, self._rng)
                if len(codes) == len(self.rows):
                    self.highest_whole_codes = top, codes
        return self._stack()

    def _add(self, level: Level, rows: Rows, below: Sequence[Stage] = ()) -> Rows | None:
        """Train one more stage. Returns its codes, if training computed them.

        Args:
            below: The stages that the rows have yet to pass through.
        """
        start = time.perf_counter()
        self.stages.append(stage := self._stage(level, rows))
        curves, codes = self._train(Span([*below, stage]), level, rows)
        self.runs.append(Run(level.title, round(time.perf_counter() - start, 2), curves))
        return codes

    def _add_span_of_patches(self, levels: Sequence[Level], images: Rows) -> None:
        """Train the levels up to the first that pools. Those in between learn from a sample."""
        depth, last = len(self.stages), next(at for at, level in enumerate(levels) if level.pools)
        self._add(levels[0], images)
        rows = Span(self.stages[-1:]).sample_patches(images, levels[0].output.rows, self._rng)
        for level in levels[1:last]:
            codes = self._add(level, rows)
            if level is not levels[last - 1]:
                rows = codes or self._encode(Span(self.stages[-1:]), rows)
        some = images.sample(levels[last].input.rows, self._rng)
        self._add(levels[last], some, self.stages[depth:])

    def _encode(self, span: Span, rows: Rows) -> Rows:
        """The time that it takes counts towards the layer's."""
        start, run = time.perf_counter(), self.runs[-1]
        codes = span.encode(rows, f"codes of {run.title}")
        seconds = round(run.seconds + time.perf_counter() - start, 2)
        self.runs[-1] = Run(run.title, seconds, run.curves)
        return codes

    def _stage(self, level: Level, rows: Rows) -> Stage:
        """Put the level's layer behind the scaling that it needs for these rows."""
        hints, coefficients = hints_of(level.layer), None
        if not self.stages and self.kind == "counts" and not level.output.positions:
            method = counts.METHODS[hints.input_range]
            stage = Stage.around(level.layer, level.input, level.output.columns, method)
            stage.scaling.fit(self.rows, level.input.filled or rows.columns, self.summary.high > 0)
            return stage
        if not self.stages and level.output.positions:
            # A filter meets every pixel, so all must be scaled alike.
            coefficients = fit_scaling(self.summary, "any", self.kind and "intensities")
        elif not self.stages:
            coefficients = self.intake.scaling_for(hints.input_range, hints.keeps_proportions)
        elif not (level.pools or (rows.entries and hints.accepts_sparse)):
            summary = summarise(rows, f"The input of {level.title}")
            coefficients = fit_scaling(summary, hints.input_range, None)
        stage = Stage.around(
            level.layer, level.input, level.output.columns, method_of(coefficients)
        )
        stage.scaling.set(coefficients)
        return stage

    def _train(self, span: Span, level: Level, rows: Rows) -> tuple[Any, Rows | None]:
        if self.folder is None:
            return layer_training.train(span, level, rows, None)
        self.checkpoints.append(path := self.folder.absolute() / f"{self._job_key(rows)}.npz")
        try:
            return layer_training.train(span, level, rows, Checkpoint(path))
        except DivergedError:
            path.unlink(missing_ok=True)
            raise

    def _job_key(self, rows: Rows) -> str:
        """Changes with anything that changes the training of the stages so far."""
        job = [
            (self.summary.fingerprint, len(rows), self.seed, self.kind),
            (keras.backend.backend(), backend.shard_count()),
            [(stage.record, _source_of(stage.encoder)) for stage in self.stages],
            [tuple(v.shape) for stage in self.stages for v in stage.variables],
        ]
        return hashlib.sha256(msgspec.json.encode(job, enc_hook=repr)).hexdigest()[:32]

    def _stack(self) -> Stack:
        records = [stage.record for stage in self.stages]
        data = (self.dataset.name, len(self.rows), self.summary.fingerprint)
        architecture = Architecture(self.inputs, records, self.stages[-1].width)
        stack = Stack(architecture, Provenance(*data, self.seed, self.runs), self.stages)
        stack.checkpoints.extend(self.checkpoints)
        return stack


def _rows_needed(levels: Sequence[Level]) -> int:
    """The examples that these levels learn from. Patches are not counted."""
    whole = (level for level in levels if level.pools or not level.input.positions)
    return max((level.input.rows for level in whole), default=0)


def _source_of(layer: PretrainableLayer) -> str:
    """A run must not go on from a checkpoint once its layer's code has been edited."""
    try:
        return inspect.getsource(sys.modules[type(layer).__module__])
    except (OSError, TypeError, KeyError):
        return ""  # A notebook has no source file.
