"""A stack that has been taught a task."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
from keras import ops

from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor
from layerzoo.layers.sparse import SparseCodes
from layerzoo.models.model import Model, join
from layerzoo.models.stack import Stack
from layerzoo.models.stage import Stage
from layerzoo.ops import project
from layerzoo.records import Architecture, Provenance


@keras.saving.register_keras_serializable("layerzoo")
class FineTuned(Model):
    """A classifier, a regressor or a deep autoencoder.

    Attributes:
        body: The fine-tuned stack, which shares this model's weights.
        task: `"classify"`, `"regress"` or `"reconstruct"`.
        classes: A classifier's labels, in the order of its probabilities.
    """

    def __init__(
        self, architecture: Architecture, provenance: Provenance, stages: Sequence[Stage]
    ) -> None:
        super().__init__(architecture, provenance, stages)
        assert architecture.head
        self.head, self.task = architecture.head, architecture.head.task
        self.classes = None if self.head.classes is None else np.array(self.head.classes)
        # Its stages are tracked already.
        body = Stack(msgspec.structs.replace(architecture, head=None), provenance, stages)
        object.__setattr__(self, "body", body)
        if self.task != "reconstruct":
            shape = (sum(map(self.body.units, self.head.taps or [len(stages)])), self.head.outputs)
            self.kernel = self.add_weight(shape=shape, initializer="zeros", name="kernel")
            self.bias = self.add_weight(shape=shape[1:], initializer="zeros", name="bias")

    def predict(self, data: Any, **keras_options: Any) -> np.ndarray:
        """Probabilities in the order of `classes`, values in the targets' units, or rebuilt rows.

        Keras's `batch_size` and `verbose` are accepted, and change nothing.
        """
        dataset = self.read(data)
        values = join(self.predict_batches(dataset), len(dataset.rows))
        return values[:, 0] if self.head.flat else values

    def predict_batches(self, data: Any) -> Iterator[np.ndarray]:
        """`predict` a batch at a time, always with two dimensions."""
        return self._run("predict", self.call, self.read(data))

    def classify(self, data: Any) -> np.ndarray:
        """The most probable label of each row."""
        if self.classes is None:
            raise LayerzooError(
                f"This model was fine-tuned to {self.task}, so it has no classes. Use predict."
            )
        return self.classes[self.predict(data).argmax(axis=1)]

    def transform(self, data: Any, depth: int | None = None) -> Any:
        """The codes of the fine-tuned body."""
        return self.body.transform(data, depth)

    def inverse_transform(self, codes: Any, depth: int | None = None) -> np.ndarray:
        return self.body.inverse_transform(codes, depth)

    def call(self, inputs: Tensor) -> Tensor:
        features = self.features(self._flat(inputs))
        if self.task == "reconstruct":
            return self.body.decode(features)
        outputs = project(features, self.kernel) + self.bias
        return ops.softmax(outputs) if self.task == "classify" else outputs

    def features(self, x: Tensor) -> Any:
        """What the head reads: the top codes, or those of several depths as one sparse row."""
        if not self.head.taps:
            return self.body.encode(x)
        indices, values, offset = [], [], 0
        for depth, stage in enumerate(self.stages, 1):
            x = stage.call(x)
            if depth in self.head.taps:
                sparse = isinstance(x, SparseCodes)
                own = (
                    x.indices
                    if sparse
                    else ops.zeros_like(x, "int32") + ops.arange(x.shape[1], dtype="int32")
                )
                indices.append(own + offset)
                values.append(x.values if sparse else x)
                offset += self.body.units(depth)
        return SparseCodes(ops.concatenate(indices, axis=1), ops.concatenate(values, axis=1))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], self.head.outputs)

    def serve(self, x: Tensor) -> dict[str, Tensor]:
        return {"probabilities" if self.task == "classify" else "predictions": self.call(x)}

    def named_weights(self) -> dict[str, keras.Variable]:
        head = (
            {}
            if self.task == "reconstruct"
            else {"head.kernel": self.kernel, "head.bias": self.bias}
        )
        return super().named_weights() | head

    def __repr__(self) -> str:
        return f"<FineTuned to {self.task}: {self.body!r} → {self.head.outputs}>"

    __str__ = __repr__


def encoder_of(model: Model) -> Stack:
    """A stack, or the body of a fine-tuned model."""
    return model.body if isinstance(model, FineTuned) else model
