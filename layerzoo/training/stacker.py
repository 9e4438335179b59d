"""Greedy layer-wise pretraining."""

import dataclasses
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

from layerzoo.data import Rows, read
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
from layerzoo.models.lineage import commands_for, parent_of, spec_of
from layerzoo.models.scaling import method_of
from layerzoo.models.span import Span, spans
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.options import Natural, check_value
from layerzoo.records import DATA, LABELS, Architecture, Provenance, Run
from layerzoo.training import layer_training
from layerzoo.training.growing import Reuse, goes_on, split_off_parent
from layerzoo.training.intake import ScalingChoice, take_in
from layerzoo.training.planning import Level, as_list, cuts_patches, plan
from layerzoo.training.scales import fit_scaling


def pretrain(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    scaling: ScalingChoice = "auto",
    checkpoints: PathLike | None = None,
    depth: int | None = None,
    reuse: Reuse = "keep",
    **reading: Any,
) -> Stack:
    """Train layers one at a time, each on the frozen codes of the one below.

    Args:
        layers: A spec, a layer or a recipe, or a list of them. Of a layer object only the options
            are used, and it is left unchanged. The first may be a trained stack, or its name in the
            zoo. The result then holds a copy of it.
        data: An array, sparse matrix, DataFrame, `tf.data.Dataset`, path or `tfds:NAME[:SPLIT]`.
        seed: The same seed gives the same stack on the same machine and backend.
        scaling: What kind of data this is, if it should not be detected. With `"none"`, rows are
            scaled only where a layer cannot work on them as they are.
        checkpoints: A folder to save progress in. An interrupted call goes on when it is repeated.
            The files stay until the stack is published.
        depth: How many layers of a trained stack to use. By default all.
        reuse: What becomes of those: `"keep"` leaves them as they are, `"further"` trains them on
            from their weights, and `"afresh"` trains new ones with their options.
        reading: The options of `lz.read`. Above all `label`, `id` and `ignore`, which name the
            columns of a table that are no features.

    >>> pretrain(["pca:units=16"], "digits").transform("digits").shape
    (1797, 16)
    """
    return _Stacker(layers, data, reading, seed, scaling, checkpoints, depth, reuse).run()


def pretrain_transform(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    scaling: ScalingChoice = "auto",
    checkpoints: PathLike | None = None,
    depth: int | None = None,
    reuse: Reuse = "keep",
    **reading: Any,
) -> tuple[Stack, Any]:
    """`pretrain`, and the codes of the same data, without computing again what training has."""
    stacker = _Stacker(layers, data, reading, seed, scaling, checkpoints, depth, reuse)
    stack = stacker.run()
    known, rows = stacker.highest_whole_codes
    if not known:
        return stack, stack.transform(stacker.dataset)
    for _, span in spans(stack.stages[known:]):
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
        depth: int | None,
        reuse: str,
    ) -> None:
        self.parent, new = split_off_parent(layers, depth, reuse)
        self.layers = as_list(new) if new or not self.parent else []
        self.seed = check_value("seed", seed, Natural)
        self.asked = {"seed": self.seed, "scaling": scaling, "depth": depth, "reuse": reuse}
        if self.parent:
            self.dataset, intake = self.parent.take_in(data, reading, scaling)
        else:
            if is_images(data) and not reading.get("image_size") and cuts_patches(self.layers):
                reading = reading | {"image_size": "auto"}
            self.dataset = read(data, **reading)
            intake = take_in(self.dataset, scaling)
        self.intake = intake
        self.inputs, self.rows = intake.inputs, intake.rows
        self.summary, self.kind = intake.summary, intake.kind
        if sys.stderr.isatty():
            print(intake.describe(brief=True), file=sys.stderr)
        self.folder = None if checkpoints is None else Path(checkpoints)
        self.checkpoints: list[Path] = []
        self.stages: list[Stage] = list(self.parent.kept) if self.parent else []
        self.carried = self.parent.carried if self.parent else []
        self.runs = list(self.parent.stack.provenance.runs) if self.parent and self.carried else []
        self.highest_whole_codes = 0, self.rows
        self._rng = np.random.default_rng(self.seed)

    @guarded()
    def run(self) -> Stack:
        layers = [*(self.parent.layers_to_train() if self.parent else ()), *self.layers]
        levels = plan(layers, self.intake.profile, self.seed, self.stages)
        rows = self.rows.sample(_rows_needed(levels[len(self.stages) :]) or 1, self._rng)
        if hints_of(levels[0].layer).input_profile.filled:
            rows = ragged(rows)
        for _, span in spans(self.stages):
            rows = span.encode(rows, "codes of the trained layers")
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
        old = self.carried[len(self.stages) - 1] if len(self.stages) <= len(self.carried) else None
        if old and not goes_on(old):
            self.stages[-1] = old
            return None
        curves, codes = self._train(Span([*below, stage]), level, rows, old)
        title = f"{level.title}, further" if old else level.title
        self.runs.append(Run(title, round(time.perf_counter() - start, 2), curves))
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
        for old in self.carried[len(self.stages) :][:1]:
            # A layer may hold the rows of whichever of its trainings had fewer.
            seen = dataclasses.replace(
                level.input, rows=min(level.input.rows, old.record.input.rows)
            )
            stage = Stage.around(level.layer, seen, old.width, old.record.scaling)
            stage.scaling.set_weights(old.scaling.get_weights())
            return stage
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

    def _train(
        self, span: Span, level: Level, rows: Rows, old: Stage | None
    ) -> tuple[Any, Rows | None]:
        if self.folder is None:
            return layer_training.train(span, level, rows, None, old)
        self.checkpoints.append(path := self.folder.absolute() / f"{self._job_key(rows)}.npz")
        try:
            return layer_training.train(span, level, rows, Checkpoint(path), old)
        except DivergedError:
            path.unlink(missing_ok=True)
            raise

    def _job_key(self, rows: Rows) -> str:
        """Changes with anything that changes the training of the stages so far."""
        job = [
            (self.summary.fingerprint, len(rows), self.seed, self.kind),
            (keras.backend.backend(), backend.shard_count()),
            [(stage.record, _source_of(stage.encoder)) for stage in self.stages],
            [
                np.asarray(w).sum().item()
                for old in self.carried
                for w in old.named_weights().values()
            ],
            [tuple(v.shape) for stage in self.stages for v in stage.variables],
        ]
        return hashlib.sha256(msgspec.json.encode(job, enc_hook=repr)).hexdigest()[:32]

    def _stack(self) -> Stack:
        records = [stage.record for stage in self.stages]
        data = (self.dataset.name, len(self.rows), self.summary.fingerprint)
        architecture = Architecture(self.inputs, records, self.stages[-1].width)
        parent = parent_of(self.parent.model) if self.parent else None
        provenance = Provenance(*data, self.seed, self.runs, parent, commands=self._commands())
        stack = Stack(architecture, provenance, self.stages)
        stack.learn_usual_rows(self.dataset.rows, self.seed)
        stack.checkpoints.extend(self.checkpoints)
        return stack

    def _commands(self) -> list[list[str]]:
        specs = [spec_of(layer) for layer in self.layers]
        if None in specs or not all(stage.record.package for stage in self.stages):
            return []
        defaults = {"seed": 0, "scaling": "auto", "reuse": "keep"}
        options = {name: value for name, value in self.asked.items() if value != defaults.get(name)}
        if self.dataset.reading.get("label") == LABELS:
            options["label"] = None  # Labels that are no columns make no difference here.
        parent = [self.parent.model] if self.parent else []
        return commands_for("pretrain", [DATA, *parent, *specs], self.dataset.reading, **options)


def _rows_needed(levels: Sequence[Level]) -> int:
    """The examples that these levels learn from. Patches are not counted."""
    whole = (level for level in levels if level.pools or not level.input.positions)
    return max((level.input.rows for level in whole), default=0)


def _source_of(layer: PretrainableLayer) -> str:
    """A run must not go on from a checkpoint once its layer's code has been edited."""
    try:
        return inspect.getsource(sys.modules[type(layer).__module__])
    except OSError, TypeError, KeyError:
        return ""  # A notebook has no source file.
