"""The one place where what an earlier release stored becomes what today's code expects.

A model is stored as records and arrays: in the zoo, in a pickle or in a `.keras` file. All three
pass through `upgrade`. A new format adds one step here, and a folder in `tests/stored/`.
"""

import importlib
import json
import sys
from types import ModuleType
from typing import Any

FORMAT = 2

# The records of a model as JSON values: its `format`, `architecture` and `provenance`, and in the
# zoo the other fields of its manifest.
type Stored = dict[str, Any]


def upgrade(stored: Stored, arrays: dict[str, Any]) -> None:
    """Change records and their arrays, in place, to today's format.

    `arrays` is empty where only the records are wanted. `format` still says what was stored.
    """
    for number in range(stored["format"], FORMAT):
        _STEPS[number](stored, arrays)


def _from_format_1(stored: Stored, arrays: dict[str, Any]) -> None:
    architecture = stored["architecture"]
    stages, head = architecture["stages"], architecture["head"]
    widths = [stage["input"]["columns"] for stage in stages[1:]] + [architecture["units"]]
    for stage, width in zip(stages, widths, strict=True):
        # `sne` was a linear projection.
        if (stage["layer"], stage["package"]) == ("sne", "layerzoo"):
            stage["layer"] = "linear"
            stage["config"] = {name: stage["config"][name] for name in ("units", "seed")}
        # A script's class was known only by its layer's name.
        stage["class_name"] = stage["layer"]
        # A layer with a unit for each row did not count as holding its rows.
        if width >= stage["input"]["rows"]:
            stored["stores_training_rows"] = True
    # Several targets from one array had a single name.
    if head and head["task"] == "regress" and len(head["names"]) != head["outputs"]:
        head["names"] = []


_STEPS = {1: _from_format_1}


def from_keras_config(config: dict[str, str]) -> Stored:
    """The records in a `.keras` file. Format 1 wrote a pair, with no number."""
    records = json.loads(config["records"])
    return _numbered(*records) if isinstance(records, list) else records


def from_first_pickle(
    model_class: Any, architecture: Any, provenance: Any, arrays: Any, classes: Any
) -> Any:
    """What a pickle of format 1 calls, under the name `Model.assemble`."""
    import msgspec

    stored = _numbered(*msgspec.to_builtins([architecture, provenance]))
    return model_class.restore(stored, arrays, classes)


def _numbered(architecture: Any, provenance: Any) -> Stored:
    return {"format": 1, "architecture": architecture, "provenance": provenance}


def _forward(old: str, new: str, name: str, new_name: str | None = None) -> None:
    """Let a pickle find a name in a module that has moved, without importing Keras until then."""

    def find(wanted: str) -> Any:
        if wanted != name:
            raise AttributeError(wanted)
        return getattr(importlib.import_module(new), new_name or name)

    sys.modules[old] = ModuleType(old)
    vars(sys.modules[old])["__getattr__"] = find


_forward("layerzoo.base", "layerzoo.layers.base", "_restore")
_forward("layerzoo.dense", "layerzoo.layers.dense", "Dense")
_forward("layerzoo_drm.sne", "layerzoo.layers.dense", "LinearSNE", "Linear")
