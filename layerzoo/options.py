"""The options of layers and recipes: read from a signature, and checked against its types."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import msgspec
import numpy as np

from layerzoo.errors import LayerzooError, unknown
from layerzoo.limits import MAX_UNITS

__all__ = ["Count", "Natural", "NonNegative", "Positive", "Rate", "Share", "Units"]

Count = Annotated[int, msgspec.Meta(ge=1)]
Units = Annotated[int, msgspec.Meta(ge=1, le=MAX_UNITS)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]

REQUIRED = inspect.Parameter.empty


class Option(NamedTuple):
    default: Any
    annotation: Any


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The named parameters of a function, after its first."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
    return {
        p.name: Option(p.default, _type_of(p))
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def check_options(
    owner: str, given: Mapping[str, Any], options: Mapping[str, Option]
) -> dict[str, Any]:
    """`given` as plain Python values, or an error that names the option at fault."""
    for name in given.keys() - options.keys():
        raise unknown(f"{owner} option", name, options)
    return {
        name: check_value(f"{owner} option {name}", value, options[name].annotation)
        for name, value in given.items()
    }


def check_value(what: str, value: Any, annotation: Any) -> Any:
    """`value` as a plain Python value of the annotated type."""
    value = plain(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise LayerzooError(f"The {what} cannot be {value}. Give a finite number.")
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        choices = _choices(annotation)
        rule = f"Choose from: {', '.join(choices)}" if choices else str(error).replace("`", "")
        raise LayerzooError(f"The {what} cannot be {value!r}. {rule}.") from None


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that JSON takes."""
    return value.item() if isinstance(value, np.generic) else value


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if isinstance(parameter.default, bool):
        return bool
    return int | float | None if isinstance(parameter.default, int | float) else Any


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
