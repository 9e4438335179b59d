"""How a supervised descent runs. This is the one place where its defaults are settled."""

import math
from typing import Any

import msgspec

from layerzoo.engine.gradients import Optimizer
from layerzoo.errors import LayerzooError
from layerzoo.models.span import spans
from layerzoo.models.stack import Stack
from layerzoo.models.tasks import Tuning
from layerzoo.options import Count, Natural, NonNegative, Positive, Rate, check_value
from layerzoo.training import head
from layerzoo.training.data_kind import MANY_COLUMNS

_RATES = {"adam": 1e-3, "momentum": 0.01, "sgd": 0.1}
# Few rows must not undo what pretraining found. From this many on, the rate grows with the rows.
_ROWS_AT_THE_USUAL_RATE = 1500
# The batch size below each number of rows. Small data needs small batches to get enough steps.
_BATCH_SIZES = {2000: 32, 8000: 128, math.inf: 256}
# A head alone, which starts from its exact solution, needs far fewer epochs than a whole network.
_LEAST_STEPS, _LEAST_EPOCHS, _LEAST_EPOCHS_OF_A_HEAD, _MOST_EPOCHS = 1500, 40, 5, 200
# A student stops at whichever of these comes first.
_STUDENT_STEPS, _STUDENT_EPOCHS, _STUDENT_RATE = 2000, 30, 3e-3
# The teachers hold a matrix of labels by labels, and each of them one of rows by outputs.
MOST_TAUGHT_LABELS, MOST_TAUGHT_OUTPUTS = 8000, 200
# Solving a head takes memory in the square of its codes: 4 GB for this many.
_WIDEST_SOLVED_HEAD = 2**15
# Dropping one of a few units would drop what no other unit knows.
_FEWEST_TO_DROP = 64


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `lz.finetune`. Dropout is for layers of `fewest_to_drop` units or more."""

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
    fewest_to_drop: int = _FEWEST_TO_DROP
    solves_wide_head: bool = False


def settings_for(
    stack: Stack,
    tuning: Tuning,
    rows: int,
    frozen: int,
    validation: Any,
    taught: bool,
    **given: Any,
) -> Settings:
    """What was given, checked, with a default for each `None`.

    Args:
        taught: Whether the `rows` are a lesson from teachers.
    """
    types = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    given = {name: check_value(name, v, types[name]) for name, v in given.items() if v is not None}
    head_alone = frozen == stack.depth
    usual_size = next(size for most, size in _BATCH_SIZES.items() if rows < most)
    if any(stage.positions > 1 for stage in stack.stages[frozen:]):
        usual_size = min(_BATCH_SIZES.values())  # The gradient keeps the codes of every patch.
    enough = math.ceil(_LEAST_STEPS * given.get("batch_size", usual_size) / rows)
    least = _LEAST_EPOCHS_OF_A_HEAD if head_alone else _LEAST_EPOCHS
    defaults: dict[str, Any] = {
        "batch_size": usual_size,
        "epochs": min(_MOST_EPOCHS, max(least, enough)),
        "learning_rate": _RATES[given["optimizer"]],
        "dropout": tuning.dropout,
        "masking": tuning.masking if has_redundant_input(stack) else 0.0,
    }
    if head_alone and rows <= head.MOST_ROWS and any(stage.is_sparse for stage in stack.stages):
        # The head is solved on every row. On codes this wide, descent would only overfit them.
        defaults["epochs"] = 0
    is_wide = head.MOST_ROWS < stack.units() <= _WIDEST_SOLVED_HEAD and rows > head.MOST_ROWS
    is_dense = not any(span.stages[-1].is_sparse for _, span in spans(stack.stages))
    if head_alone and is_wide and is_dense and not (taught or _asked(given)):
        defaults |= {"epochs": 0, "solves_wide_head": True}
    if given["optimizer"] == "adam" and not head_alone:
        defaults["weight_decay"] = tuning.weight_decay
        defaults["learning_rate"] *= min(tuning.rate_growth, max(1, rows / _ROWS_AT_THE_USUAL_RATE))
    if taught:
        defaults |= _defaults_of_a_student(given, rows, usual_size, head_alone)
    if given.get("dropout") and not head_alone:
        # If it is asked for and every layer is narrow, it acts on the widest.
        widest = max(stage.width for stage in stack.stages[frozen:])
        defaults["fewest_to_drop"] = min(_FEWEST_TO_DROP, widest)
    settings = Settings(**defaults | given)
    _refuse_idle_options(given | {"validation": validation}, settings.epochs, head_alone)
    return settings


def _defaults_of_a_student(
    given: dict[str, Any], rows: int, batch_size: int, head_alone: bool
) -> dict[str, Any]:
    """A lesson has no noise to overfit, so the student needs none of its own."""
    steps = math.ceil(rows / given.get("batch_size", batch_size))
    enough = min(_STUDENT_EPOCHS, math.ceil(_STUDENT_STEPS / steps))
    defaults = {"epochs": _LEAST_EPOCHS_OF_A_HEAD if head_alone else enough}
    rate = {"learning_rate": _STUDENT_RATE} if given["optimizer"] == "adam" else {}
    return defaults | rate | {"dropout": 0.0, "masking": 0.0, "weight_decay": 0.0}


def wants_teachers(
    teachers: bool | None, possible: bool, unlabelled: bool, head_alone: bool, given: dict[str, Any]
) -> bool:
    """By default they pass the labels on to unlabelled rows. With none of those, whoever sets an
    option of the descent gets plain descent on the labels."""
    stops_early = given["epochs"] == 0 or given["patience"] is not None
    if check_value("teachers", teachers, bool | None) is None:
        untouched = not head_alone and not _asked(given)
        return possible and not stops_early and (unlabelled or untouched)
    if teachers and not possible:
        raise LayerzooError(
            f"Teachers classify or regress, from 2 to {MOST_TAUGHT_LABELS:,} labels and "
            f"with up to {MOST_TAUGHT_OUTPUTS} outputs. Leave teachers out."
        )
    if teachers and stops_early:
        raise LayerzooError(
            "A student runs all its epochs. Leave out patience and 0 epochs, or teachers."
        )
    return bool(teachers)


def has_redundant_input(stack: Stack) -> bool:
    """Columns that are few, or measurements, each say something that no other does. So do the few
    pixels of a patch."""
    bottom = stack.stages[0].record.input
    return bottom.bounded and bottom.columns >= MANY_COLUMNS and stack.positions == 1


def _asked(given: dict[str, Any]) -> list[str]:
    return [name for name, value in given.items() if value and value != "adam" and name != "seed"]


def _refuse_idle_options(given: dict[str, Any], epochs: int, head_alone: bool) -> None:
    asked = _asked(given)
    if "masking" in asked and head_alone:
        raise LayerzooError(
            "Every layer is frozen or has no gradient, so masking the input would do nothing. "
            "Leave masking out, or use dropout."
        )
    if asked and not epochs:
        raise LayerzooError(
            f"The head is solved exactly, with 0 epochs of descent, so {asked[0]} would do "
            f"nothing. Leave {asked[0]} out, or set epochs above 0."
        )
    if "patience" in asked and given["validation"] == 0:
        raise LayerzooError("Patience needs validation rows. Leave out patience or validation=0.")
