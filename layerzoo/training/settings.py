"""How a supervised descent runs, and the defaults for a stack and its task."""

import math
from typing import Any

import msgspec

from layerzoo.engine.gradients import Optimizer
from layerzoo.models.stack import Stack
from layerzoo.options import Count, Natural, NonNegative, Positive, Rate, check_value
from layerzoo.records import Task
from layerzoo.training import head

_LEAST_STEPS = 1500
_RATES = {"adam": 1e-3, "momentum": 0.01, "sgd": 0.1}
# The most by which Adam's rate is raised, and the weight decay that goes with it.
_WITH_MANY_ROWS = {"classify": (6, 0.1), "reconstruct": (3, 0.3)}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    epochs: Natural
    batch_size: Count
    learning_rate: Positive
    optimizer: Optimizer = "adam"
    dropout: Rate = 0.0
    masking: Rate = 0.0
    adversarial: Rate = 0.0
    weight_decay: NonNegative = 0.0
    patience: Count | None = None
    seed: Natural = 0


def settings_for(stack: Stack, task: Task, rows: int, frozen: int, **given: Any) -> Settings:
    """What was given, checked, with a default for each `None`."""
    types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    given = {name: check_value(name, v, types[name]) for name, v in given.items() if v is not None}
    batch_size = given.get("batch_size", 32 if rows < 2000 else 128 if rows < 8000 else 256)
    least_epochs = 40 if frozen < stack.depth else 5
    optimizer = given.get("optimizer", "adam")
    defaults: dict[str, Any] = {
        "batch_size": batch_size,
        "epochs": min(200, max(least_epochs, math.ceil(_LEAST_STEPS * batch_size / rows))),
        "learning_rate": _RATES[optimizer],
    }
    if task == "classify":
        defaults |= {"dropout": 0.2, "masking": 0.3 if has_redundant_input(stack) else 0.0}
    if frozen == stack.depth and rows <= head.MOST_ROWS and any(s.is_sparse for s in stack.stages):
        # The head is solved on every row. On codes this wide, descent would only overfit them.
        defaults["epochs"] = 0
    if task in _WITH_MANY_ROWS and optimizer == "adam" and frozen < stack.depth:
        # Few rows must not undo what pretraining found. Many can improve on it.
        most, defaults["weight_decay"] = _WITH_MANY_ROWS[task]
        defaults["learning_rate"] *= min(most, max(1, rows / 1500))
    return Settings(**defaults | given)


def has_redundant_input(stack: Stack) -> bool:
    """Columns that are few, or measurements, each say something that no other does."""
    return stack.stages[0].record.input.bounded and stack.architecture.inputs.columns >= 32
