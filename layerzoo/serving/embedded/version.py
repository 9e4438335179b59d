"""A SavedModel in memory, run as TF Serving runs it: by its signatures, in a session."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from layerzoo.errors import LayerzooError
from layerzoo.serving.embedded.limits import MOST_ANSWER_VALUES
from layerzoo.serving.embedded.refusal import Refusal, refuse_unknown
from layerzoo.serving.signatures import specs
from layerzoo.zoo.names import DEFAULT, RECORDS, Ref
from layerzoo.zoo.store import Store

type Tensors = dict[str, np.ndarray]

# More rows than this run in turns, which bounds the memory of the hidden layers.
MOST_ROWS_AT_ONCE = 1024


class Signature:
    """One function of a model, from named inputs to named outputs, with a row for each row."""

    def __init__(self, name: str, definition: Any, session: Any, takes_nan: bool) -> None:
        self.name, self._takes_nan = name, takes_nan
        self.inputs, self.outputs = specs(definition.inputs), specs(definition.outputs)
        row_values = sum(abs(math.prod(spec.shape)) for spec in self.outputs.values())
        self._most_rows = MOST_ANSWER_VALUES // row_values
        # `session.run` does the same, but looks up each input again on every call.
        self._call = session._make_callable_from_options(
            CallableOptions(
                feed=[definition.inputs[name].name for name in self.inputs],
                fetch=[definition.outputs[name].name for name in self.outputs],
            )
        )

    def check(self, inputs: Tensors) -> None:
        """Refuse what an export with no checks of its own would answer wrongly."""
        for name, spec in self.inputs.items():
            tensor = inputs[name]
            if tensor.ndim != len(spec.shape) or any(
                size not in (-1, found)
                for size, found in zip(spec.shape, tensor.shape, strict=True)
            ):
                needed = str(spec.shape).replace("-1", "rows", 1)
                raise Refusal(f"Input {name!r} has the shape {tensor.shape}, and needs {needed}.")
            if tensor.dtype.kind == "f" and not np.isfinite(tensor).all():
                if np.isinf(tensor).any():
                    raise Refusal(
                        f"Input {name!r} has infinity. Send numbers that fit {spec.dtype}."
                    )
                if not self._takes_nan:
                    raise Refusal(f"Input {name!r} has NaN. This model takes no missing values.")
        if len(counts := {len(tensor) for tensor in inputs.values()}) > 1:
            raise Refusal(f"The inputs have from {min(counts)} to {max(counts)} rows. Even them.")
        if count_rows(inputs) > self._most_rows:
            raise Refusal(
                f"The answer would be too large. Send at most {self._most_rows:,} rows at a time.",
                StatusCode.RESOURCE_EXHAUSTED,
            )

    def run(self, inputs: Tensors) -> Tensors:
        starts = range(0, count_rows(inputs) or 1, MOST_ROWS_AT_ONCE)
        try:
            turns = [
                self._call(*(inputs[name][i : i + MOST_ROWS_AT_ONCE] for name in self.inputs))
                for i in starts
            ]
        except tf.errors.OpError as error:
            code = next(code for code in StatusCode if code.value[0] == error.error_code)
            # What follows the first line is a trace of the graph's nodes.
            raise Refusal(error.message.partition("\n")[0], code) from None
        return dict(zip(self.outputs, map(np.concatenate, zip(*turns, strict=True)), strict=True))


class Version:
    """One version, checked, loaded and warm."""

    def __init__(self, store: Store, ref: Ref) -> None:
        self.ref = ref
        store.check(ref)
        try:
            self._load(str(store.folder(ref)))
        except Exception as error:  # A graph can fail to load in many ways.
            raise LayerzooError(
                f"{ref} does not run ({error!s:.200}). Publish the model again."
            ) from None

    def signature(self, name: str) -> Signature:
        if signature := self._signatures.get(name or DEFAULT):
            return signature
        raise refuse_unknown("signature", name, self._signatures, StatusCode.FAILED_PRECONDITION)

    def _load(self, folder: str) -> None:
        on_cpu = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        session = tf.compat.v1.Session(graph=tf.Graph(), config=on_cpu)
        self.definitions = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        # In a table, NaN is a missing cell.
        takes_nan = RECORDS in self.definitions
        self._signatures = {
            name: Signature(name, definition, session, takes_nan)
            for name, definition in self.definitions.items()
            if definition.inputs
        }
        for signature in self._signatures.values():
            signature.run({name: spec.blank_row() for name, spec in signature.inputs.items()})


def count_rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))
