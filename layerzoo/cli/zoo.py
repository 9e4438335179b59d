"""Commands that manage the zoo."""

from pathlib import Path
from typing import Annotated, Any

import typer

from layerzoo import zoo
from layerzoo.cli.common import AsJson, ModelRef, print_json, print_table
from layerzoo.errors import LayerzooError
from layerzoo.zoo.card import card
from layerzoo.zoo.manifest import read_manifest

app = typer.Typer(help="List, check, name and share stored models.", no_args_is_help=True)

OtherName = Annotated[str | None, typer.Option("--name", help="The name of the copy, if another.")]


@app.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    url: Annotated[
        str | None,
        typer.Argument(help="A team's zoo, such as ./team or s3://BUCKET. It may stand alone."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List every version, with its first metric or else its last loss."""
    if name and url is None and Path(name).name != name:
        name, url = None, name
    versions = zoo.list(name, url)
    if as_json:
        return print_json(versions)
    headings = ["MODEL", "ALIASES", "KIND", "LAYERS", "DATA", "MB", "CREATED", "SCORE"]
    print_table(headings, [_row(version) for version in versions])


@app.command()
def show(model: ModelRef, as_json: AsJson = False) -> None:
    """Print a version's card, or with --json its manifest."""
    details = zoo.show(model)
    if as_json:
        return print_json(details)
    ref = zoo.Ref(details["name"], details["version"])
    typer.secho(" ".join([str(ref), *(f"@{alias}" for alias in details["aliases"])]), bold=True)
    typer.echo(f"{details['path']}\n\n{card(read_manifest(zoo.path(ref), ref))}", nl=False)


@app.command()
def verify(
    models: Annotated[list[str] | None, typer.Argument(help="By default every version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check every file against its checksum."""
    results: list[dict[str, Any]] = []
    for model in models or map(_reference, zoo.list()):
        try:
            results.append({"model": str(zoo.verify(model)), "ok": True})
        except LayerzooError as error:
            results.append({"model": model, "ok": False, "error": str(error)})
    if as_json:
        print_json(results)
    for result in [] if as_json else results:
        typer.echo(
            f"{result['model']} is whole" if result["ok"] else f"Error: {result['error']}",
            err=not result["ok"],
        )
    if not all(result["ok"] for result in results):
        raise typer.Exit(1)


@app.command()
def alias(
    model: ModelRef,
    alias: Annotated[str | None, typer.Argument(help="Such as stable.")] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete the alias in NAME@ALIAS.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a version."""
    if delete == bool(alias):
        raise LayerzooError(
            "Write either 'alias NAME@VERSION ALIAS' or 'alias NAME@ALIAS --delete'."
        )
    if alias is None:
        return zoo.unalias(model)
    _report(zoo.alias(model, alias), as_json)


@app.command()
def remove(
    model: Annotated[str, typer.Argument(help="NAME@VERSION.")], as_json: AsJson = False
) -> None:
    """Delete a version. Its number is never used again."""
    _report(zoo.remove(model), as_json)


@app.command()
def push(
    model: ModelRef,
    url: Annotated[str, typer.Argument(help="A folder, s3://BUCKET/PATH or gs://BUCKET/PATH.")],
    name: OtherName = None,
    share_training_rows: Annotated[
        bool,
        typer.Option(
            "--share-training-rows", help="Push even a model whose weights are its training rows."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a version to a team's zoo."""
    _report(zoo.push(model, url, name=name, share_training_rows=share_training_rows), as_json)


@app.command()
def pull(
    model: ModelRef,
    url: Annotated[str, typer.Argument(help="A folder, or an s3://, gs:// or https:// address.")],
    name: OtherName = None,
    as_json: AsJson = False,
) -> None:
    """Copy a version from a team's zoo, and check it."""
    _report(zoo.pull(model, url, name=name), as_json)


def _report(ref: zoo.Ref, as_json: bool) -> None:
    if as_json:
        return print_json(ref._asdict())
    typer.echo(ref)


def _reference(summary: dict[str, Any]) -> str:
    return f"{summary['name']}@{summary['version']}" if summary["version"] else summary["name"]


def _row(version: dict[str, Any]) -> list[str]:
    start = [_reference(version), ",".join(version["aliases"])]
    if "error" in version:
        return [*start, "unreadable", "see 'zoo verify'", "", "", "", ""]
    layers = [
        f"{name}({units})" for name, units in zip(version["layers"], version["units"], strict=True)
    ]
    if len(layers) > 4:
        layers[2:-1] = [f"{len(layers) - 3} more"]
    created = "bundled" if version["bundled"] else version["created"][:10]
    path = " > ".join([str(version["columns"]), *layers])
    return [
        *start,
        version["kind"],
        path,
        version["data"],
        f"{version['bytes'] / 1e6:.1f}",
        created,
        f"{version['score']:.4g} {version['measure']}" if version["measure"] else "",
    ]
