"""The translator of ConfigSpace's serialized spaces."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from evoarch import Choice, Float, Int, Ordered, UserError
from evoarch.errors import unknown
from evoarch.spaces import AllOf, Distribution, Inactive, create_choice, create_weighted_choice
from evoarch_user_problems.foreign.parameters import (
    create_normal,
    translate_parameters,
    validate_list,
)

NUMERIC_TYPES = [
    f"{distribution}_{number_type}"
    for distribution in ("uniform", "normal", "beta")
    for number_type in ("int", "float")
]
COMPARISON_SYMBOLS = {"EQ": "==", "NEQ": "!=", "GT": ">", "LT": "<"}

Alternatives = list[dict[str, Any]]
"""A `when` condition, which holds if any of its dicts does."""


def translate_space(space: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the result of `ConfigurationSpace.to_serialized_dict()`."""
    if space.get("forbiddens"):
        raise UserError("ConfigSpace's forbidden clauses cannot be read: write a `valid` rule.")
    entries = _map_entries_by_key(space["hyperparameters"], "name")
    genes = translate_parameters("ConfigSpace", entries, _translate_hyperparameter)
    conditions = _map_entries_by_key(space["conditions"] or [], "child")
    translate_condition = partial(_translate_condition, genes, set(conditions))
    for name, when in translate_parameters("ConfigSpace", conditions, translate_condition).items():
        if name not in genes:
            raise unknown("child of a ConfigSpace condition", name, genes)
        genes[name].when = when
    return genes


def _map_entries_by_key(entries: list[Any], key: str) -> dict[str, Any]:
    entries_by_name = {}
    for entry in entries:
        name = entry.get(key) if isinstance(entry, Mapping) else None
        if not isinstance(name, str) or name in entries_by_name:
            raise UserError(f"ConfigSpace's entry {entry!r} needs a unique {key!r}.")
        entries_by_name[name] = entry
    return entries_by_name


def _translate_hyperparameter(entry: Mapping[str, Any]) -> Any:
    type_name = entry["type"]
    if type_name == "categorical":
        values = validate_list(entry["choices"])
        weights = entry.get("weights") or entry.get("probabilities")
        return create_weighted_choice(values, weights) if weights else create_choice(values)
    if type_name == "ordinal":
        return Ordered(entry["sequence"])
    if type_name == "constant":
        return Choice([entry["value"]])
    if type_name not in NUMERIC_TYPES:
        raise unknown("type", type_name, ["categorical", "ordinal", "constant", *NUMERIC_TYPES])

    # Only files from versions before 1.0 have `q`, or a normal distribution without bounds.
    is_integer, log, step = type_name.endswith("int"), bool(entry.get("log")), entry.get("q")
    if type_name.startswith("uniform"):
        if is_integer:
            return Int(entry["lower"], entry["upper"], log, None if log and step == 1 else step)
        return Float(entry["lower"], entry["upper"], log, step)
    step = step or (1 if is_integer else None)
    if type_name.startswith("normal") and entry.get("lower") is entry.get("upper") is None:
        return create_normal(entry["mu"], entry["sigma"], log, step)
    source = _create_bounded_source(entry, log, is_integer)
    return Distribution(source, log, step, bounds=(entry["lower"], entry["upper"]))


def _create_bounded_source(entry: Mapping[str, Any], log: bool, is_integer: bool) -> Any:
    """Return a SciPy distribution. ConfigSpace defines it on [0, 1] and scales it to the bounds."""
    from scipy import stats

    low, high = entry["lower"], entry["upper"]
    if not low < high or (log and low <= 0):
        raise UserError(f"its range, {low} to {high}, must ascend, and be positive on a log scale")
    transform = math.log if log else float
    margin = 0.5 if is_integer and not log else 0  # every integer gets an equally wide bin
    start, width = transform(low) - margin, transform(high) - transform(low) + 2 * margin
    if entry["type"].startswith("beta"):
        return stats.beta(entry["alpha"], entry["beta"], start, width)
    span = transform(high) - transform(low)
    mean = (transform(entry["mu"]) - transform(low)) / span
    deviation = (abs(math.log(low + entry["sigma"])) if log else entry["sigma"]) / span
    return stats.truncnorm(
        -mean / deviation, (1 - mean) / deviation, start + mean * width, deviation * width
    )


def _translate_condition(
    genes: Mapping[str, Any], conditional_names: set[str], condition: Mapping[str, Any]
) -> Alternatives:
    type_name = condition["type"]
    if type_name in ("AND", "OR"):
        operands = [
            _translate_condition(genes, conditional_names, operand)
            for operand in condition["conditions"]
        ]
        if type_name == "OR":
            return [alternative for operand in operands for alternative in operand]
        alternatives: Alternatives = [{}]
        for operand in operands:
            alternatives = [
                _merge_entries(left, right) for left in alternatives for right in operand
            ]
        return alternatives

    parent = condition["parent"]
    if type_name == "IN":
        return [{parent: condition["values"]}]
    if type_name not in COMPARISON_SYMBOLS:
        raise unknown("condition type", type_name, ["AND", "OR", "IN", *COMPARISON_SYMBOLS])
    value, parent_gene = condition["value"], genes.get(parent)
    if type_name in ("GT", "LT") and _is_unsorted_ordinal(parent_gene, value):
        # ConfigSpace compares the indices of an ordinal's values, whereas `when` compares numbers.
        values = list(genes[parent].values)
        index = values.index(value)
        return [{parent: values[index + 1 :] if type_name == "GT" else values[:index]}]
    alternatives = [{parent: {COMPARISON_SYMBOLS[type_name]: value}}]
    if type_name == "NEQ" and parent in conditional_names:  # an inactive parent equals nothing
        alternatives.append({parent: Inactive()})
    return alternatives


def _is_unsorted_ordinal(gene: Any, operand: Any) -> bool:
    """Return whether comparing `gene` with `operand` by value may differ from doing so by index."""
    if not isinstance(gene, Ordered) or not isinstance(operand, int | float):
        return False
    return create_choice(gene.values) != Ordered(list(gene.values))


def _merge_entries(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    """Return the conjunction of two `when` dicts."""
    merged = dict(left)
    for parent, entry in right.items():
        merged[parent] = AllOf([merged[parent], entry]) if parent in merged else entry
    return merged
