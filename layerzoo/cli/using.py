"""Commands that put an encoder to work: odd rows, empty cells, and choosing among models."""

from pathlib import Path
from typing import Annotated, Any

import typer

import layerzoo as lz
from layerzoo.cli.common import (
    AsJson,
    Data,
    Encoding,
    Id,
    Label,
    ModelRef,
    Names,
    Task,
    Transpose,
    Types,
    inputs_of,
    model_and_data,
    print_report,
    print_table,
    read_early,
    reading,
    tell,
)

app = typer.Typer()

_TABLE_HELP = "A .csv, .tsv or .parquet file."
_ROWS_SHOWN = 10


@app.command()
def anomalies(
    model: ModelRef,
    data: Data,
    out: Annotated[Path | None, typer.Option("--output", "-o", help=_TABLE_HELP)] = None,
    label: Label = None,
    id: Id = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Show the oddest rows, or write every row's score, its rarity and the columns behind it."""
    from layerzoo.data import writers

    if out:
        writers.check_table_format(out)
    options = reading(types, encoding, names, transpose)
    loaded, dataset = model_and_data(model, data, label=label, id=id, **options)
    found = _encoder(loaded, model).anomaly(dataset, details=True)
    heading = dataset.id_name or "row"
    ids = range(len(found)) if dataset.ids is None else dataset.ids
    found.insert(0, f"{heading}_id" if heading in found else heading, ids)
    if "rarity" not in found:
        typer.echo(f"{model} has not kept its training scores, so there is no rarity.", err=True)
    if out:
        writers.write_frame(found, out)
        return tell(f"Wrote the scores of {len(found):,} rows to {out}.")
    oddest = found.nlargest(_ROWS_SHOWN, "score")
    forms = {"score": "{:.4g}", "rarity": "{:.2%}"}
    cells = [oddest[name].map(forms.get(name, "{}").format) for name in oddest]
    print_table([name.upper() for name in oddest], list(zip(*cells, strict=True)))
    tell(
        f"The oddest of {len(found):,} rows. Rarity is the share of training rows that are as odd."
    )


@app.command()
def impute(
    model: ModelRef,
    data: Data,
    out: Annotated[Path, typer.Option("--output", "-o", help=_TABLE_HELP)],
    label: Label = None,
    id: Id = None,
    types: Types = None,
    encoding: Encoding = None,
) -> None:
    """Write a copy of a table, with the empty cells of its features filled."""
    import numpy as np

    from layerzoo.data import writers

    writers.check_table_format(out)
    loaded, dataset = model_and_data(model, data, label=label, id=id, **reading(types, encoding))
    filled = _encoder(loaded, model).impute(dataset)
    if isinstance(filled, np.ndarray):
        import pandas as pd

        filled = pd.DataFrame(filled, columns=[column.name for column in loaded.schema.placed])
    writers.write_frame(filled, out)
    count = np.isnan(dataset.rows.dense(slice(None))).sum()
    tell(f"Filled {count:,} empty cells in {len(filled):,} rows, and wrote them to {out}.")


@app.command()
def compare(
    models: Annotated[list[str], typer.Argument(help="Each as NAME, NAME@VERSION or NAME@ALIAS.")],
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
    """Measure several models on the same rows, beside the input itself."""
    options = {"label": label, "id": id} | reading(types, encoding, names, transpose)
    inputs = [inputs_of(model) for model in models]
    read_early(data, like=inputs[0], **options)
    print_report(lambda: lz.compare(models, data, task=task, **options), as_json)  # type: ignore[arg-type]


def _encoder(loaded: Any, model: str) -> Any:
    if isinstance(loaded, lz.FineTuned):
        parent = loaded.provenance.parent
        raise lz.LayerzooError(
            f"{model} was fine-tuned to {loaded.task}. Use the stack that it was made from"
            + (f": {parent}." if parent else ".")
        )
    return loaded
