"""A stack that has been taught a task."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
from keras import ops

from layerzoo.data.untyped import frame_of_cells
from layerzoo.engine.guard import guarded
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor, Variable
from layerzoo.layers.sparse import SparseCodes
from layerzoo.models.model import Model, join
from layerzoo.models.precision import with_origin
from layerzoo.models.span import spans
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.models.tasks import TASKS, Classify, Task
from layerzoo.ops import project
from layerzoo.records import Architecture, Provenance


@keras.saving.register_keras_serializable("layerzoo")
class FineTuned(Model):
    """A classifier, a regressor or a deep autoencoder.

    Attributes:
        body: The fine-tuned stack, which shares this model's weights.
        task: `"classify"`, `"regress"` or `"reconstruct"`. `objective` is the task's object.
        classes: A classifier's labels, in the order of its probabilities.
    """

    body: Stack

    def __init__(
        self, architecture: Architecture, provenance: Provenance, stages: Sequence[Stage]
    ) -> None:
        super().__init__(architecture, provenance, stages)
        assert architecture.head
        self.head, self.task = architecture.head, architecture.head.task
        self.objective: Task = TASKS[self.task](self.head)
        self.classes = self.objective.classes
        body = Stack(msgspec.structs.replace(architecture, head=None), provenance, stages)
        self.__dict__.update(body=body)  # Keras tracks its stages already.
        if not self.objective.decodes:
            shape = (sum(map(body.units, self.head.taps or [len(stages)])), self.head.outputs)
            self.kernel = self.add_weight(shape=shape, initializer="zeros", name="kernel")
            self.bias = self.add_weight(shape=shape[1:], initializer="zeros", name="bias")
        if self.head.shortcut:
            shape = (stages[0].record.input.columns, self.head.outputs)
            self.shortcut = self.add_weight(shape=shape, initializer="zeros", name="shortcut")

    def predict(self, data: Any, **keras_options: Any) -> Any:
        """Probabilities in the order of `classes`, values in the targets' units, or rebuilt rows.

        Their shape is (rows, classes), (rows,) or (rows, targets), and (rows, columns) in turn.
        Rebuilt rows are a DataFrame if they have words or dates.
        Keras's `batch_size` and `verbose` are accepted, and change nothing.
        """
        dataset = self.read(data)
        values = join(self.predict_batches(dataset), len(dataset.rows))
        if self.objective.decodes and self.schema and not self.schema.only_numbers:
            return frame_of_cells(values, self.schema, dataset.index)
        return values[:, 0] if self.head.flat else values

    def predict_batches(self, data: Any) -> Iterator[np.ndarray]:
        """`predict` a batch at a time, always with two dimensions."""
        batches = self._run("predict", self._predictions, self.read(data))
        return (with_origin(batch, self.head.origin) for batch in batches)

    def classify(self, data: Any) -> np.ndarray:
        """The most probable label of each row, of shape (rows,)."""
        if not isinstance(self.objective, Classify):
            raise LayerzooError(
                f"This model was fine-tuned to {self.task}, so it has no classes. Use predict."
            )
        return self.objective.labels_from(self.predict_batches(data))

    def transform(self, data: Any, depth: int | None = None) -> Any:
        """The codes of the fine-tuned body."""
        return self.body.transform(data, depth)

    def inverse_transform(
        self, codes: Any, depth: int | None = None, table: bool | None = None
    ) -> Any:
        return self.body.inverse_transform(codes, depth, table)

    # The forward pass, which can be cut at any depth. Fine-tuning runs the part below the cut once,
    # and trains the part above it. Predicting runs both.

    def below(self, x: Tensor, cut: int) -> Any:
        """The codes after `cut` stages. The head may read several depths, as one sparse row."""
        if cut < len(self.stages) or not self.head.taps:
            return self.body.encode(x, cut)
        indices, values, offset = [], [], 0
        for depth, stage in enumerate(self.stages, 1):
            x = stage.call(x)
            if depth in self.head.taps:
                codes = x if isinstance(x, SparseCodes) else _as_sparse(x)
                indices.append(codes.indices + offset)
                values.append(codes.values)
                offset += stage.width
        return SparseCodes(ops.concatenate(indices, axis=1), ops.concatenate(values, axis=1))

    def prepare(self, codes: Any, cut: int) -> Any:
        """Those codes, scaled for what comes next."""
        return self.stages[cut].prepare(codes) if cut < len(self.stages) else codes

    def above(self, h: Any, cut: int, noise: Callable[[Any], Any] = lambda h: h) -> Any:
        """What the head reads, from the prepared codes. `noise` is applied after each span."""
        ends = [end for end, _ in spans(self.stages)]
        for depth, stage in enumerate(self.stages[cut:], cut + 1):
            h = stage.call(h) if depth > cut + 1 else stage.encoder.call(h)
            h = noise(h) if depth in ends else h
        return h

    def read_out(self, features: Any) -> Tensor:
        """The raw outputs: logits, targets, or the rows rebuilt as the bottom layer gets them."""
        if not self.objective.decodes:
            return project(features, self.kernel) + self.bias
        for stage in reversed(self.stages):
            features = stage.decode(features, scaled=stage is self.stages[0])
        return features

    @guarded()
    def call(self, inputs: Tensor) -> Tensor:
        outputs = self._predictions(self._flat(inputs))
        return outputs + np.array(self.head.origin, "float32") if self.head.origin else outputs

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.head.outputs)

    def serve(self, x: Tensor) -> dict[str, Tensor]:
        return {self.objective.output: self._predictions(x)}

    def working_bytes(self, ragged: bool = False) -> int:
        return max(super().working_bytes(ragged), 8 * self.head.outputs)

    def named_weights(self) -> dict[str, Variable]:
        head = [] if self.objective.decodes else [self.kernel, self.bias]
        head += [self.shortcut] if self.head.shortcut else []
        return super().named_weights() | {f"head.{weight.name}": weight for weight in head}

    def __repr__(self) -> str:
        return f"<FineTuned to {self.task}: {self.body!r} → {self.head.outputs}>"

    __str__ = __repr__

    def _predictions(self, x: Tensor) -> Tensor:
        raw = self.read_out(self.below(x, len(self.stages)))
        if self.head.shortcut:
            raw += project(self.stages[0].prepare(x), self.shortcut)
        outputs = self.objective.present(raw)
        if not self.objective.decodes:
            return outputs
        rows = self.stages[0].scaling.invert(outputs)
        return self.input_encoder.decode(rows, fill=True) if self.input_encoder else rows


def encoder_of(model: Model) -> Stack:
    """A stack, or the body of a fine-tuned model."""
    return model.body if isinstance(model, FineTuned) else model


def _as_sparse(x: Tensor) -> SparseCodes:
    return SparseCodes(ops.zeros_like(x, "int32") + ops.arange(x.shape[1], dtype="int32"), x)
