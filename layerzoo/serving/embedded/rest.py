"""TF Serving's REST API."""

import gzip
import io
import json
import re
import zlib
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from urllib.parse import unquote

from google.protobuf.json_format import MessageToDict
from grpc import StatusCode
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from layerzoo.serving.embedded import json_format
from layerzoo.serving.embedded.engine import Engine, Target
from layerzoo.serving.embedded.limits import MOST_BODY_BYTES
from layerzoo.serving.embedded.refusal import Refusal
from layerzoo.serving.embedded.version import Tensors

_PATH = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(:predict|/metadata|)"
)
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 413,
    StatusCode.UNAVAILABLE: 503,
}


class Rest:
    """The ASGI application."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        chunks = request.stream()
        with suppress(ClientDisconnect):
            try:
                response = await self._respond(request, chunks)
            except Refusal as refusal:
                await _refuse(refusal, chunks, send)
            else:
                await response(scope, receive, send)

    async def _respond(self, request: Request, chunks: AsyncIterator[bytes]) -> Response:
        path = _PATH.fullmatch(request.scope["raw_path"].decode("latin-1"))
        method = "POST" if path and path[4] == ":predict" else "GET"
        if not path or request.method != method or request.scope["query_string"]:
            raise Refusal(
                "Malformed request. POST to /v1/models/NAME[/versions/N|/labels/L]:predict, or GET "
                "that path without :predict, or with /metadata."
            )
        name, number, label, action = path.groups()
        target = Target(unquote(name), int(number) if number else None, label and unquote(label))
        if action == ":predict":
            outputs, by_row = self._predict(target, await _body(request, chunks))
            answer = json_format.encode(await outputs, by_row)
            return Response(answer, media_type="application/json")
        reply = MessageToDict(
            self._engine.metadata(target) if action else self._engine.status(target),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )
        if action:
            del reply["metadata"]["signature_def"]["@type"]
        return _json(reply)

    def _predict(self, target: Target, body: bytes) -> tuple[Awaitable[Tensors], bool]:
        """This returns before the wait, which frees the parsed JSON: it is many times the body."""
        request = json_format.parse(body)
        version, signature = self._engine.find(target), request["signature_name"]
        inputs = json_format.columns(request, version.signature(signature).inputs)
        outputs = self._engine.predict(version, signature, inputs, json_format.decode)
        return outputs, "instances" in request


async def _body(request: Request, chunks: AsyncIterator[bytes]) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = io.BytesIO()
    async for chunk in chunks:
        body.write(chunk)
        _check_size(body.tell())
    if request.headers.get("content-encoding") != "gzip":
        return body.getvalue()
    body.seek(0)
    try:
        unpacked = gzip.GzipFile(fileobj=body).read(MOST_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"The body is not valid gzip: {error}.") from None
    _check_size(len(unpacked))
    return unpacked


def _json(content: object) -> Response:
    return Response(json.dumps(content, ensure_ascii=False) + "\n", media_type="application/json")


def _check_size(size: int) -> None:
    if size > MOST_BODY_BYTES:
        raise Refusal(
            f"The body is over the limit of {MOST_BODY_BYTES // 2**20} MiB. Send fewer rows.",
            StatusCode.RESOURCE_EXHAUSTED,
        )


async def _refuse(refusal: Refusal, unread: AsyncIterator[bytes], send: Send) -> None:
    """Answer at once, then hear the client out: hanging up would lose it the answer."""
    reply = _json({"error": str(refusal)})
    status = _HTTP_STATUS.get(refusal.code, 500)
    await send({"type": "http.response.start", "status": status, "headers": reply.raw_headers})
    await send({"type": "http.response.body", "body": reply.body, "more_body": True})
    async for _ in unread:
        pass
    await send({"type": "http.response.body"})
