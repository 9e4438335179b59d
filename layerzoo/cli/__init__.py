"""The command line. Commands import what they need when they run, so that help is quick."""

import sys

import typer

from layerzoo.cli import applying, extending, serving, training, zoo
from layerzoo.errors import LayerzooError

app = typer.Typer(
    help="Greedy layer-wise pretraining: from unlabelled data to a versioned, servable encoder.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (training, applying, serving, extending):
    app.add_typer(commands.app)
app.add_typer(zoo.app, name="zoo")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="layerzoo")
    except LayerzooError as error:
        sys.exit(f"Error: {error}")
