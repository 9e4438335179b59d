"""Commands that train a model and publish it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import layerzoo as lz
from layerzoo.cli.applying import write_predictions
from layerzoo.cli.common import (
    Data,
    Encoding,
    Id,
    Ignore,
    Label,
    ModelRef,
    Name,
    Names,
    Seed,
    Task,
    Transpose,
    Types,
    reading,
    tell,
)
from layerzoo.startup import import_with_keras
from layerzoo.zoo.names import check_name
from layerzoo.zoo.store import home, writable

app = typer.Typer()

Scaling = Annotated[str, typer.Option(help="auto, intensities, counts, measurements or none.")]


@app.command()
def inspect(
    data: Data,
    label: Label = None,
    id: Id = None,
    ignore: Ignore = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
    scaling: Scaling = "auto",
) -> None:
    """Show how pretraining would take each column, and train nothing."""
    dataset = lz.read(
        data, label=label, id=id, ignore=ignore or (), **reading(types, encoding, names, transpose)
    )
    intake = import_with_keras("layerzoo.training.intake").take_in(dataset, scaling)
    typer.echo(intake.describe())
    tell(f"{len(dataset.rows):,} rows, each encoded as {intake.rows.columns:,} numbers.")


@app.command()
def pretrain(
    data: Data,
    name: Name,
    layers: Annotated[
        list[str] | None,
        typer.Argument(
            help="Layers or recipes, bottom first, as NAME:KEY=VALUE,... By default auto."
        ),
    ] = None,
    seed: Seed = 0,
    label: Label = None,
    id: Id = None,
    ignore: Ignore = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
    scaling: Scaling = "auto",
    image_size: Annotated[
        tuple[int, int] | None,
        typer.Option(min=1, metavar="HEIGHT WIDTH", help="Resize a folder's images."),
    ] = None,
) -> None:
    """Train layers on unlabelled data, and publish the stack.

    If it is interrupted, the same command goes on from its last epoch.
    """
    _start(name)
    layers = import_with_keras("layerzoo.training.planning").as_list(layers or "auto")
    dataset = lz.read(
        data,
        label=label,
        id=id,
        ignore=ignore or (),
        image_size=image_size,
        **reading(types, encoding, names, transpose),
    )
    stack = lz.pretrain(layers, dataset, seed=seed, scaling=scaling, checkpoints=_checkpoints())  # type: ignore[arg-type]
    _publish(stack, name)


@app.command()
def finetune(
    model: ModelRef,
    data: Data,
    name: Name,
    label: Label = None,
    id: Id = None,
    ignore: Ignore = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
    task: Task = None,
    validation: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE_OR_DATA", help="Rows to stop early and score on: a share, or other data."
        ),
    ] = None,
    validation_label: Annotated[
        str | None, typer.Option(metavar="FILE", help="The labels of the validation data.")
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=WEIGHT", help="The cost of missing a class. Repeat it, or say balanced."
        ),
    ] = None,
    teachers: Annotated[
        bool | None,
        typer.Option(help="Learn from exact models of the labels, on all rows. Usually on."),
    ] = None,
    freeze: Annotated[
        int, typer.Option(help="How many layers, from the bottom, stay as they are.")
    ] = 0,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    optimizer: Annotated[str, typer.Option(help="adam, momentum or sgd.")] = "adam",
    dropout: float | None = None,
    masking: Annotated[
        float | None, typer.Option(help="The rate at which inputs are dropped.")
    ] = None,
    adversarial: Annotated[
        float, typer.Option(help="How far rows are moved to raise their loss. Try 0.15.")
    ] = 0.0,
    weight_decay: float | None = None,
    patience: Annotated[
        int | None, typer.Option(help="Stop after this many epochs without a better score.")
    ] = None,
    random_start: Annotated[
        bool, typer.Option("--random-start", help="Discard the pretrained weights, as a control.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Teach a stack a task, and publish the result. Rows with no label are learnt from too.

    If it is interrupted, the same command goes on from its last epoch.
    """
    weights = _class_weights(class_weight)
    _start(name)
    held_out: Any = (validation, validation_label)
    if validation is None or validation.replace(".", "", 1).isdecimal():
        if validation_label:
            raise lz.LayerzooError(
                "--validation-label needs data to label. Give --validation DATA."
            )
        held_out = validation and float(validation)
    tuned = lz.finetune(
        model,
        data,
        label=label,
        id=id,
        task=task,  # type: ignore[arg-type]
        validation=held_out,
        class_weight=weights,
        teachers=teachers,
        freeze=freeze,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,  # type: ignore[arg-type]
        dropout=dropout,
        masking=masking,
        adversarial=adversarial,
        weight_decay=weight_decay,
        patience=patience,
        random_start=random_start,
        seed=seed,
        checkpoints=_checkpoints(),
        ignore=ignore or (),
        **reading(types, encoding, names, transpose),
    )
    for measure, value in tuned.provenance.metrics.items():
        typer.echo(f"{measure}: {value:.4g}", err=True)
    _publish(tuned, name)


@app.command()
def distill(
    model: ModelRef,
    data: Data,
    name: Name,
    units: Annotated[
        list[int] | None, typer.Option(help="A hidden layer's width. Repeat it for more layers.")
    ] = None,
    epochs: int | None = None,
    seed: Seed = 0,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Train a small dense stack to imitate a large one, and publish it."""
    _start(name)
    options: dict[str, Any] = {"units": units} if units else {}
    teacher = lz.zoo.load(model)
    dataset = teacher.read(data, **reading(types, encoding, names, transpose))
    _publish(lz.distill(teacher, dataset, epochs=epochs, seed=seed, **options), name)


@app.command()
def cluster(
    data: Data,
    name: Annotated[str | None, typer.Option(help="The name to publish under.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .csv, .tsv or .parquet file for each row's cluster."
        ),
    ] = None,
    clusters: Annotated[
        int | None, typer.Option(help="How many to find. By default the clearest number.")
    ] = None,
    stack: Annotated[
        str | None,
        typer.Option(help="What gives the codes: a model, or a layer or recipe to train."),
    ] = None,
    seed: Seed = 0,
    label: Label = None,
    id: Id = None,
    ignore: Ignore = None,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Group the rows, and publish a classifier that gives any row its cluster."""
    from layerzoo.data import writers

    if name is None and out is None:
        raise lz.LayerzooError("The clusters would be lost. Give --name NAME, -o FILE, or both.")
    if out is not None:
        writers.check_format(out, with_ids=id is not None)
    if name is not None:
        _start(name)
    options: dict[str, Any] = {"label": label, "id": id, "ignore": ignore or ()}
    options |= reading(types, encoding, names, transpose)
    model = lz.cluster(data, clusters, stack=stack, seed=seed, **options)
    tell(f"Found {model.head.outputs:,} clusters.")
    if name is not None:
        _publish(model, name)
    if out is not None:
        write_predictions(model, model.read(data, **options), out)


def _class_weights(choices: list[str] | None) -> Any:
    if not choices or choices == ["balanced"]:
        return "balanced" if choices else None
    try:
        return {label: float(weight) for label, weight in (c.rsplit("=", 1) for c in choices)}
    except ValueError:
        raise lz.LayerzooError(
            f"Cannot read the class weights {' '.join(choices)!r}. Write each as CLASS=WEIGHT, "
            "such as fraud=10, or say balanced."
        ) from None


def _checkpoints() -> Path:
    return home().root / ".checkpoints"


def _publish(model: Any, name: str) -> None:
    ref = lz.zoo.publish(model, name)
    if ref.version:
        typer.echo(ref)


def _start(name: str) -> None:
    """Fail now, and not after the training, if the model could not be published."""
    with writable(check_name(name)).draft():
        pass
    devices = import_with_keras("layerzoo.engine.devices")
    devices.join_cluster()
    tell(devices.describe())
