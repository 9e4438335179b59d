"""A trained stack at the bottom of the layers that `pretrain` is given."""

import dataclasses
from typing import Any, Literal

from layerzoo.data import Dataset
from layerzoo.data.columns import Header, Wanted, assign_roles, fold
from layerzoo.data.typed import from_table
from layerzoo.errors import LayerzooError, abridge
from layerzoo.layers.hints import hints_of
from layerzoo.layers.protocol import PretrainableLayer, can_learn, trains_by_steps
from layerzoo.models.finetuned import encoder_of
from layerzoo.models.model import Model
from layerzoo.models.span import spans
from layerzoo.models.stage import Stage
from layerzoo.options import check_value
from layerzoo.training.intake import Intake, take_in
from layerzoo.training.learnable import learnable_rows
from layerzoo.zoo.publishing import as_model, is_trained
from layerzoo.zoo.store import is_stored

Reuse = Literal["keep", "further", "afresh"]


class Parent:
    """A trained stack, and what becomes of each of its stages.

    Attributes:
        kept: The stages at the bottom that stay as they are.
        carried: The stages whose weights are used: the kept ones, and those that train further.
    """

    def __init__(self, model: Model, depth: int | None, reuse: Reuse) -> None:
        self.model, self.reuse = model, reuse
        self.stack = encoder_of(model).cut(depth)
        self.kept = self.carried = stages = [] if reuse == "afresh" else list(self.stack.stages)
        if reuse == "further":
            going_on = [goes_on(stage) for stage in stages]
            if not any(going_on):
                raise LayerzooError(
                    f"No layer of {model!r} can go on from its weights. Train it afresh, with "
                    "--reuse afresh (reuse='afresh' in Python)."
                )
            # A layer that cannot follow the one below it starts again, and so do all above it.
            first = going_on.index(True)
            self.carried = stages[: [*going_on, False].index(False, first)]
            self.kept = stages[: max([0, *(end for end, _ in spans(stages) if end <= first)])]

    def layers_to_train(self) -> list[PretrainableLayer]:
        """Untrained layers with the options of those that are not kept."""
        layers = []
        for number, stage in list(enumerate(self.stack.stages, 1))[len(self.kept) :]:
            if not can_learn(stage.encoder):
                raise LayerzooError(
                    f"Layer {number} ({stage.record.layer}) cannot be pretrained. Keep the stack "
                    "as it is, or make it again as its card says."
                )
            config = stage.record.config | ({"seed": None} if "seed" in stage.record.config else {})
            layers.append(type(stage.encoder).from_config(config))
        return layers

    def take_in(self, data: Any, reading: dict[str, Any], scaling: str) -> tuple[Dataset, Intake]:
        """The data must have the parent's columns. Only a fresh start scales them anew."""
        stack, inputs = self.stack, self.stack.architecture.inputs
        dataset = stack.read(data, **reading)
        _refuse_new_columns(dataset, stack)
        if self.reuse == "afresh":
            dataset = _with_its_own_schema(dataset)
            is_unscaled = inputs.kind is None and stack.stages[0].record.scaling == "none"
            as_before = "none" if is_unscaled else inputs.kind or "auto"
            return dataset, take_in(dataset, as_before if scaling == "auto" else scaling)
        if scaling != "auto":
            raise LayerzooError("A trained stack keeps its own scaling. Leave the scaling out.")
        rows, summary = learnable_rows(stack, dataset)
        profile = dataclasses.replace(stack.stages[0].record.input, rows=len(rows))
        return dataset, Intake(inputs, rows, summary, inputs.kind, profile, slice(0))


def split_off_parent(layers: Any, depth: int | None, reuse: str) -> tuple[Parent | None, list[Any]]:
    """The trained stack that comes first, if there is one, and the new layers."""
    items = [layers] if is_trained(layers) or not isinstance(layers, list | tuple) else list(layers)
    chosen: Reuse = check_value("reuse", reuse, Reuse)
    for item in filter(_is_parent, items[1:]):
        raise LayerzooError(f"{item} is trained, so it can only be the bottom. Put it first.")
    if not (items and _is_parent(items[0])):
        if depth is not None or chosen != "keep":
            raise LayerzooError("depth and reuse act on a trained stack. Put one first.")
        return None, items
    if len(items) == 1 and depth is None and chosen == "keep":
        raise LayerzooError(
            f"{items[0]} is trained already. Add layers after it, or train it again with --reuse "
            "further or afresh (reuse= in Python)."
        )
    return Parent(as_model(items[0]), depth, chosen), items[1:]


def goes_on(stage: Stage) -> bool:
    """Whether training can start from its weights. Stored rows would be those of the old data."""
    is_whole = stage.record.decoder == "own" and not hints_of(stage.encoder).stores_training_rows
    return is_whole and trains_by_steps(stage.encoder)


def _is_parent(item: Any) -> bool:
    """A word that names neither a layer nor a model is reported as an unknown layer."""
    return is_trained(item) and (not isinstance(item, str) or "@" in item or is_stored(item))


def _refuse_new_columns(dataset: Dataset, stack: Model) -> None:
    inputs = stack.architecture.inputs
    if not (dataset.source and inputs.names):
        return
    table = dataset.source.table
    header = Header.of(table)
    met = {fold(name) for name in (*inputs.names, *(c.name for c in inputs.schema or ()))}
    others = map(header.name, assign_roles(header, dataset.source.wanted).others)
    if header.is_named and (new := [name for name in others if fold(name) not in met]):
        raise LayerzooError(
            f"{dataset.name} has the column {abridge(map(repr, new), 8)}, which the trained stack "
            "does not take. Leave it out with --ignore (ignore= in Python), or pretrain a new one."
        )


def _with_its_own_schema(dataset: Dataset) -> Dataset:
    """The columns keep the parent's roles and types, and their levels are found anew."""
    if not (dataset.source and dataset.schema):
        return dataset
    table, asked = dataset.source.rows(), dataset.source.wanted
    header = Header.of(table)
    present = [column for column in dataset.schema if header.has(column.name)]
    named = {*asked.named(), *dataset.label_names, dataset.id_name}
    ignored = [c.name for c in present if c.reason == "as asked" and c.name not in named]
    types = {c.name: f"{c.type}:{c.order}" if c.order else c.type for c in present if c.is_feature}
    id = dataset.id_name if dataset.id_name and header.has(dataset.id_name) else None
    wanted = Wanted(
        dataset.label_names, id, None, [*asked.ignored, *ignored], {**types, **asked.types}
    )
    return dataclasses.replace(from_table(table, wanted), reading=dataset.reading)
