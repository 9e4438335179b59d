"""What a SavedModel takes, and a request to try it with."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from layerzoo.zoo.names import DEFAULT, RECORDS

# A row of more zeros than this would not fit on a line.
_MOST_ZEROS_SPELT_OUT = 32


class Spec(NamedTuple):
    """An input or output. Text has the type `object`, and a size of -1 is free."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def blank_row(self) -> np.ndarray:
        shape = [abs(size) for size in self.shape]
        return np.full(shape, "" if self.dtype == object else 0, self.dtype)


def specs(tensors: Mapping[str, Any]) -> dict[str, Spec]:
    """The inputs or outputs of a `SignatureDef`, in the order of their names."""
    return {
        name: Spec(
            np.dtype(tf.as_dtype(tensor.dtype).as_numpy_dtype),
            tuple(dimension.size for dimension in tensor.tensor_shape.dim),
        )
        for name, tensor in sorted(tensors.items())
    }


def curl(folder: Path, url: str) -> str:
    """A line for the shell that asks for one blank row, by column if the model has columns."""
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    signatures = saved.meta_graphs[0].signature_def
    inputs = specs(signatures[RECORDS if RECORDS in signatures else DEFAULT].inputs)
    row = {name: spec.blank_row().tolist()[0] for name, spec in inputs.items()}
    request: dict[str, Any] = {"instances": [row]}
    if inputs != specs(signatures[DEFAULT].inputs):
        request = {"signature_name": RECORDS, **request}
    elif isinstance(flat := row.get("inputs"), list):
        request = {"instances": [flat]}
        if len(flat) > _MOST_ZEROS_SPELT_OUT:
            zeros = f"$(yes 0 | head -n {len(flat)} | paste -sd, -)"
            command = shlex.join(["curl", "-g", "-d", "@-", url])
            return f"""echo '{{"instances": [['{zeros}']]}}' | {command}"""
    return shlex.join(["curl", "-g", "-d", json.dumps(request, ensure_ascii=False), url])
