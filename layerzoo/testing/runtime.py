"""Running a SavedModel as TF Serving does: in the C++ runtime, with XLA off.

Run as a script, this file does so through TensorFlow's C API. That process imports neither
TensorFlow nor Keras, so no Python can help the model. Linux only.
"""

import ctypes
import importlib.util
import pickle
import subprocess
import sys
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_NUMPY_TYPES = {1: "float32", 2: "float64", 3: "int32", 9: "int64", 10: "bool"}
_TYPE_NUMBERS = {name: number for number, name in _NUMPY_TYPES.items()}
_STRING, _STRING_BYTES = 7, 24


def run_saved_model(
    folder: Any, *batches: Any, signature: str | None = None
) -> list[dict[str, np.ndarray]]:
    """A model's outputs for each batch.

    Args:
        batches: Flat rows; or a frame, a list of records or a mapping of columns. Their cells are
            sent as they are, with NaN or "" for a missing one. Columns that are no input are left.
        signature: By default `serving_default` for flat rows, and `records` for tables.

    Raises:
        RuntimeError: With the runtime's own words, if the model does not load or run.
    """
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved = SavedModel.FromString((Path(folder) / "saved_model.pb").read_bytes())
    signatures = saved.meta_graphs[0].signature_def
    job = str(folder), [_request(signatures, signature, batch) for batch in batches]
    child = subprocess.run(
        [sys.executable, "-P", __file__], input=pickle.dumps(job), capture_output=True, check=False
    )
    if child.returncode:
        raise RuntimeError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return pickle.loads(child.stdout)


def _request(
    signatures: Any, name: str | None, batch: Any
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values to feed, by their tensors' names, and the tensors to fetch."""
    import pandas as pd

    if hasattr(batch, "__arrow_c_stream__") and not isinstance(batch, pd.DataFrame):
        import pyarrow as pa

        batch = pa.table(batch).to_pydict()
    if isinstance(batch, list) and batch and isinstance(batch[0], Mapping):
        batch = pd.DataFrame(batch, dtype=object)
    is_table = isinstance(batch, Mapping | pd.DataFrame)
    name = name or ("records" if is_table and "records" in signatures else "serving_default")
    if name not in signatures:
        raise RuntimeError(f"The model has no signature {name!r}.")
    inputs = signatures[name].inputs
    if isinstance(batch, pd.DataFrame) and list(inputs) == ["inputs"] and "inputs" not in batch:
        is_table = False  # A frame of numbers serves as flat rows.
    columns = {str(key): batch[key] for key in batch} if is_table else {"inputs": batch}
    if absent := sorted(set(inputs) - set(columns)):
        raise RuntimeError(f"The signature {name!r} needs the input {absent[0]!r}.")

    def tensor(values: Any, kind: int) -> np.ndarray:
        cells = np.asarray(values, object if is_table else None)
        if kind != _STRING:
            cells = np.where(pd.isna(cells), np.nan, cells) if is_table else cells
            return cells.astype(_NUMPY_TYPES[kind])
        texts = (
            "" if pd.isna(c) else c.decode() if isinstance(c, bytes) else c for c in cells.flat
        )
        return np.array([str(text).encode() for text in texts], object).reshape(cells.shape)

    fed = {info.name: tensor(columns[key], info.dtype) for key, info in inputs.items()}
    return fed, {key: info.name for key, info in signatures[name].outputs.items()}


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Session:
    def __init__(self, folder: str) -> None:
        package = importlib.util.find_spec("tensorflow")
        assert package and package.origin
        for library in ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2"):
            self._library = ctypes.CDLL(
                str(Path(package.origin).with_name(library)), ctypes.RTLD_GLOBAL
            )
        self._library._ZN10tensorflow21DisableXlaCompilationEv()
        self._status, self._graph = self._call("NewStatus"), self._call("NewGraph")
        tags, options = (c_char_p * 1)(b"serve"), self._call("NewSessionOptions")
        self._session = self._call(
            "LoadSessionFromSavedModel",
            options,
            None,
            folder.encode(),
            tags,
            1,
            self._graph,
            None,
            self._status,
        )
        self._check()

    def run(self, inputs: dict[str, np.ndarray], targets: dict[str, str]) -> dict[str, np.ndarray]:
        sources = (_Output * len(inputs))(*map(self._output, inputs))
        tensors = (c_void_p * len(inputs))(*map(self._tensor, inputs.values()))
        wanted = (_Output * len(targets))(*map(self._output, targets.values()))
        results = (c_void_p * len(targets))()
        fed = (sources, tensors, len(inputs))
        self._call(
            "SessionRun",
            self._session,
            None,
            *fed,
            wanted,
            results,
            len(targets),
            None,
            0,
            None,
            self._status,
        )
        self._check()
        return {
            name: self._array(c_void_p(result))
            for name, result in zip(targets, results, strict=True)
        }

    def _tensor(self, values: np.ndarray) -> c_void_p:
        shape, is_text = (c_int64 * values.ndim)(*values.shape), values.dtype == object
        kind = _STRING if is_text else _TYPE_NUMBERS[values.dtype.name]
        size = values.size * _STRING_BYTES if is_text else values.nbytes
        tensor = self._call("AllocateTensor", kind, shape, values.ndim, c_size_t(size))
        start = self._call("TensorData", tensor)
        if not is_text:
            ctypes.memmove(start, values.tobytes(), size)
        for position, text in enumerate(values.flat if is_text else ()):
            cell = c_void_p(start.value + position * _STRING_BYTES)
            self._call("StringInit", cell)
            self._call("StringCopy", cell, text, c_size_t(len(text)))
        return tensor

    def _call(self, name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        function = getattr(self._library, f"TF_{name}")
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def _check(self) -> None:
        if self._call("GetCode", self._status, returns=c_int):
            message = self._call("Message", self._status, returns=c_char_p).decode()
            sys.exit(" ".join(message.split())[:400])

    def _output(self, name: str) -> _Output:
        operation, _, index = name.rpartition(":")
        return _Output(
            self._call("GraphOperationByName", self._graph, operation.encode()), int(index)
        )

    def _array(self, tensor: c_void_p) -> np.ndarray:
        rank, kind = (self._call(name, tensor, returns=c_int) for name in ("NumDims", "TensorType"))
        shape = [self._call("Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
        start, size = (
            self._call("TensorData", tensor).value or 0,
            self._call("TensorByteSize", tensor, returns=c_size_t),
        )
        if kind in _NUMPY_TYPES:
            return np.frombuffer(ctypes.string_at(start, size), _NUMPY_TYPES[kind]).reshape(shape)
        cells = map(c_void_p, range(start, start + size, _STRING_BYTES))
        texts = [
            ctypes.string_at(
                self._call("StringGetDataPointer", cell),
                self._call("StringGetSize", cell, returns=c_size_t),
            )
            for cell in cells
        ]
        return np.array([text.decode() for text in texts]).reshape(shape)


if __name__ == "__main__":
    model, requests = pickle.load(sys.stdin.buffer)
    session = _Session(model)
    pickle.dump([session.run(*request) for request in requests], sys.stdout.buffer)
