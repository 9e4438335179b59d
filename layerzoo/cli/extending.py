"""Commands about plugins."""

import inspect
import textwrap
from collections import Counter
from typing import Annotated, Any

import typer

from layerzoo.cli.common import AsJson, print_json
from layerzoo.layers.specs import format_spec
from layerzoo.startup import import_with_keras

app = typer.Typer()


@app.command()
def plugins(as_json: AsJson = False) -> None:
    """List the layers and recipes, with their options."""
    found = import_with_keras("layerzoo.layers.registry").plugins()
    claims = Counter(entry.name for entry in found.entries)
    entries = [
        _described(entry) for entry in sorted(found.entries, key=lambda e: (e.is_recipe, e.name))
    ]
    if as_json:
        return print_json({"entries": entries, "broken": found.broken})
    for entry in entries:
        clash = "; its name is claimed twice" if claims[entry["name"]] > 1 else ""
        typer.echo(
            f"{typer.style(entry['name'], bold=True)} ({entry['kind']}, from "
            f"{entry['package']}{clash})"
        )
        settings = format_spec("", entry["options"]).lstrip(":").replace(",", ", ")
        for text in filter(None, (entry["summary"], settings)):
            typer.echo(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    "))
    typer.echo("\nAn option at none is chosen to suit the data.")
    for plugin, cause in found.broken.items():
        typer.secho(f"{plugin} failed to load: {cause}", fg="red")


@app.command()
def check(layer: Annotated[str, typer.Argument(help="A spec, such as NAME:units=8.")]) -> None:
    """Check that a layer keeps the contract."""
    import_with_keras("layerzoo.testing").check_layer(layer, report=typer.echo)


def _described(entry: Any) -> dict[str, Any]:
    defaults = {name: option.default for name, option in entry.options.items()}
    return {
        "name": entry.name,
        "kind": "recipe" if entry.is_recipe else "layer",
        "package": entry.package,
        "summary": inspect.cleandoc(entry.make.__doc__ or "").partition("\n")[0],
        "options": {
            k: "REQUIRED" if v is inspect.Parameter.empty else v for k, v in defaults.items()
        },
    }
