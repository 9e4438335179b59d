"""What all models share: running on data, and coming apart into plain records and arrays."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import msgspec
import numpy as np
from keras import ops

from layerzoo.data import Dataset
from layerzoo.data.sources import with_labels
from layerzoo.engine.rowwise import Rowwise
from layerzoo.errors import LayerzooError
from layerzoo.layers.protocol import Tensor
from layerzoo.models.inputs import finite_check, read_for
from layerzoo.models.stage import Stage
from layerzoo.records import Architecture, Provenance


class Model(keras.Model):
    """A Keras model that takes raw rows, and that the zoo can store.

    Attributes:
        architecture: Its inputs and layers.
        provenance: Its data, seed and training curves.
        origin: The `name@version` that it was loaded from or last published as.
    """

    def __init__(
        self, architecture: Architecture, provenance: Provenance, stages: Sequence[Stage]
    ) -> None:
        super().__init__()
        self.architecture, self.provenance = architecture, provenance
        self.stages = list(stages)
        self.origin: str | None = None
        object.__setattr__(self, "_compiled", {})  # Not for Keras to track.
        self.built = True

    @classmethod
    def assemble(
        cls,
        architecture: Architecture,
        provenance: Provenance,
        weights: Mapping[str, np.ndarray] | None = None,
        classes: Sequence[type] = (),
    ) -> Self:
        """The model that the records describe. Layers are looked up unless `classes` gives them."""
        stages = [Stage(*pair) for pair in itertools.zip_longest(architecture.stages, classes)]
        model = cls(architecture, provenance, stages)
        if weights is None:
            return model
        for name, variable in model.named_weights().items():
            value = weights.get(name)
            if value is None or value.shape != tuple(variable.shape):
                raise LayerzooError(
                    f"The stored weight {name} does not fit its layer, which wants the shape "
                    f"{tuple(variable.shape)}. Use the version of the layer that made the model."
                )
            variable.assign(value)
        return model

    def serve(self, x: Tensor) -> dict[str, Tensor]:
        """The outputs of the SavedModel, for flat rows."""
        raise NotImplementedError

    def read(self, data: Any, label: Any = None, id: str | None = None, y: Any = None) -> Dataset:
        """Read data with this model's columns, and check that it suits the model.

        Args:
            y: Labels as values, or as one more way to give `label`.
        """
        if isinstance(y, str | os.PathLike):
            label, y = y, None
        dataset = read_for(self.architecture.inputs, data, label, id)
        return dataset if y is None else with_labels(dataset, y)

    def named_weights(self) -> dict[str, keras.Variable]:
        return {
            f"{number}.{name}": weight
            for number, stage in enumerate(self.stages, 1)
            for name, weight in stage.named_weights().items()
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: ops.convert_to_numpy(w) for name, w in self.named_weights().items()}

    def working_bytes(self) -> int:
        return max(stage.working_bytes() for stage in self.stages)

    def get_config(self) -> dict[str, Any]:
        return {"records": msgspec.json.encode([self.architecture, self.provenance]).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls.assemble(
            *msgspec.json.decode(config["records"], type=tuple[Architecture, Provenance])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        classes = [type(stage.encoder) for stage in self.stages]
        return self.assemble, (self.architecture, self.provenance, self.arrays(), classes)

    def _flat(self, inputs: Tensor) -> Tensor:
        return ops.reshape(ops.cast(inputs, "float32"), (-1, self.architecture.inputs.columns))

    def _run(self, key: str, function: Callable[[Any], Any], dataset: Dataset) -> Iterator[Any]:
        """Batches of `function` of the rows. It is compiled once for each key."""
        if key not in self._compiled:
            self._compiled[key] = Rowwise(function, self.variables, self.working_bytes())
        return self._compiled[key].batches(dataset.rows, "encoding", finite_check(dataset))


def join(batches: Iterator[np.ndarray], rows: int) -> np.ndarray:
    """`np.concatenate`, without holding all the batches beside the result."""
    first = next(batches)
    joined = np.empty((rows, *first.shape[1:]), first.dtype)
    joined[: len(first)], filled = first, len(first)
    for batch in batches:
        joined[filled : filled + len(batch)] = batch
        filled += len(batch)
    return joined
