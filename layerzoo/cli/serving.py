"""The command that starts TF Serving."""

import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from layerzoo.errors import LayerzooError
from layerzoo.startup import import_with_keras

app = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65535)]


@app.command()
def serve(
    models: Annotated[
        list[str], typer.Argument(help="NAME for its latest and aliased versions, or NAME@VERSION.")
    ],
    host: Annotated[
        str | None, typer.Option(help="The address to publish on, if not 127.0.0.1.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For REST.")] = 8501,
    grpc_port: Port = 8500,
    bare: Annotated[
        bool,
        typer.Option(
            "--bare",
            help="Run tensorflow_model_server without Docker. It listens on every interface.",
        ),
    ] = False,
    image: Annotated[str, typer.Option(help="The Docker image.")] = "tensorflow/serving",
    print_only: Annotated[
        bool, typer.Option("--print", help="Show the config and the command, and start nothing.")
    ] = False,
) -> None:
    """Serve models with TF Serving, until stopped."""
    if bare and host not in (None, "0.0.0.0"):
        raise LayerzooError(
            "The bare server cannot be confined to one address. Leave out --bare to use Docker."
        )
    # The official protos import TensorFlow.
    serving = import_with_keras("layerzoo.serving.server")
    server = serving.Server(
        serving.select(models), host or "127.0.0.1", port, grpc_port, bare, image
    )
    if print_only:
        command = shlex.join(server.command(Path("models.config").absolute()))
        return typer.echo(
            f"# Save this as models.config:\n{server.config()}\n# Then run:\n{command}"
        )

    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(stop, signal.default_int_handler)
    try:
        with server.running() as process:
            typer.echo(f"Serving at {server.url}. Stop with Ctrl-C. Try:")
            for model in server.models:
                typer.echo(server.curl(model))
            status = process.wait()
    except KeyboardInterrupt:
        return None
    raise LayerzooError(
        f"TF Serving ended by itself, with status {status}. Run the command of --print to see its "
        "log."
    )
