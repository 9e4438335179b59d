"""The command line. Commands import what they need when they run, so that help is quick."""

import sys
from typing import Annotated

import typer

import layerzoo as lz
from layerzoo.cli import applying, extending, serving, training, using, zoo
from layerzoo.errors import LayerzooError

app = typer.Typer(
    help="Greedy layer-wise pretraining: from unlabelled data to a versioned, servable encoder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (training, applying, using, serving, extending):
    app.add_typer(commands.app)
app.add_typer(zoo.app, name="zoo")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"layerzoo {lz.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="layerzoo")
    except LayerzooError as error:
        sys.exit(f"Error: {error}")
