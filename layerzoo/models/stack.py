"""The encoder that pretraining gives."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import scipy.sparse
from msgspec.structs import replace

from layerzoo.data import Dataset, Rows, read
from layerzoo.data.holes import with_holes_filled
from layerzoo.data.untyped import frame_of_cells
from layerzoo.engine.guard import guarded, one_blas_thread
from layerzoo.errors import LayerzooError, abridge
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import Entries, SparseCodes, to_csr
from layerzoo.layers.sparse_batch import SparseBatch
from layerzoo.models.filler import Filler, can_learn_to_fill
from layerzoo.models.inputs import finite_check, read_for
from layerzoo.models.lineage import commands_for, parent_of
from layerzoo.models.model import Model, join
from layerzoo.models.oddness import Oddness, scoring_stages
from layerzoo.models.precision import with_origin
from layerzoo.models.span import spans
from layerzoo.models.stage import Stage
from layerzoo.ops import densify
from layerzoo.records import DATA, Architecture, Inputs, Provenance

# More rounds than these drift, as a denoising layer strengthens its own guesses.
_FILLING_ROUNDS = 2


@keras.saving.register_keras_serializable("layerzoo")
class Stack(Model):
    """Trained layers with their scaling. `stack[0]` is the bottom layer.

    Called as a Keras model, it gives dense codes.

    Attributes:
        learnt: What pretraining learnt of the rows beside the layers: the arrays of the `"oddness"`
            and of the `"filler"`, if it has them.
    """

    def __init__(
        self, architecture: Architecture, provenance: Provenance, stages: Sequence[Stage]
    ) -> None:
        super().__init__(architecture, provenance, stages)
        self.__dict__.update(learnt={"oddness": {}, "filler": {}})  # Keras is not to track it.

    def __getitem__(self, position: int) -> Any:
        return self.stages[position].encoder

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self.stages)

    def units(self, depth: int | None = None) -> int:
        """The width of the codes after `depth` layers."""
        return self.stages[self._checked(depth) - 1].width

    def transform(self, data: Any, depth: int | None = None) -> Any:
        """The codes of `data`, of shape (rows, units): an array, or a CSR matrix if sparse.

        Args:
            depth: How many layers to pass through. By default all.
        """
        dataset = self.read(data)
        return join_codes(self.transform_batches(dataset, depth), len(dataset.rows))

    def transform_batches(self, data: Any, depth: int | None = None) -> Iterator[Any]:
        """`transform` a batch at a time, for codes that do not fit in memory."""
        depth = self._checked(depth)
        batches = self._run(f"encode {depth}", lambda x: self.encode(x, depth), self.read(data))
        return _as_matrices(batches, self.units(depth))

    def inverse_transform(
        self, codes: Any, depth: int | None = None, table: bool | None = None
    ) -> Any:
        """Rows, in the input's own units, from the codes after `depth` layers.

        Args:
            table: Whether to give a DataFrame, and not a flat array. By default a model of a table
                does so if it has words or dates, or if the codes are a frame, whose index it keeps.
        """
        index = codes.index if hasattr(codes, "iloc") else None
        if table and not self.schema:
            raise LayerzooError("This model was not trained on a table. Leave table= out.")
        cells = self.cells_from(codes.to_numpy() if hasattr(codes, "to_numpy") else codes, depth)
        if self.schema and table is None:
            table = index is not None or not self.schema.only_numbers
        return frame_of_cells(cells, self.schema, index) if self.schema and table else cells

    def anomaly(self, data: Any, details: bool = False) -> Any:
        """A score for each row; higher is odder.

        Args:
            details: Give a DataFrame of the `score`, its `rarity`, which is the share of training
                rows that scored as high, and for a table the `columns` that made the row odd. A
                stack that has not kept its training scores gives no rarity.
        """
        oddness, raw = self.oddness(), self.architecture.inputs
        # A row that is far off the training data's scale is just what is sought here.
        dataset = read_for(replace(raw, levels=None), data)
        cells, outputs = self.cells_of(dataset.rows), functools.partial(oddness.outputs, details)
        compiled = self._rowwise(f"anomaly {details} {bool(cells.filled)}", outputs)
        batches = compiled.batches(cells, "scoring", finite_check(dataset, raw.kind == "counts"))
        if details:
            return oddness.frame(batches, dataset.index)
        return np.concatenate([batch["score"] for batch in batches])

    def oddness(self) -> Oddness:
        """`anomaly` on tensors."""
        return Oddness(self, self.learnt["oddness"])

    def impute(self, table: Any) -> Any:
        """A copy of a table, with the empty cells of its features filled, and no other changed.

        A number gets its expected value, and a category its likeliest level. An array comes back as
        an array, and any other table as a DataFrame.
        """
        raw = self.architecture.inputs
        if not raw.schema:
            raise LayerzooError(
                "This model has no schema, so it knows no empty cells. Pretrain a stack on a "
                "table, such as a DataFrame or a .csv file."
            )
        for number, stage in enumerate(self.stages, 1):
            if not stage.decodes:
                raise LayerzooError(
                    f"Layer {number} ({stage.record.layer}) cannot decode, so this stack cannot "
                    "fill cells. Use one whose layers all can, such as the default, auto."
                )
        dataset = self.read(table)
        dataset.check_finite()
        cells = dataset.rows.centred(raw.origin)
        if self.learnt["filler"]:
            filled = Filler(raw.schema, raw.origin, self.learnt["filler"]).fill(cells)
        else:
            filled = join(self._rowwise("fill", self._fill).batches(cells, "filling"), len(cells))
        return with_holes_filled(table, dataset, raw, filled)

    def cut(self, depth: int | None) -> Stack:
        """A copy of the lowest `depth` layers."""
        depth = self._checked(depth)
        stages, dropped = self.stages[:depth], range(depth + 1, self.depth + 1)
        titles = tuple(f"layer {number} " for number in dropped)
        provenance = replace(
            self.provenance,
            runs=[run for run in self.provenance.runs if not run.title.startswith(titles)],
            parent=parent_of(self),
            metrics={},
            commands=commands_for("pretrain", [DATA, self], {}, depth=depth),
        )
        architecture = Architecture(
            self.architecture.inputs, [stage.record for stage in stages], stages[-1].width
        )
        with guarded():
            lower = Stack(architecture, provenance, [stage.copy() for stage in stages])
        lower.learnt["filler"] = self.learnt["filler"]
        if scoring_stages(stages) == scoring_stages(self.stages):
            lower.learnt["oddness"] = self.learnt["oddness"]
        return lower

    @one_blas_thread
    def learn_usual_rows(self, rows: Rows, seed: int) -> None:
        """Learn from the training rows what `anomaly` and `impute` need beside the layers."""
        raw = self.architecture.inputs
        if scoring_stages(self.stages):
            self.learnt["oddness"] = Oddness(self, {}).fit(rows, seed)
        decodes = all(stage.decodes for stage in self.stages)
        if raw.schema and decodes and can_learn_to_fill(raw.schema, len(rows)):
            cells = rows.centred(raw.origin)
            self.learnt["filler"] = Filler(raw.schema, raw.origin, {}).fit(cells, seed)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | self._learnt_arrays()

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().assign(arrays)
        self.load_own_variables(arrays)

    def save_own_variables(self, store: Any) -> None:
        """Keras calls this, and the next, for a `.keras` file."""
        for name, array in self._learnt_arrays().items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        self._compiled.clear()
        for part in self.learnt:
            names = [name for name in store.keys() if name.startswith(f"{part}.")]  # noqa: SIM118
            self.learnt[part] = {name.partition(".")[2]: np.array(store[name]) for name in names}

    def cells_from(self, codes: Any, depth: int | None = None, fill: bool = False) -> np.ndarray:
        """Flat rows from codes, as `lz.read` holds them.

        Args:
            fill: Give every cell of a table its likeliest value, and leave none missing.
        """
        depth, encoder = self._checked(depth), self.input_encoder
        self.check_decodes(depth)
        dataset = read(codes, like=Inputs(width := self.units(depth), (width,), 0, 1))
        if dataset.rows.columns != self.units(depth):
            raise LayerzooError(
                f"The codes of layer {depth} have {self.units(depth):,} columns, and these have "
                f"{dataset.rows.columns:,}. Pass what transform gave, with the same depth."
            )

        def to_cells(h: Tensor) -> Tensor:
            rows = self.decode(h, depth)
            return encoder.decode(rows, fill) if encoder else rows

        decode = self._rowwise(f"decode {depth} {fill}", to_cells)
        batches = decode.batches(dataset.rows, "decoding", finite_check(dataset))
        return with_origin(join(batches, len(dataset.rows)), self.architecture.inputs.origin)

    def codes_by_depth(self, dataset: Dataset) -> Iterator[tuple[int, Any]]:
        """Each depth that has codes, and those. Each is computed from the one before."""
        dataset.check_finite()
        rows = self.rows_of(dataset)
        for depth, span in spans(self.stages):
            rows = span.encode(rows, "encoding")
            yield depth, rows.block(slice(None))

    def input_of(self, position: int, data: Any) -> Any:
        """`data` as `stack[position]` receives it: encoded by the layers below, and scaled."""
        position = range(self.depth)[position]
        self._checked(position or None)
        dataset, prepared = self.read(data), functools.partial(self._prepared, position)
        batches = self._run(f"input {position}", prepared, dataset)
        columns = self.stages[position].record.input.columns
        return join_codes(_as_matrices(batches, columns), len(dataset.rows))

    def scaled(self, rows: Rows) -> Any:
        """Encoded rows as the bottom layer receives them."""
        scale = self._rowwise("scaled", functools.partial(self._prepared, 0), ragged=True)
        batches = scale.batches(self.as_taken(rows), "scaling")
        return join_codes(_as_matrices(batches, rows.columns), len(rows))

    def encode(self, x: Tensor, depth: int | None = None) -> Any:
        """`transform` on tensors."""
        for stage in self.stages[:depth]:
            x = stage.call(x)
        return x

    def decode(self, h: Tensor, depth: int | None = None) -> Tensor:
        """`inverse_transform` on tensors."""
        for stage in reversed(self.stages[:depth]):
            h = stage.decode(h)
        return h

    def check_decodes(self, depth: int | None = None) -> None:
        for number, stage in enumerate(self.stages[:depth], 1):
            stage.check_decodes(number)

    @guarded()
    def call(self, inputs: Tensor) -> Tensor:
        return densify(self.encode(self._flat(inputs)), self.units())

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.units())

    def serve(self, x: Tensor) -> dict[str, Tensor]:
        codes = self.encode(x)
        return codes._asdict() if isinstance(codes, SparseCodes) else {"features": codes}

    def __repr__(self) -> str:
        layers = (f"{stage.record.layer}({stage.width})" for stage in self.stages)
        return f"<Stack {' → '.join([str(self.architecture.inputs.columns), *layers])}>"

    __str__ = __repr__

    def _learnt_arrays(self) -> dict[str, np.ndarray]:
        parts = self.learnt.items()
        return {f"{part}.{name}": array for part, arrays in parts for name, array in arrays.items()}

    def _fill(self, cells: Tensor) -> Tensor:
        """Rebuild the rows a few times, each time with the last guesses in their empty cells."""
        assert self.input_encoder
        filled = cells
        for _ in range(_FILLING_ROUNDS):
            h = densify(self.encode(self.from_cells(filled)), self.units())
            guesses = self.input_encoder.decode(self.decode(h), fill=True)
            filled = keras.ops.where(keras.ops.isnan(cells), guesses, cells)
        return filled

    def _prepared(self, position: int, x: Any) -> Any:
        x = self.stages[position].prepare(self.encode(x, position))
        return x.entries if isinstance(x, SparseBatch) else x

    def _checked(self, depth: int | None) -> int:
        if depth is None:
            return self.depth
        if not isinstance(depth, int | np.integer) or not 1 <= depth <= self.depth:
            raise LayerzooError(
                f"The depth cannot be {depth!r}. Choose one from 1 to {self.depth}."
            )
        if depth not in (ends := [end for end, _ in spans(self.stages)]):
            raise LayerzooError(
                f"Layer {depth} ({self.stages[depth - 1].record.layer}) gives a code for each "
                f"patch, and none for the image. Choose the depth {abridge(ends)}."
            )
        return int(depth)


def _as_matrices(batches: Iterator[Any], columns: int) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, Entries):
            yield SparseBatch(batch, columns).to_csr()
        else:
            yield to_csr(batch, columns) if isinstance(batch, SparseCodes) else batch


def join_codes(batches: Iterator[Any], rows: int) -> Any:
    first = next(batches)
    if scipy.sparse.issparse(first):
        return scipy.sparse.vstack([first, *batches], format="csr")
    return join(itertools.chain([first], batches), rows)
