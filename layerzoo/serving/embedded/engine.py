"""The answers to predict, status and metadata, whichever transport asks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from grpc import StatusCode
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

from layerzoo.serving.embedded.batching import Batcher
from layerzoo.serving.embedded.following import Follower
from layerzoo.serving.embedded.refusal import check_input_names, refuse_unknown
from layerzoo.serving.embedded.version import Tensors, Version
from layerzoo.serving.selection import Served
from layerzoo.serving.signatures import Spec


class Target(NamedTuple):
    """The version that a request asks for. With neither number nor label, it is the highest."""

    name: str
    number: int | None = None
    label: str | None = None


class Engine:
    def __init__(self, models: Sequence[Served]) -> None:
        self.followers = {model.name: Follower(model) for model in models}
        self._batcher = Batcher()

    def find(self, target: Target) -> Version:
        name, number, label = target
        if name not in self.followers:
            # TF Serving looks at the label first.
            code = StatusCode.NOT_FOUND if label is None else StatusCode.INVALID_ARGUMENT
            raise refuse_unknown("model", name, self.followers, code)
        versions, labels = self.followers[name].live
        if label is not None:
            if label not in labels:
                raise refuse_unknown(f"label of {name}", label, labels)
            number = labels[label]
        if number is not None and number not in versions:
            known = map(str, versions)
            raise refuse_unknown(f"version of {name}", str(number), known, StatusCode.NOT_FOUND)
        return versions[number or max(versions)]

    def predict(
        self,
        version: Version,
        signature_name: str,
        inputs: Mapping[str, Any],
        decode: Callable[[str, Any, Spec], np.ndarray],
    ) -> Awaitable[Tensors]:
        """`decode` makes an array of an input, from its name, its transport's form and its spec."""
        signature = version.signature(signature_name)
        check_input_names(inputs, signature.inputs)
        arrays = {name: decode(name, inputs[name], spec) for name, spec in signature.inputs.items()}
        signature.check(arrays)
        return self._batcher.run(signature, arrays)

    def status(self, target: Target) -> Any:
        numbers = [self.find(target).ref.version]
        if target == Target(target.name):
            numbers = sorted(self.followers[target.name].live.versions, reverse=True)
        return get_model_status_pb2.GetModelStatusResponse(
            model_version_status=[
                {"version": number, "state": "AVAILABLE", "status": {}} for number in numbers
            ]
        )

    def metadata(self, target: Target) -> Any:
        version = self.find(target)
        response = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": target.name, "version": {"value": version.ref.version}}
        )
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=version.definitions)
        )
        return response
