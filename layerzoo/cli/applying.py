"""Commands that run a model on data."""

from pathlib import Path
from typing import Annotated, Any

import typer

import layerzoo as lz
from layerzoo.cli.common import (
    AsJson,
    Data,
    Depth,
    Encoding,
    Id,
    Label,
    ModelRef,
    Names,
    Out,
    Task,
    Transpose,
    Types,
    inputs_of,
    model_and_data,
    print_report,
    read_early,
    reading,
    tell,
)
from layerzoo.errors import LayerzooError

app = typer.Typer()


@app.command()
def encode(
    model: ModelRef,
    data: Data,
    out: Out,
    depth: Depth = None,
    label: Label = None,
    id: Id = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Write the codes of data. For a .h5ad file they can go into the obsm of a copy."""
    from layerzoo.data import writers
    from layerzoo.data.readers import annotated

    into_obsm = out.suffix.lower() == ".h5ad"
    if not into_obsm:
        writers.check_format(out, with_ids=id is not None)
    elif transpose or not data.lower().endswith(".h5ad"):
        raise LayerzooError("Codes go into a copy of a .h5ad file, as it is. Write .csv or .npy.")
    options = reading(types, encoding, names, transpose)
    loaded, dataset = model_and_data(model, data, label=label, id=id, **options)
    stack = loaded.body if isinstance(loaded, lz.FineTuned) else loaded
    headings = [f"code_{unit}" for unit in range(stack.units(depth))]
    if into_obsm:
        annotated.copy_with_codes(Path(data).expanduser(), out, stack.transform(dataset, depth))
    else:
        batches = stack.transform_batches(dataset, depth)
        writers.write(writers.Output(dataset, batches, headings), out)
    tell(f"Wrote {len(dataset.rows):,} rows of {len(headings):,} codes to {out}.")


@app.command()
def predict(
    model: ModelRef,
    data: Data,
    out: Out,
    label: Label = None,
    id: Id = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Write a fine-tuned model's predictions. A table also gets a classifier's labels."""
    from layerzoo.data import writers

    writers.check_format(out, with_ids=id is not None)
    options = reading(types, encoding, names, transpose)
    tuned, dataset = model_and_data(model, data, label=label, id=id, **options)
    if not isinstance(tuned, lz.FineTuned):
        raise LayerzooError(
            f"{model} is an encoder, and predicts nothing. Use encode, or finetune it first."
        )
    write_predictions(tuned, dataset, out)


def write_predictions(tuned: Any, dataset: Any, out: Path) -> None:
    from layerzoo.data import writers

    headings, batches = tuned.objective.output_names(), tuned.predict_batches(dataset)
    rebuilt = tuned.schema if tuned.objective.decodes else None
    writers.write(writers.Output(dataset, batches, headings, tuned.classes, rebuilt), out)
    tell(f"Wrote {len(dataset.rows):,} predictions to {out}.")


@app.command()
def evaluate(
    model: ModelRef,
    data: Data,
    label: Label = None,
    id: Id = None,
    task: Task = None,
    as_json: AsJson = False,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Measure an encoder at each depth, or a fine-tuned model's error."""
    options = reading(types, encoding, names, transpose)
    loaded, dataset = model_and_data(model, data, label=label, id=id, **options)
    print_report(lambda: lz.evaluate(loaded, dataset, task=task), as_json)  # type: ignore[arg-type]


@app.command()
def explain(
    model: ModelRef,
    data: Data,
    out: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="A .csv table or a .png heat map. It can be repeated."),
    ] = None,
    columns: Annotated[int, typer.Option(help="How many columns to name for each unit.")] = 10,
    rows: Annotated[int, typer.Option(help="How many rows to name for each unit.")] = 10,
    label: Label = None,
    id: Id = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Show the columns and the rows that each unit of the first layer stands for."""
    options = reading(types, encoding, names, transpose)
    loaded, dataset = model_and_data(model, data, label=label, id=id, **options)
    from layerzoo.analysis.explanation import check_format

    for path in out or ():
        check_format(path)
    found = lz.explain(loaded, dataset, columns=columns, rows=rows)
    for path in out or ():
        found.save(path)
    typer.echo(found)


@app.command()
def plot(
    model: ModelRef,
    out: Annotated[Path, typer.Option("--output", "-o", help="A .png, .pdf, .svg or .html file.")],
    data: Annotated[
        str | None, typer.Argument(help="The data to map. Filters and curves need none.")
    ] = None,
    kind: Annotated[
        str, typer.Option(help="map, layers (the map after each layer), filters or curves.")
    ] = "map",
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN_OR_FILE", help="What to colour by: any column, or labels."),
    ] = None,
    clusters: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Colour by this model's clusters.")
    ] = None,
    id: Id = None,
    rows: Annotated[int | None, typer.Option(help="The most rows to draw.")] = None,
    title: Annotated[
        str | None, typer.Option(help="By default it names the data and the colours.")
    ] = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Draw a map of data, filters or training curves. In an .html map one can zoom and see ids."""
    from layerzoo.data.columns import fold

    inputs, options = inputs_of(model), reading(types, encoding, names, transpose)
    if clusters is not None:
        inputs_of(clusters)
    # A feature may colour the map too, but it cannot be read as the label.
    feature = label if label and fold(label) in map(fold, inputs.names or ()) else None
    label = None if feature else label
    dataset = read_early(data, like=inputs, label=label, id=id, **options) if data else None
    lz.plot(
        model,
        dataset,
        out,
        kind=kind,  # type: ignore[arg-type]
        y=dataset.labels if dataset and label else None,
        label=feature,
        clusters=clusters,
        rows=rows,
        title=title,
    )
    tell(f"Wrote {out}.")
