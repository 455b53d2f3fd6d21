"""The translator of NNI's search spaces."""

import math
from collections.abc import Mapping
from typing import Any

from evoarch import Float, Int, OneOf, UserError
from evoarch.errors import unknown
from evoarch.spaces import create_choice
from evoarch_user_problems.foreign.parameters import (
    create_normal,
    create_rounded_range,
    parse_number,
    translate_parameters,
    validate_list,
)

ARGUMENT_NAMES = {
    "randint": ("lower", "upper"),
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "quniform": ("low", "high", "q"),
    "qloguniform": ("low", "high", "q"),
    "normal": ("mu", "sigma"),
    "lognormal": ("mu", "sigma"),
    "qnormal": ("mu", "sigma", "q"),
    "qlognormal": ("mu", "sigma", "q"),
}


def translate_space(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a mapping of names to `{"_type": ..., "_value": ...}` entries."""
    return translate_parameters("NNI", parameters, _translate_parameter)


def _translate_parameter(entry: Mapping[str, Any]) -> Any:
    type_name, arguments = entry["_type"], validate_list(entry["_value"])
    if type_name == "choice":
        return _translate_choice(arguments)
    if type_name not in ARGUMENT_NAMES:
        raise unknown("_type", type_name, ["choice", *ARGUMENT_NAMES])
    if len(arguments) != len(names := ARGUMENT_NAMES[type_name]):
        raise UserError(f"{type_name} takes [{', '.join(names)}], not {arguments}")
    numbers = list(map(parse_number, names, arguments))
    if type_name == "randint":
        return Int(math.ceil(numbers[0]), math.ceil(numbers[1]) - 1)
    log, step = "log" in type_name, numbers[2] if len(numbers) == 3 else None
    if "normal" in type_name:
        return create_normal(numbers[0], numbers[1], log, step)
    if step is None:
        return Float(numbers[0], numbers[1], log)
    return create_rounded_range(numbers[0], numbers[1], step, log, clip=True)


def _translate_choice(options: list[Any]) -> Any:
    is_named = [isinstance(option, Mapping) and "_name" in option for option in options]
    if not any(is_named):
        return create_choice(options)
    if not all(is_named) or len({option["_name"] for option in options}) < len(options):
        raise UserError("each option of a nested choice needs a `_name` of its own")
    return OneOf(
        {
            option["_name"]: translate_space({k: v for k, v in option.items() if k != "_name"})
            for option in options
        }
    )
