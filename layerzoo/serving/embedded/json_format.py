"""Predictions as TF Serving's JSON: by row under `instances`, or by column under `inputs`."""

import base64
import json
from collections.abc import Collection
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from layerzoo.serving.embedded.limits import MOST_NESTING
from layerzoo.serving.embedded.refusal import Refusal, check_input_names
from layerzoo.serving.embedded.version import Tensors
from layerzoo.serving.signatures import Spec

# For each kind of NumPy type, what JSON may hold. NumPy alone would take true, "1" and null.
_CELL_TYPES: dict[str, tuple[set[type], str]] = {
    "f": ({float, int}, "a number"),
    "i": ({int}, "a whole number"),
    "u": ({int}, "a whole number"),
    "b": ({bool}, "true or false"),
    "O": ({str, bytes}, "text"),
}


def parse(body: bytes) -> dict[str, Any]:
    """A request with `signature_name`, and just one of `instances` and `inputs`."""
    try:
        request = _DECODER.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal(f"The body is not valid JSON: {error}.") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise Refusal("Send a JSON object with just one of 'instances' and 'inputs'.")
    if not isinstance(request.setdefault("signature_name", ""), str):
        raise Refusal("'signature_name' must be text.")
    return request


def columns(request: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Each input's nested lists, by name. A request may leave out the name of a lone input."""
    if "inputs" in request:
        if isinstance(values := request["inputs"], dict):
            return values
    elif not (values := request["instances"]) or not isinstance(values, list):
        raise Refusal("'instances' must be a list of one row or more.")
    elif all(isinstance(row, dict) for row in values):
        for row in values:
            check_input_names(row, names)
        return {name: [row[name] for row in values] for name in names}
    if len(names) > 1:
        raise Refusal(f"Send objects with these inputs as their keys: {', '.join(names)}.")
    return dict.fromkeys(names, values)


def decode(name: str, value: Any, spec: Spec) -> np.ndarray:
    shape: list[int] = []
    cells = [value]
    while (types := set(map(type, cells))) == {list}:
        if len(lengths := set(map(len, cells))) > 1:
            raise Refusal(f"Input {name!r} has rows of {min(lengths)} and {max(lengths)} values.")
        if len(shape) == MOST_NESTING:
            raise _too_deep()
        shape.append(lengths.pop())
        cells = list(chain.from_iterable(cells))
    allowed, needed = _CELL_TYPES[spec.dtype.kind]
    if not types <= allowed:
        odd = next(cell for cell in cells if type(cell) not in allowed)
        raise Refusal(f"Input {name!r} has {_described(odd)} where it needs {needed}.")
    try:
        if str in types:
            cells = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
        # A number too large for its type becomes infinity, which the signature refuses.
        with np.errstate(over="ignore"):
            return np.array(cells, spec.dtype).reshape(shape)
    except (OverflowError, UnicodeError) as error:
        raise Refusal(f"Input {name!r} has a value that does not fit: {error}.") from None


def encode(outputs: Tensors, by_row: bool) -> bytes:
    """The reply. A lone output drops its name."""
    reply: Any = {
        name: (_as_text(tensor) if tensor.dtype == object else tensor).tolist()
        for name, tensor in outputs.items()
    }
    if len(reply) == 1:
        (reply,) = reply.values()
    elif by_row:
        reply = [dict(zip(reply, row, strict=True)) for row in zip(*reply.values(), strict=True)]
    reply = {"predictions" if by_row else "outputs": reply}
    # msgspec is several times as fast, but would write NaN as null.
    if all(np.isfinite(tensor).all() for tensor in outputs.values() if tensor.dtype.kind == "f"):
        return msgspec.json.encode(reply) + b"\n"
    return json.dumps(reply).encode() + b"\n"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | bytes:
    """`{"b64": "..."}` stands for bytes."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    if len(found) == 1 and isinstance(found.get("b64"), str):
        return base64.b64decode(found["b64"], validate=True)
    return found


def _described(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return "a list" if isinstance(cell, list) else "an object"
    return json.dumps(cell, default=repr)[:60]


def _too_deep() -> Refusal:
    return Refusal(f"The JSON is nested more than {MOST_NESTING} levels deep.")


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
_as_text = np.frompyfunc(lambda cell: cell.decode(errors="replace"), 1, 1)
