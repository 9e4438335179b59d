"""Writing a model as a SavedModel that TF Serving can run."""

import itertools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from layerzoo.engine.guard import guarded
from layerzoo.engine.rowwise import batch_rows
from layerzoo.errors import LayerzooError
from layerzoo.models.model import Model
from layerzoo.models.oddness import scoring_stages
from layerzoo.models.stack import Stack
from layerzoo.records import Inputs
from layerzoo.zoo.names import ANOMALY, DEFAULT, RECORDS

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

_WARMUP_BATCHES = (1, 8)
# Past this much memory a row, a large request is served a few rows at a time.
_HEAVY_ROW_BYTES = 2**17


@guarded()
def export(model: Model, folder: Path) -> None:
    """Write `model` into `folder`, from either backend."""
    if keras.backend.backend() != "tensorflow":
        return _export_in_child(model, folder)
    import tensorflow as tf

    from layerzoo.zoo import records_signature as records

    raw, schema, row_bytes = model.architecture.inputs, model.schema, model.working_bytes()

    def serve(inputs: Any) -> dict[str, Any]:
        return _outputs(model, _checked_rows(inputs, raw), row_bytes)

    def score(inputs: Any) -> dict[str, Any]:
        return _scores(model, _checked_rows(inputs, raw), row_bytes)

    def endpoint(function: Any, spec: Any) -> Any:
        return tf.function(function, input_signature=[spec], autograph=False)

    endpoints, requests = {}, {}
    if not schema or schema.only_numbers:
        rows = tf.TensorSpec((None, raw.columns), raw.dtype, name="inputs")
        endpoints[DEFAULT], requests[DEFAULT] = endpoint(serve, rows), partial(_flat_example, raw)
    if schema and records.has_records(schema):
        specs = records.input_specs(schema)
        cells_of = tf.function(lambda inputs: records.cells_of(inputs, schema), autograph=False)
        by_column = endpoint(lambda inputs: serve(cells_of(inputs)), specs)
        for name in (DEFAULT, RECORDS):
            endpoints.setdefault(name, by_column)
            requests.setdefault(name, partial(records.example, schema))
    if isinstance(model, Stack) and scoring_stages(model.stages):
        if schema and not schema.only_numbers:
            endpoints[ANOMALY] = endpoint(lambda inputs: score(cells_of(inputs)), specs)
        else:
            endpoints[ANOMALY] = endpoint(score, rows)

    # Tracking the model would also write its training state. The endpoint finds what it reads.
    archive = keras.export.ExportArchive()
    for name, function in endpoints.items():
        archive.add_endpoint(name, function)
    try:
        # A server takes no gradients, and that of the sparse product cannot be saved.
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        archive.write_out(str(folder), options, verbose=False)
        if schema and RECORDS in endpoints:
            records.name_inputs(folder, schema)
        _write_warmup(requests, folder / WARMUP_FILE)
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def _checked_rows(inputs: Any, raw: Inputs) -> Any:
    """Rows less their origin, in the graph. The server itself checks neither shapes nor values."""
    import tensorflow as tf

    rows = tf.raw_ops.EnsureShape(input=inputs, shape=[None, raw.columns])
    if raw.origin:
        rows = tf.cast(rows, "float64") - np.array(raw.origin)
    rows, message = tf.cast(rows, "float32"), "Every input must be a finite number"
    if raw.kind == "counts":
        rows = tf.where(rows < 0, np.float32(np.inf), rows)
        message += ", and no count can be negative"
    if not raw.schema:
        return tf.debugging.check_numerics(rows, message)
    missing = tf.math.is_nan(rows)
    return tf.where(
        missing, rows, tf.debugging.check_numerics(tf.where(missing, 0.0, rows), message)
    )


def _outputs(model: Model, rows: Any, row_bytes: int) -> dict[str, Any]:
    import tensorflow as tf

    head = model.architecture.head
    outputs = _run(model, lambda cells: model.serve(model.from_cells(cells)), rows, row_bytes)
    if head and head.classes:
        best = tf.argmax(outputs["probabilities"], axis=1)
        outputs["label"] = tf.gather(tf.constant(np.array(head.classes)), best)
    if head and head.origin:
        outputs["predictions"] = tf.cast(outputs["predictions"], "float64") + np.array(head.origin)
    return outputs


def _scores(stack: Any, rows: Any, row_bytes: int) -> dict[str, Any]:
    def as_columns(cells: Any) -> dict[str, Any]:
        outputs = stack.oddness().outputs(True, cells)
        return {name: output[:, None] for name, output in outputs.items() if name != "blame"}

    return {name: output[:, 0] for name, output in _run(stack, as_columns, rows, row_bytes).items()}


def _run(
    model: Model, serve: Callable[[Any], dict[str, Any]], rows: Any, row_bytes: int
) -> dict[str, Any]:
    if row_bytes >= _HEAVY_ROW_BYTES or any(stage.is_sparse for stage in model.stages):
        return _in_chunks(serve, rows, batch_rows(row_bytes, model.positions))
    return serve(rows)


def _in_chunks(serve: Callable[[Any], dict[str, Any]], inputs: Any, size: int) -> dict[str, Any]:
    import tensorflow as tf

    rows = tf.shape(inputs)[0]
    count = tf.maximum((rows + size - 1) // size, 1)
    size = (rows + count - 1) // count
    padded = tf.pad(inputs, [[0, count * size - rows], [0, 0]])
    chunks = tf.reshape(padded, [count, size, inputs.shape[1]])
    traced = tf.function(serve, autograph=False).get_concrete_function(tf.TensorSpec(inputs.shape))
    types = {name: output.dtype for name, output in traced.structured_outputs.items()}
    outputs = tf.map_fn(traced, chunks, fn_output_signature=types, parallel_iterations=2)
    return {name: tf.reshape(o, [-1, o.shape[-1]])[:rows] for name, o in outputs.items()}


def _flat_example(raw: Inputs, rows: int) -> dict[str, Any]:
    import tensorflow as tf

    middle = raw.low / 2 + raw.high / 2
    return {"inputs": tf.make_tensor_proto(middle, raw.dtype, (rows, raw.columns))}


def _write_warmup(examples: Mapping[str, Callable[[int], dict[str, Any]]], path: Path) -> None:
    """The requests hold made-up rows, so that no training row leaves with the model."""
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, rows in itertools.product(examples, _WARMUP_BATCHES):
            request = predict_pb2.PredictRequest(
                model_spec={"signature_name": name}, inputs=examples[name](rows)
            )
            log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
            writer.write(log.SerializeToString())


def _export_in_child(model: Model, folder: Path) -> None:
    """A JAX export is an XLA call, which TF Serving loads and then cannot run."""
    import cloudpickle  # It also carries classes that a script or notebook defined.

    settings = {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=cloudpickle.dumps((model, folder)),
        env=os.environ | settings,
        capture_output=True,
        check=False,
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise LayerzooError(
            f"The export, which runs on TensorFlow, failed: {cause}. "
            "Check that tensorflow is installed, and that every layer works on it."
        )


if __name__ == "__main__":
    export(*pickle.load(sys.stdin.buffer))
