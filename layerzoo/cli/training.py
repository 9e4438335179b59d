"""Commands that train a model and publish it."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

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
    inputs_of,
    read_early,
    reading,
    tell,
)
from layerzoo.startup import import_with_keras
from layerzoo.zoo.names import check_name, is_versioned
from layerzoo.zoo.store import home, is_stored, writable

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
    options = reading(types, encoding, names, transpose)
    dataset = read_early(data, label=label, id=id, ignore=ignore or (), **options)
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
            help="Layers or recipes, bottom first, as NAME:KEY=VALUE,... By default auto. The "
            "first may be a trained model, to grow it."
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
        typer.Option(min=1, metavar="HEIGHT WIDTH", help="Resize the images."),
    ] = None,
    depth: Annotated[
        int | None, typer.Option(help="How many layers of a trained model to use. By default all.")
    ] = None,
    reuse: Annotated[
        str,
        typer.Option(
            help="What becomes of those: keep, train further, or train afresh.",
            metavar="keep|further|afresh",
        ),
    ] = "keep",
) -> None:
    """Train layers on unlabelled data, and publish the stack.

    If it is interrupted, the same command goes on from its last epoch.
    """
    _check_name(name)
    layers = layers or ["auto"]
    options = reading(types, encoding, names, transpose)
    options |= {"label": label, "id": id, "ignore": ignore or (), "image_size": image_size}
    source, options = _data_for(layers[0], data, options)
    start = _start()
    stack = lz.pretrain(
        layers,
        source,
        seed=seed,
        scaling=scaling,  # type: ignore[arg-type]
        checkpoints=_checkpoints(),
        depth=depth,
        reuse=reuse,  # type: ignore[arg-type]
        **options,
    )
    _publish(stack, name, start)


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
        int | None,
        typer.Option(help="How many layers stay as they are. By default large ones on patches."),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(help="The most passes over the data. With 0, only the head is solved."),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Rows in a step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The size of a step.")] = None,
    optimizer: Annotated[str, typer.Option(help="adam, momentum or sgd.")] = "adam",
    dropout: Annotated[
        float | None, typer.Option(help="The rate at which hidden units are dropped.")
    ] = None,
    masking: Annotated[
        float | None, typer.Option(help="The rate at which inputs are dropped.")
    ] = None,
    adversarial: Annotated[
        float, typer.Option(help="How far rows are moved to raise their loss. Try 0.15.")
    ] = 0.0,
    weight_decay: Annotated[
        float | None,
        typer.Option(help="Each step shrinks matrices by this times the learning rate."),
    ] = None,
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
    _check_name(name)
    inputs, options = inputs_of(model), reading(types, encoding, names, transpose)
    options |= {"ignore": ignore or ()}
    dataset = read_early(data, like=inputs, label=label, id=id, **options)
    held_out: Any
    if validation is None or validation.replace(".", "", 1).isdecimal():
        if validation_label:
            raise lz.LayerzooError(
                "--validation-label needs data to label. Give --validation DATA."
            )
        held_out = validation and float(validation)
    else:
        inputs = replace(inputs, labels=list(dataset.label_names) or inputs.labels)
        inputs = replace(inputs, id=dataset.id_name or inputs.id)
        held_out = read_early(validation, like=inputs, label=validation_label, **options), None
    start = _start()
    tuned = lz.finetune(
        model,
        dataset,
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
    )
    for measure, value in tuned.provenance.metrics.items():
        typer.echo(f"{measure}: {value:.4g}", err=True)
    _publish(tuned, name, start)


@app.command()
def distill(
    model: ModelRef,
    data: Data,
    name: Name,
    units: Annotated[
        list[int] | None, typer.Option(help="A hidden layer's width. Repeat it for more layers.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.")] = None,
    seed: Seed = 0,
    types: Types = None,
    encoding: Encoding = None,
    names: Names = None,
    transpose: Transpose = False,
) -> None:
    """Train a small dense stack to imitate a large one, and publish it."""
    _check_name(name)
    dataset = read_early(data, like=inputs_of(model), **reading(types, encoding, names, transpose))
    options: dict[str, Any] = {"units": units} if units else {}
    start = _start()
    _publish(lz.distill(model, dataset, epochs=epochs, seed=seed, **options), name, start)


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
        _check_name(name)
    options: dict[str, Any] = {"label": label, "id": id, "ignore": ignore or ()}
    options |= reading(types, encoding, names, transpose)
    source, options = _data_for(stack or "", data, options)
    start = _start()
    model = lz.cluster(source, clusters, stack=stack, seed=seed, **options)
    tell(f"Found {model.head.outputs:,} clusters.")
    if name is not None:
        _publish(model, name, start)
    if out is not None:
        write_predictions(model, model.read(source, **options), out)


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


def _data_for(bottom: str, data: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The data, and the options that are left to read it with. If it can be, it is read at once.

    Args:
        bottom: A layer or a model. Only the plugins can tell which, and they need Keras.
    """
    if is_versioned(bottom):
        return read_early(data, like=inputs_of(bottom), **options), {}
    if Path(data).expanduser().is_dir():
        return data, options  # The size of its images depends on the layers.
    if not is_stored(bottom):
        return read_early(data, **options), {}
    try:
        read_early(data, like=inputs_of(bottom), **options)
    except lz.LayerzooError:
        read_early(data, **options)
    return data, options


def _publish(model: Any, name: str, start: float) -> None:
    ref = lz.zoo.publish(model, name)
    if ref.version:
        # A loss from before a clustering or a layer without one would mislead.
        loss = replace(model.provenance, runs=model.provenance.runs[-1:]).last_loss
        ending = "" if loss is None else f" The last loss was {loss:.4g}."
        tell(f"Trained and published in {time.perf_counter() - start:,.1f} s.{ending}")
        typer.echo(ref)


def _check_name(name: str) -> None:
    """Fail now, and not after the training, if the model could not be published."""
    with writable(check_name(name)).draft():
        pass


def _start() -> float:
    """Import Keras, and give the time at which the work begins."""
    devices = import_with_keras("layerzoo.engine.devices")
    devices.join_cluster()
    tell(devices.describe())
    return time.perf_counter()
