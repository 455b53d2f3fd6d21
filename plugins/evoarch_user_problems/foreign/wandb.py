"""The translator of the parameters of a W&B sweep."""

import math
from collections.abc import Mapping
from typing import Any

from evoarch import Float, Int, UserError
from evoarch.errors import unknown
from evoarch.spaces import Distribution, create_choice, create_weighted_choice
from evoarch_user_problems.foreign.parameters import (
    create_normal,
    create_rounded_range,
    parse_number,
    translate_parameters,
    validate_keys,
    validate_list,
)

IDENTIFYING_KEYS = {"value", "values", "min", "distribution", "parameters"}

ARGUMENT_NAMES = {
    "constant": ("value",),
    "categorical": ("values",),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": ("min", "max"),
    "uniform": ("min", "max"),
    "log_uniform": ("min", "max"),
    "log_uniform_values": ("min", "max"),
    "inv_log_uniform": ("min", "max"),
    "inv_log_uniform_values": ("min", "max"),
    "q_uniform": ("min", "max", "q"),
    "q_log_uniform": ("min", "max", "q"),
    "q_log_uniform_values": ("min", "max", "q"),
    "normal": ("mu", "sigma"),
    "log_normal": ("mu", "sigma"),
    "q_normal": ("mu", "sigma", "q"),
    "q_log_normal": ("mu", "sigma", "q"),
    "beta": ("a", "b"),
    "q_beta": ("a", "b", "q"),
}


def translate_space(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the `parameters` section of a sweep configuration."""
    return translate_parameters("W&B", parameters, _translate_parameter)


def _translate_parameter(entry: Mapping[str, Any]) -> Any:
    if "parameters" in entry:
        return translate_space(entry["parameters"])
    name = entry.get("distribution") or _infer_distribution(entry)
    if name not in ARGUMENT_NAMES:
        raise unknown("distribution", name, ARGUMENT_NAMES)
    validate_keys(entry, ("distribution", *ARGUMENT_NAMES[name]))
    if name == "constant":
        return create_choice([entry["value"]])
    if name == "categorical":
        return create_choice(validate_list(entry["values"]))
    if name == "categorical_w_probabilities":
        return create_weighted_choice(validate_list(entry["values"]), entry["probabilities"])

    numbers = {key: parse_number(key, entry[key]) for key in ARGUMENT_NAMES[name] if key in entry}
    log, step = "log" in name, numbers.get("q", 1) if name.startswith("q_") else None
    if name.endswith("normal"):
        return create_normal(numbers.get("mu", 0), numbers.get("sigma", 1), log, step)
    if name.endswith("beta"):
        from scipy import stats

        return Distribution(stats.beta(numbers.get("a", 1), numbers.get("b", 1)), step=step)

    low, high = numbers["min"], numbers["max"]
    if name == "inv_log_uniform":
        low, high = math.exp(-high), math.exp(-low)
    elif name.endswith("log_uniform"):  # without the suffix `_values`, the bounds are exponents
        low, high = math.exp(low), math.exp(high)
    if step is not None:
        return create_rounded_range(low, high, step, log, clip=False)
    return Int(low, high) if name == "int_uniform" else Float(low, high, log)


def _infer_distribution(entry: Mapping[str, Any]) -> str:
    if "value" in entry:
        return "constant"
    if "values" in entry:
        return "categorical_w_probabilities" if "probabilities" in entry else "categorical"
    if "q" in entry:
        raise UserError("`q` needs a distribution such as q_uniform")
    return "int_uniform" if type(entry["min"]) is type(entry["max"]) is int else "uniform"
