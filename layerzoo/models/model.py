"""What all models share: running on data, and coming apart into plain records and arrays."""

import itertools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import msgspec
import numpy as np
from keras import ops

from layerzoo import migrations
from layerzoo.data import Dataset, Rows
from layerzoo.data.sources import with_labels
from layerzoo.data.spool import ragged
from layerzoo.display import html_table
from layerzoo.engine.guard import FORKED, guarded, is_forked
from layerzoo.engine.rowwise import Rowwise
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries
from layerzoo.layers.specs import format_spec
from layerzoo.limits import check_memory
from layerzoo.models.input_encoder import InputEncoder
from layerzoo.models.inputs import encoded_rows, finite_check, read_for
from layerzoo.models.stage import LayerClass, Stage
from layerzoo.records import Architecture, Provenance, role_of
from layerzoo.schema import Schema


class Model(keras.Model):
    """A Keras model that takes raw rows, and that the zoo can store.

    Attributes:
        architecture: Its inputs and layers.
        provenance: Its data, seed and training curves.
        origin: The `name@version` that it was loaded from or last published as.
        checkpoints: The files that its training saved. Publishing deletes them.
    """

    def __init__(
        self, architecture: Architecture, provenance: Provenance, stages: Sequence[Stage]
    ) -> None:
        super().__init__(dtype="float32", name=role_of(architecture))
        self.architecture, self.provenance = architecture, provenance
        self.stages: list[Stage] = list(stages)
        for number, stage in enumerate(stages, 1):
            stage.name = f"{number}_{stage.record.layer}"  # For Keras's `summary`.
        self.origin: str | None = None
        self.__dict__.update(_compiled={}, checkpoints=[])  # These are not for Keras to track.
        raw = architecture.inputs
        self.input_encoder = InputEncoder(raw.schema, raw.origin) if raw.schema else None
        self.built = True

    @property
    def schema(self) -> Schema | None:
        """Each column's type and treatment, if the model is of a table. It prints as a table."""
        return self.architecture.inputs.schema

    @property
    def positions(self) -> int:
        """The most patches that an example is cut into, or 1."""
        return max(stage.positions for stage in self.stages)

    @classmethod
    def restore(
        cls,
        stored: migrations.Stored,
        arrays: dict[str, np.ndarray] | None = None,
        classes: Sequence[LayerClass] = (),
    ) -> Self:
        """The model of stored records and arrays, in any released format.

        Args:
            arrays: Without them the weights are fresh.
            classes: The class of each layer. By default they are looked up.
        """
        if is_forked():
            return _Unusable()  # type: ignore[return-value]
        migrations.upgrade(stored, arrays or {})
        architecture = msgspec.convert(stored["architecture"], Architecture)
        parts = itertools.zip_longest(architecture.stages, architecture.widths, classes)
        with guarded():
            stages = [Stage.of(*part) for part in parts]
            model = cls(architecture, msgspec.convert(stored["provenance"], Provenance), stages)
            if arrays is not None:
                model.assign(arrays)
        return model

    assemble = classmethod(migrations.from_first_pickle)

    def records(self) -> migrations.Stored:
        """All but the arrays, as JSON values."""
        parts = {"architecture": self.architecture, "provenance": self.provenance}
        return {"format": migrations.FORMAT, **msgspec.to_builtins(parts)}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.named_weights().items():
            if name not in arrays or arrays[name].shape != tuple(variable.shape):
                raise LayerzooError(
                    f"The stored weight {name} does not fit its layer, which wants the shape "
                    f"{tuple(variable.shape)}. Use the version of the layer that made the model."
                )
            variable.assign(arrays[name])

    def serve(self, x: Tensor) -> dict[str, Tensor]:
        """The outputs of the SavedModel, for rows as `rows_of` gives them."""
        raise NotImplementedError

    def read(
        self, data: Any, label: Any = None, id: str | None = None, y: Any = None, **reading: Any
    ) -> Dataset:
        """Read data with this model's columns, and check that it suits the model.

        Args:
            y: Labels as values, or as one more way to give `label`.
            reading: More options of `lz.read`, such as `encoding`.
        """
        if isinstance(y, str | os.PathLike):
            label, y = y, None
        dataset = read_for(self.architecture.inputs, data, label=label, id=id, **reading)
        return dataset if y is None else with_labels(dataset, y)

    def rows_of(self, dataset: Dataset) -> Rows:
        """The rows of data from `read`, as the bottom stage takes them."""
        cells = dataset.rows.centred(self.architecture.inputs.origin)
        return self.as_taken(encoded_rows(cells, self.input_encoder))

    def as_taken(self, rows: Rows) -> Rows:
        """Encoded rows, in sparse form if the bottom stage takes them so."""
        return ragged(rows) if self.stages[0].takes_ragged_rows else rows

    def cells_of(self, rows: Rows) -> Rows:
        """Rows from `read` as `from_cells` takes them: still sparse, if they can stay so."""
        cells = rows.centred(self.architecture.inputs.origin)
        # In a table of one kind, the input encoder only fills gaps, and a sparse matrix has none.
        is_plain = not self.schema or self.schema.kind
        return self.as_taken(cells) if cells.expands and is_plain else cells

    def from_cells(self, cells: Tensor) -> Tensor:
        """`rows_of` for a tensor of rows less their origin."""
        if self.input_encoder and not isinstance(cells, Entries):
            return self.input_encoder.encode(cells)
        return cells

    def input_names(self) -> list[str]:
        """What to call each column that the bottom stage takes."""
        raw = self.architecture.inputs
        if self.input_encoder:
            return self.input_encoder.names()
        return raw.names or [f"column {at}" for at in range(raw.columns)]

    def named_weights(self) -> dict[str, keras.Variable]:
        return {
            f"{number}.{name}": weight
            for number, stage in enumerate(self.stages, 1)
            for name, weight in stage.named_weights().items()
        }

    @guarded()
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: ops.convert_to_numpy(w) for name, w in self.named_weights().items()}

    def working_bytes(self, ragged: bool = False) -> int:
        return max(stage.working_bytes(ragged) for stage in self.stages)

    def rowwise(self, function: Callable[[Any], Any], ragged: bool = False) -> Rowwise:
        """A function that takes as much memory as the model, and reads its variables."""
        return Rowwise(function, self.variables, self.working_bytes(ragged), self.positions)

    def get_config(self) -> dict[str, Any]:
        return {"records": json.dumps(self.records())}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls.restore(migrations.from_keras_config(config))

    def __reduce__(self) -> tuple[Any, ...]:
        classes = [type(stage.encoder) for stage in self.stages]
        return self.restore, (self.records(), self.arrays(), classes)

    def _repr_html_(self) -> str:
        lines: list[Any] = [("layer", "columns in", "columns out", "weights", "options")]
        for number, stage in enumerate(self.stages, 1):
            record, weights = stage.record, stage.named_weights().values()
            sizes = (record.input.columns, stage.width, sum(math.prod(w.shape) for w in weights))
            options = format_spec("", record.config).lstrip(":").replace(",", ", ")
            lines.append((f"{number}. {record.layer}", *(f"{n:,}" for n in sizes), options))
        if head := self.architecture.head:
            lines.append((f"head to {head.task}", "", f"{head.outputs:,}", "", ""))
        data = f"{self.provenance.rows:,} rows of {self.provenance.data}"
        return html_table(lines, f"{self.origin or self.name.capitalize()}, trained on {data}")

    def _flat(self, inputs: Tensor) -> Tensor:
        """`rows_of` for a tensor that Keras passes."""
        raw = self.architecture.inputs
        rows = ops.reshape(ops.cast(inputs, "float32"), (-1, raw.columns))
        return self.from_cells(rows - np.array(raw.origin, "float32") if raw.origin else rows)

    def _run(self, key: str, function: Callable[[Any], Any], dataset: Dataset) -> Iterator[Any]:
        """Batches of `function` of the model's input."""
        cells = self.cells_of(dataset.rows)
        is_ragged = bool(cells.filled)
        compiled = self._rowwise(
            f"{key} {is_ragged}", lambda x: function(self.from_cells(x)), is_ragged
        )
        check = finite_check(dataset, self.architecture.inputs.kind == "counts")
        return compiled.batches(cells, "encoding", check)

    def _rowwise(self, key: str, function: Callable[[Any], Any], ragged: bool = False) -> Rowwise:
        """`function`, compiled once for each key."""
        if key not in self._compiled:
            self._compiled[key] = self.rowwise(function, ragged)
        return self._compiled[key]


class _Unusable:
    """A model that was unpickled in a forked worker. An error while unpickling would kill the
    worker and leave its pool waiting, so the error comes when the model is used."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def refuse(*arguments: Any, **options: Any) -> None:
            raise LayerzooError(FORKED)

        return refuse


def join(batches: Iterator[np.ndarray], rows: int) -> np.ndarray:
    """`np.concatenate`, without holding all the batches beside the result."""
    first = next(batches)
    repair = "Take them a batch at a time, with transform_batches or predict_batches."
    if rows > len(first):
        check_memory(rows * first[0].nbytes, "Holding all the results", repair)
    joined = np.empty((rows, *first.shape[1:]), first.dtype)
    joined[: len(first)], filled = first, len(first)
    for batch in batches:
        joined[filled : filled + len(batch)] = batch
        filled += len(batch)
    return joined
