"""Running a SavedModel as TF Serving does: in the C++ runtime, with XLA off.

Run as a script, this file does so through TensorFlow's C API. That process imports neither
TensorFlow nor Keras, so no Python can help the model. Linux only.
"""

import ctypes
import importlib.util
import pickle
import subprocess
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_NUMPY_TYPES = {1: "float32", 2: "float64", 3: "int32", 9: "int64", 10: "bool"}
_TYPE_NUMBERS = {name: number for number, name in _NUMPY_TYPES.items()}
_STRING_BYTES = 24


def run_saved_model(folder: Any, *batches: np.ndarray) -> list[dict[str, np.ndarray]]:
    """The outputs of `serving_default` for each batch of flat rows.

    Raises:
        RuntimeError: With the runtime's own words, if the model does not load or run.
    """
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved = SavedModel.FromString((Path(folder) / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]
    outputs = {name: info.name for name, info in signature.outputs.items()}
    job = (
        str(folder),
        signature.inputs["inputs"].name,
        outputs,
        [np.asarray(b, _NUMPY_TYPES[signature.inputs["inputs"].dtype]) for b in batches],
    )
    child = subprocess.run(
        [sys.executable, "-P", __file__], input=pickle.dumps(job), capture_output=True, check=False
    )
    if child.returncode:
        raise RuntimeError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return pickle.loads(child.stdout)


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

    def run(self, source: str, targets: dict[str, str], rows: np.ndarray) -> dict[str, np.ndarray]:
        shape = (c_int64 * rows.ndim)(*rows.shape)
        kind = _TYPE_NUMBERS[rows.dtype.name]
        tensor = self._call("AllocateTensor", kind, shape, rows.ndim, c_size_t(rows.nbytes))
        ctypes.memmove(self._call("TensorData", tensor), rows.tobytes(), rows.nbytes)
        wanted = (_Output * len(targets))(*map(self._output, targets.values()))
        results = (c_void_p * len(targets))()
        fed = (ctypes.pointer(self._output(source)), ctypes.pointer(tensor), 1)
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
    model, fed_name, fetched, requests = pickle.load(sys.stdin.buffer)
    session = _Session(model)
    pickle.dump([session.run(fed_name, fetched, rows) for rows in requests], sys.stdout.buffer)
