"""TF Serving's gRPC API."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from layerzoo.serving.embedded.engine import Engine, Target
from layerzoo.serving.embedded.limits import MOST_BODY_BYTES
from layerzoo.serving.embedded.refusal import Refusal, refuse_unknown
from layerzoo.serving.signatures import Spec

_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int32": "int_val",
    "int64": "int64_val",
    "bool": "bool_val",
    "object": "string_val",
}


class _Services(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def Predict(self, request: Any, context: Any) -> Any:
        async with _refusals(context):
            version = self._engine.find(_target(request))
            signature = version.signature(request.model_spec.signature_name)
            wanted = list(request.output_filter or signature.outputs)
            for name in set(wanted).difference(signature.outputs):
                raise refuse_unknown("output", name, signature.outputs)
            if len(set(wanted)) < len(wanted):
                raise Refusal("output_filter names an output twice.")
            outputs = await self._engine.predict(version, signature.name, request.inputs, decode)
        response = predict_pb2.PredictResponse()
        response.model_spec.name, response.model_spec.version.value = version.ref
        response.model_spec.signature_name = signature.name
        for name in wanted:
            _encode(outputs[name], response.outputs[name])
        return response

    async def GetModelMetadata(self, request: Any, context: Any) -> Any:
        async with _refusals(context):
            if set(request.metadata_field) != {"signature_def"}:
                raise Refusal("metadata_field must be 'signature_def'.")
            return self._engine.metadata(_target(request))

    async def GetModelStatus(self, request: Any, context: Any) -> Any:
        async with _refusals(context):
            return self._engine.status(_target(request))


def server(engine: Engine) -> grpc.aio.Server:
    # With the first option on, two servers could share a port and each get some of the requests.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MOST_BODY_BYTES)]
    server, services = grpc.aio.server(options=options), _Services(engine)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, server)
    return server


def decode(name: str, tensor: Any, spec: Spec) -> np.ndarray:
    if tensor.dtype != (needed := tf.as_dtype(spec.dtype)).as_datatype_enum:
        raise Refusal(f"Input {name!r} has the wrong type. Send it as {needed.name}.")
    shape = [dimension.size for dimension in tensor.tensor_shape.dim[: len(spec.shape) + 1]]
    if min(shape, default=0) < 0 or len(tensor.tensor_shape.dim) > len(shape):
        raise Refusal(f"Input {name!r} needs a shape of {len(spec.shape)} known sizes.")
    # The last value is repeated to fill the shape, so a short message can mean a huge tensor.
    cells, texts = math.prod(shape), tensor.string_val
    repeated = (cells - len(texts)) * len(texts[-1]) if texts else 0
    if cells * spec.dtype.itemsize + repeated > MOST_BODY_BYTES:
        raise Refusal(
            f"Input {name!r} is over the limit of {MOST_BODY_BYTES // 2**20} MiB. Send fewer rows.",
            grpc.StatusCode.RESOURCE_EXHAUSTED,
        )
    try:
        return tf.make_ndarray(tensor)
    except ValueError:
        raise Refusal(f"The values of input {name!r} do not fit its shape {shape}.") from None


def _encode(array: np.ndarray, tensor: Any) -> None:
    """Clients read `float_val` and its kin, which `make_tensor_proto` would leave empty."""
    tensor.dtype = tf.as_dtype(array.dtype).as_datatype_enum
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    getattr(tensor, _VALUE_FIELDS[array.dtype.name]).extend(array.ravel().tolist())


def _target(request: Any) -> Target:
    if not request.HasField("model_spec"):
        raise Refusal("The request has no model_spec. Give it one with the model's name.")
    spec = request.model_spec
    return Target(
        spec.name,
        spec.version.value if spec.HasField("version") else None,
        spec.version_label if spec.HasField("version_label") else None,
    )


@asynccontextmanager
async def _refusals(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except Refusal as refusal:
        await context.abort(refusal.code, str(refusal))
