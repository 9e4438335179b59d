"""Arguments that several commands take, and their ways of printing."""

import json
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import layerzoo as lz
from layerzoo.display import text_table
from layerzoo.errors import LayerzooError
from layerzoo.records import Inputs
from layerzoo.zoo.manifest import read_manifest

# Up to this many values, looking for NaN takes far less time than importing Keras does.
_VALUES_TO_CHECK_EARLY = 2**26

Data = Annotated[
    str,
    typer.Argument(
        help="A file, a folder of images or of Cell Ranger's, tfds:NAME[:SPLIT], or the "
        "built-in digits or penguins."
    ),
]
ModelRef = Annotated[str, typer.Argument(help="NAME, NAME@VERSION or NAME@ALIAS.")]
Name = Annotated[str, typer.Option(help="The name to publish under.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same model.")]
Label = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN_OR_FILE",
        help="The labels, which are no feature. Repeat it for several columns.",
    ),
]
Id = Annotated[
    str | None, typer.Option("--id", metavar="COLUMN", help="The column that names the rows.")
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Another column that is no feature.")
]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COLUMN=TYPE",
        help="number, category, date or ignore. date:dmy and date:mdy settle the order of day and "
        "month, and number:point and number:comma the decimal mark.",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(help="That of a text file, such as cp1252. By default UTF-8.")
]
Names = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The names of a matrix's columns, one a line.")
]
Transpose = Annotated[
    bool, typer.Option("--transpose", help="The data has an example in each column.")
]
Out = Annotated[
    Path, typer.Option("--output", "-o", help="A .npy, .npz, .csv, .tsv or .parquet file.")
]
Depth = Annotated[int | None, typer.Option(help="How many layers to pass through. By default all.")]
Task = Annotated[
    str | None,
    typer.Option(help="classify, regress or reconstruct. By default what the labels imply."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def reading(
    types: list[str] | None,
    encoding: str | None,
    names: Path | None = None,
    transpose: bool = False,
) -> dict[str, Any]:
    """The options that say how to read data, as those of `lz.read`."""
    for choice in types or ():
        if "=" not in choice:
            raise LayerzooError(f"--type takes COLUMN=TYPE, such as zip=category, not {choice!r}.")
    pairs = (choice.rpartition("=") for choice in types or ())
    chosen = {column: kind for column, _, kind in pairs}
    return {"types": chosen, "encoding": encoding, "names": names, "transpose": transpose}


def inputs_of(model: str) -> Inputs:
    """What a stored model takes, found without Keras."""
    return read_manifest(lz.zoo.path(model), model).architecture.inputs


def read_early(data: str, **options: Any) -> Any:
    """`lz.read`, for use before Keras is imported: a fault in the data should not wait for that."""
    dataset = lz.read(data, **options)
    if len(dataset.rows) * dataset.rows.columns <= _VALUES_TO_CHECK_EARLY:
        dataset.check_finite()
    return dataset


def model_and_data(model: str, data: str, **options: Any) -> tuple[Any, Any]:
    """A stored model, and data that was read with its columns."""
    dataset = read_early(data, like=inputs_of(model), **options)
    return lz.zoo.load(model), dataset


def tell(message: str) -> None:
    """Say something to the person at the terminal. A pipe gets results only."""
    if sys.stderr.isatty():
        typer.echo(message, err=True)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    _print_lines(text_table([headings, *rows]))


def print_report(measure: Callable[[], Any], as_json: bool) -> None:
    """Print what `measure` gives, and its warnings as plain lines."""
    with warnings.catch_warnings(record=True) as notices:
        report = measure()
    for notice in notices:
        typer.echo(notice.message, err=True)
    if as_json:
        return print_json(report)
    _print_lines(report.text())
    if report.caption:
        tell(report.caption)


def _print_lines(text: str) -> None:
    for number, line in enumerate(text.split("\n")):
        typer.secho(line, bold=not number)
