"""Starting and stopping the embedded engine."""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable

import uvicorn

from layerzoo.serving.embedded import rpc
from layerzoo.serving.embedded.engine import Engine
from layerzoo.serving.embedded.limits import MOST_CLOSING_SECONDS
from layerzoo.serving.embedded.rest import Rest
from layerzoo.serving.selection import Served
from layerzoo.serving.server import Server, address

# Looking costs a listing and one small file for each name.
_POLL_SECONDS = 0.25
# A proxy that reuses a connection just as it is closed gets an error. Most give up theirs at 60 s.
_KEEP_ALIVE_SECONDS = 75


def run(settings: Server, announce: Callable[[list[Served]], None]) -> None:
    """Serve in this process until SIGINT or SIGTERM, which is raised again once all is answered.

    Args:
        announce: Called with what is loaded, once both ports answer.
    """
    # TensorFlow calls its loader for sessions deprecated, yet that is how TF Serving loads.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    # Each full collection would otherwise stall requests to walk all that TensorFlow imported.
    gc.freeze()
    _Runner(Engine(settings.models), settings, announce).run()


class _Runner(uvicorn.Server):
    """Uvicorn owns the loop and the signals. gRPC and the watch on the zoo live as long as it."""

    def __init__(
        self, engine: Engine, settings: Server, announce: Callable[[list[Served]], None]
    ) -> None:
        config = uvicorn.Config(
            Rest(engine),
            host=settings.host,
            port=settings.port,
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=MOST_CLOSING_SECONDS,
        )
        super().__init__(config)
        self._engine, self._announce = engine, announce
        self._grpc_address = address(settings.host, settings.grpc_port)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._grpc = rpc.server(self._engine)
        self._grpc.add_insecure_port(self._grpc_address)
        await self._grpc.start()
        await super().startup(sockets)
        self._announce([follower.model for follower in self._engine.followers.values()])
        self._watch = asyncio.create_task(self._follow_the_zoo())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._watch.cancel()
        await asyncio.gather(super().shutdown(sockets), self._grpc.stop(MOST_CLOSING_SECONDS))

    async def _follow_the_zoo(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for follower in self._engine.followers.values():
                await asyncio.to_thread(follower.refresh)
