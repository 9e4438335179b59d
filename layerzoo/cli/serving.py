"""The command that serves models."""

import os
import shlex
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from layerzoo.errors import LayerzooError
from layerzoo.startup import import_with_keras

if TYPE_CHECKING:
    from layerzoo.serving.selection import Served
    from layerzoo.serving.server import Server

app = typer.Typer()


@app.command()
def serve(
    models: Annotated[
        list[str],
        typer.Argument(
            help="NAME for its latest and aliased versions, NAME@VERSION or NAME@ALIAS."
        ),
    ],
    engine: Annotated[
        str,
        typer.Option(
            metavar="auto|embedded|docker|binary",
            help="embedded needs nothing else. docker and binary are TF Serving, and the binary "
            "listens on every interface. auto takes Docker where it works.",
        ),
    ] = "auto",
    host: Annotated[
        str | None, typer.Option(help="The address to listen on, if not 127.0.0.1.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For REST.")] = 8501,
    grpc_port: Annotated[int, typer.Option(min=1, max=65535, help="For gRPC.")] = 8500,
    bare: Annotated[bool, typer.Option("--bare", help="The same as --engine binary.")] = False,
    image: Annotated[str | None, typer.Option(help="Another Docker image of TF Serving.")] = None,
    print_only: Annotated[
        bool,
        typer.Option("--print", help="Show TF Serving's config and command, and start nothing."),
    ] = False,
) -> None:
    """Serve models over TF Serving's REST and gRPC protocols, until stopped."""
    from layerzoo.serving import IMAGE, Server, select

    server = Server(
        select(models), host or "127.0.0.1", port, grpc_port, bare, image or IMAGE, engine
    )
    if server.engine == "binary" and host not in (None, "0.0.0.0"):
        raise LayerzooError(
            "The bare server cannot be confined to one address. Use another --engine."
        )
    if print_only:
        return _print(server)
    # Ending by an exception lets a container be removed. Under nohup, a hang-up stays ignored.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _run(server)


def _print(server: Server) -> None:
    if server.engine == "embedded":
        raise LayerzooError("The embedded engine has no config to print. Leave out --engine.")
    import_with_keras("tensorflow_serving.config")
    command = shlex.join(server.command(Path("models.config").absolute()))
    typer.echo(f"# Save this as models.config:\n{server.config()}\n# Then run:\n{command}")


def _run(server: Server) -> None:
    def announce(models: Sequence[Served]) -> None:
        typer.echo(
            f"Serving REST at {server.url}, and gRPC on port {server.grpc_port}. "
            "Stop with Ctrl-C. Try:"
        )
        for model in models:
            typer.echo(server.curl(model))

    server.prepare()
    if server.engine == "embedded":
        # oneDNN keeps a copy of the weights for each size of batch, so memory would grow with use.
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
        return import_with_keras("layerzoo.serving.embedded.runner").run(server, announce)
    import_with_keras("layerzoo.serving.signatures")
    with server.running() as process:
        announce(server.models)
        raise LayerzooError(f"TF Serving ended with status {process.wait()}. See its log above.")
