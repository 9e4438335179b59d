"""Greedy layer-wise pretraining."""

import dataclasses
import hashlib
import inspect
import sys
import time
from pathlib import Path
from typing import Any, Literal

import keras
import msgspec
import numpy as np

from layerzoo.data import Dataset, Rows, read
from layerzoo.data.summary import Summary, summarise
from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint
from layerzoo.errors import LayerzooError
from layerzoo.files import PathLike
from layerzoo.layers import registry
from layerzoo.layers.sparse import SparseCodes, to_csr
from layerzoo.models.inputs import describe_inputs
from layerzoo.models.scaling import Kind, fit_scaling, in_unit_range, kind_of, method_of
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.options import Natural, check_value
from layerzoo.profile import Profile
from layerzoo.records import Architecture, Provenance, Run, StageRecord
from layerzoo.training import layer_training, planning

ScalingChoice = Literal["auto", "intensities", "counts", "measurements", "none"]


def pretrain(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    label: Any = None,
    id: str | None = None,
    scaling: ScalingChoice = "auto",
    checkpoints: PathLike | None = None,
) -> Stack:
    """Train layers one at a time, each on the frozen codes of the one below.

    Args:
        layers: A spec, a layer or a recipe, or a list of them. Layer objects are left unchanged.
        data: An array, sparse matrix, DataFrame, `tf.data.Dataset`, path or `tfds:NAME[:SPLIT]`.
        seed: The same seed gives the same stack on the same machine and backend.
        label: The column of a table that holds labels. It is left out of the features.
        id: The column of a table that names the rows. It is left out too.
        scaling: What kind of data this is, if it should not be detected. With `"none"`, rows are
            scaled only where a layer cannot work on them as they are.
        checkpoints: A folder to save progress in. An interrupted call goes on when it is repeated.

    >>> pretrain(["pca:units=16"], "digits").transform("digits").shape
    (1797, 16)
    """
    layers = planning.as_list(layers)
    return _Stacker(read(data, label=label, id=id), seed, scaling, checkpoints).run(layers)


def pretrain_transform(
    layers: Any,
    data: Any,
    *,
    seed: int = 0,
    label: Any = None,
    id: str | None = None,
    scaling: ScalingChoice = "auto",
) -> tuple[Stack, Any]:
    """`pretrain`, and the codes of the same data, without computing again what training has."""
    layers, dataset = planning.as_list(layers), read(data, label=label, id=id)
    stacker = _Stacker(dataset, seed, scaling, None)
    stack = stacker.run(layers)
    depth, rows = stacker.whole
    if not depth:
        return stack, stack.transform(dataset)
    for stage in stack.stages[depth:]:
        rows = layer_training.encode(stage, rows, "encoding")
    codes = rows.read(slice(None))
    return stack, to_csr(codes, stack.units()) if isinstance(codes, SparseCodes) else codes


class _Stacker:
    def __init__(
        self, dataset: Dataset, seed: int, scaling: str, checkpoints: PathLike | None
    ) -> None:
        self.dataset = dataset
        self.seed = check_value("seed", seed, Natural)
        scaling = check_value("scaling", scaling, ScalingChoice)
        self.summary = summarise(dataset.rows, dataset.name, dataset.names)
        if scaling == "auto":
            scaling = kind_of(self.summary)
        self.kind: Kind | None = None if scaling == "none" else scaling  # type: ignore[assignment]
        self.folder = None if checkpoints is None else Path(checkpoints)
        self.rng = np.random.default_rng(self.seed)
        self.saved: list[Path] = []
        self.stages: list[Stage] = []
        self.runs: list[Run] = []
        # The highest depth whose codes are known for every row, and those codes.
        self.whole = 0, dataset.rows

    def run(self, layers: list[Any]) -> Stack:
        levels = planning.plan(layers, self._profile_of_data(self.dataset.rows), self.seed)
        try:
            top_input = self._train_all(levels)
        except LayerzooError:
            self._forget_checkpoints()
            raise
        self._forget_checkpoints()
        architecture = Architecture(
            describe_inputs(self.dataset, self.summary, self.kind == "intensities"),
            [stage.record for stage in self.stages],
            layer_training.width_of(self.stages[-1], top_input),
        )
        provenance = Provenance(
            self.dataset.name,
            len(self.dataset.rows),
            self.summary.fingerprint,
            self.seed,
            self.runs,
        )
        return Stack(architecture, provenance, self.stages)

    def _train_all(self, levels: list[planning.Level]) -> Rows:
        """Returns the rows that the top layer saw."""
        rows = self._enough_for(levels, self.dataset.rows)
        for number, (layer, _) in enumerate(levels, 1):
            start, title = time.perf_counter(), planning.title_of(number, layer)
            self.stages.append(stage := self._stage(layer, rows, title))
            curves, codes = layer_training.train(stage, rows, title, self._checkpoint())
            if above := levels[number:]:
                codes = codes or layer_training.encode(
                    stage, self._enough_for(above, rows), f"codes of {title}"
                )
                rows = self._enough_for(above, codes)
            if codes and len(codes) == len(self.dataset.rows):
                self.whole = number, codes
            self.runs.append(Run(title, round(time.perf_counter() - start, 2), curves))
        return rows

    def _enough_for(self, levels: list[planning.Level], rows: Rows) -> Rows:
        needed = max(level.rows_needed for level in levels)
        if needed >= len(rows):
            return rows
        return rows.subset(np.sort(self.rng.choice(len(rows), needed, replace=False)))

    def _stage(self, template: Any, rows: Rows, title: str) -> Stage:
        """The next stage, with its defaults and its scaling chosen for `rows`."""
        summary: Summary | None
        if self.stages:
            stays_sparse = rows.entries and template.accepts_sparse
            summary = None if stays_sparse else summarise(rows, f"The input of {title}")
            profile, kind = self._profile_of_codes(rows, summary), None
        else:
            summary, profile, kind = self.summary, self._profile_of_data(rows), self.kind
        layer = planning.settled(template, profile)
        coefficients = fit_scaling(summary, layer.input_range, kind) if summary else None
        entry = registry.entry_of(type(layer))
        record = StageRecord(
            entry.name, entry.package, layer.get_config(), profile, method_of(coefficients)
        )
        stage = Stage(record, type(layer))
        stage.scaling.set(coefficients)
        return stage

    def _profile_of_data(self, rows: Rows) -> Profile:
        bounded = self.kind != "measurements" if self.kind else in_unit_range(self.summary)
        return Profile(len(rows), rows.columns, bounded=bounded)

    def _profile_of_codes(self, rows: Rows, summary: Summary | None) -> Profile:
        below = self.stages[-1].encoder
        return dataclasses.replace(
            below.output_profile(below.input_profile),
            rows=len(rows),
            columns=rows.columns,
            bounded=summary is not None and in_unit_range(summary),
        )

    def _checkpoint(self) -> Checkpoint | None:
        if self.folder is None:
            return None
        job = [
            self.summary.fingerprint,
            self.seed,
            self.kind,
            [_source_of(stage.encoder) for stage in self.stages],
            keras.backend.backend(),
            backend.shard_count(),
            [(stage.record, [tuple(v.shape) for v in stage.variables]) for stage in self.stages],
        ]
        self.folder.mkdir(parents=True, exist_ok=True)
        key = hashlib.sha256(msgspec.json.encode(job, enc_hook=repr)).hexdigest()[:32]
        self.saved.append(self.folder / f"{key}.npz")
        return Checkpoint(self.saved[-1])

    def _forget_checkpoints(self) -> None:
        for path in self.saved:
            path.unlink(missing_ok=True)


def _source_of(layer: Any) -> str:
    """A run must not go on from a checkpoint once its layer's code has been edited."""
    try:
        return inspect.getsource(sys.modules[type(layer).__module__])
    except (OSError, TypeError, KeyError):
        return ""  # A notebook has no source file.
