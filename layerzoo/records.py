"""The plain data that describes a model. Together with its weights, this is the stored format.

Pickles build these records by position, so a new field goes last, with a default.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from layerzoo.profile import Profile
from layerzoo.schema import Schema

Scalar = bool | int | float | str | None
DataKind = Literal["intensities", "counts", "measurements"]
TaskName = Literal["classify", "regress", "reconstruct"]

# The curve that holds the time of each epoch.
SECONDS = "seconds"
# The name of the target of a head that finds clusters.
CLUSTER = "cluster"
# In a card's commands: what stands for things that were in no file, and the model's name.
DATA, LABELS, NAMES, AGAIN = "DATA", "LABELS", "NAMES", "again"

_ROLES = {"classify": "classifier", "regress": "regressor", "reconstruct": "autoencoder"}


class Inputs(Struct, frozen=True):
    """The raw rows that a model was trained on, and so expects.

    Attributes:
        shape: One example, before it is flattened.
        names: The feature columns of a table; `labels` and `id` name its other columns.
        levels: How the data was written, where another way is a likely mistake: as whole numbers
            such as 0 to 255, as fractions in [0, 1], or as measurements in their own units.
        origin: What is subtracted from each column before rows become float32, if some column
            lies so far from zero that float32 would blur it.
        dtype: The type that holds the raw rows well enough, which the export asks for.
        schema: The type and treatment of each column, if the model is of a table.
    """

    columns: int
    shape: tuple[int, ...]
    low: float
    high: float
    levels: Literal["whole", "fractions", "units"] | None = None
    names: list[str] | None = None
    labels: list[str] = []
    id: str | None = None
    origin: list[float] | None = None
    dtype: Literal["float32", "float64"] = "float32"
    schema: Schema | None = None
    kind: DataKind | None = None


class StageRecord(Struct, frozen=True):
    """One layer and the scaling in front of it.

    Attributes:
        config: Holds no dicts, which Keras could take as orders to import a module.
        decoder: `"own"`; `"untied"` once trained to reconstruct; or `"stale"` once fine-tuning
            has moved the encoder away from it.
        class_name: Finds a script's layer where the class is defined but not registered.
    """

    layer: str
    package: str | None
    config: dict[str, Scalar | list[Scalar]]
    input: Profile
    scaling: Literal[
        "none", "linear", "logarithmic", "counts", "counts up to 1", "standardised counts"
    ]
    decoder: Literal["own", "untied", "stale"] = "own"
    class_name: str = ""


class Head(Struct, frozen=True):
    """What a fine-tuned model predicts.

    Attributes:
        flat: Whether the targets were a 1-D array.
        taps: The depths whose codes the head reads side by side, if not just the top's.
        names: The name of each target, if they have names.
        origin: What is added to the outputs in float64, if float32 would blur them.
        shortcut: Whether a linear function of the scaled input is added to its outputs.
    """

    task: TaskName
    outputs: int
    classes: list[bool | int | float | str] | None = None
    flat: bool = False
    taps: list[int] = []
    names: list[str] = []
    origin: list[float] | None = None
    shortcut: bool = False

    @property
    def finds_clusters(self) -> bool:
        return self.names == [CLUSTER]


class Architecture(Struct, frozen=True):
    inputs: Inputs
    stages: Annotated[list[StageRecord], Meta(min_length=1)]
    units: int
    head: Head | None = None

    @property
    def widths(self) -> list[int]:
        """The columns of each stage's codes, as the plan measured them."""
        return [stage.input.columns for stage in self.stages[1:]] + [self.units]


def role_of(architecture: Architecture) -> str:
    return _ROLES[architecture.head.task] if architecture.head else "encoder"


class Run(Struct, frozen=True):
    """The training of one layer, or one phase of fine-tuning, with its metrics by epoch."""

    title: str
    seconds: float
    curves: dict[str, list[float]]


class Provenance(Struct, frozen=True):
    """Where a model came from. `data` is a name, never a path.

    Attributes:
        commands: The arguments of each `layerzoo` command that makes it again, less the last
            one's name. Empty if it has a layer that no command can name.
    """

    data: str
    rows: int
    fingerprint: str
    seed: int
    runs: list[Run]
    parent: str | None = None
    metrics: dict[str, float] = {}
    notes: dict[str, str] = {}
    commands: list[list[str]] = []

    @property
    def last_loss(self) -> float | None:
        """The loss at the end of the last training that had one."""
        losses = [loss for run in self.runs for loss in run.curves.get("loss", [])[-1:]]
        return losses[-1] if losses else None
