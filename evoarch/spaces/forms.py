"""The forms in which a space is declared, as Python objects or as JSON-like data."""

import copy
import difflib
import enum
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoarch.errors import UserError, unknown
from evoarch.spaces.distributions import convert_distribution, is_distribution
from evoarch.spaces.domains import Bool, Choice, Conditional, Float, Int, Ordered, create_choice

DOMAIN_CLASSES: dict[str, Any] = {"choice": Choice, "ordered": Ordered, "int": Int, "float": Float}
FORM_KEYS = (*DOMAIN_CLASSES, "repeat", "one_of")
OPTIONAL_KEYS = {"int": ("log", "step"), "float": ("log", "step"), "repeat": ("of",)}
FORMS_HELP = (
    "[a, b, c], bool, {choice: [a, b]}, {ordered: [a, b]}, {int: [1, 8]}, {float: [0, 1]}, "
    "{repeat: [1, 4], of: …}, {one_of: …}, a SciPy or Optuna distribution, or a mapping of "
    "further genes. To use it as a constant, put it in a list"
)

FOREIGN_FORM_KEYS = (
    *("loguniform", "quniform", "range", "values", "integer", "categorical"),
    *("grid_search", "randint"),
)
"""A mapping whose only key resembles one of these or of `FORM_KEYS` is a mistyped form."""

FOREIGN_KEY_SETS = (
    {"low", "high"},
    {"min", "max"},
    {"lower", "upper"},
    {"min_value", "max_value"},
    {"minval", "maxval"},
    {"minvalue", "maxvalue"},
    {"start", "stop"},
    {"type", "bounds"},
    {"type", "choices"},
    {"type", "values"},
    {"type", "range"},
    {"distribution", "values"},
    {"distribution", "mu"},
    {"_type", "_value"},
)
"""A mapping with constants under such keys is a gene in another syntax, not a group."""

_FOREIGN_TYPE_KEYS = ("type", "distribution", "dist", "space", "sampler", "class_name", "_target_")
_FOREIGN_TYPE = re.compile(
    r"(?i)([\w.]*\b(tune|hp|distributions)\.\w+|q?_?(log)?_?(uniform|randint)\w*|log"
    r"|categorical|choice|range|discrete|int(eger)?|float|double)"
)
"""A mapping with such a value under one of those keys is a gene in another syntax too."""

_GENE_LIKE_TEXT = re.compile(
    r"""(?ix)
    bool(ean)? | int(eger)? | float
    | [\w.:]* \s* [(\[{] .* [)\]}]                     # uniform(0, 1), width:[8, 16]
    | [-\d.]+ (\s+ [-\d.]+)+ | -\w+ (\s+ -\w+)+         # 1 2 3, -relu -gelu
    | [\w.+-]+ (\s* [,;] \s* [\w.+-]+)+                # relu, gelu
    | -?[\d.][\de.+-]* \s* (\.\.+ | \s-\s | to) \s* -?[\d.][\de.+-]* | [\d.]+-[\d.]+
    """
)
"""Text that is more likely a mistyped gene than a constant."""


@dataclass
class Repeat(Conditional):
    """A variable-length list of blocks, each with independent values for the same genes.

    Args:
        of: The declaration of one block, in any form.
        low: The minimum number of blocks.
        high: The maximum number of blocks.
    """

    of: Any
    low: int
    high: int


@dataclass
class OneOf(Conditional):
    """One of several groups of genes. Its value is a dict of `type` and that option's genes.

    Args:
        options: The genes of each option, by the option's name.
    """

    options: Mapping[str, Any]


@dataclass
class GeneGroup(Conditional):
    """A dict with a declaration for each key."""

    members: Mapping[Any, Any]


@dataclass
class GeneList(Conditional):
    """A fixed-length list with a declaration for each item."""

    items: Sequence[Any]


def parse_form(declaration: Any) -> Conditional:
    """Convert the outermost level of `declaration` to a new form object.

    Raises:
        UserError: If `declaration` matches no form.
    """
    if isinstance(declaration, Conditional):
        return copy.copy(declaration)
    if is_distribution(declaration):
        return convert_distribution(declaration)
    if isinstance(declaration, range) and declaration:
        low, high = sorted((declaration[0], declaration[-1]))
        return Int(low, high, step=abs(declaration.step))
    if isinstance(declaration, list | tuple) and _is_gene_list(declaration):
        return GeneList(declaration)
    if isinstance(declaration, list):
        if declaration and all(map(_is_named_foreign_gene, declaration)):
            raise _create_form_error(declaration)
        return create_choice(declaration)
    if isinstance(declaration, np.ndarray) and declaration.ndim:
        return create_choice(declaration.tolist())
    if _is_bool_form(declaration):
        return Bool()
    if isinstance(declaration, Mapping) and declaration:
        key = _find_form_key(declaration)
        return _parse_mapping_form(declaration, key) if key else _parse_group(declaration)
    if _is_constant(declaration):
        return Choice([declaration.item() if isinstance(declaration, np.generic) else declaration])
    raise _create_form_error(declaration)


def _create_form_error(declaration: Any) -> UserError:
    return UserError(f"{declaration!r} is none of these forms: {FORMS_HELP}")


def _is_bool_form(declaration: Any) -> bool:
    return declaration is bool or (isinstance(declaration, str) and declaration == "bool")


def _is_constant(value: Any) -> bool:
    """Exclude tuples, sets and unknown objects, which other tools use for ranges."""
    if isinstance(value, str):
        return not _GENE_LIKE_TEXT.fullmatch(value.strip())
    if inspect.isclass(value):
        return value.__module__ != "builtins" and not issubclass(value, Conditional)
    scalar_types = int | float | np.generic | os.PathLike | enum.Enum
    return value is None or isinstance(value, scalar_types) or inspect.isroutine(value)


def _iterate_nested_values(root: Any) -> Iterator[Any]:
    """Yield `root` and everything in its nested lists, tuples and dicts, which may be cyclic."""
    stack, visited_ids = [root], set[int]()
    while stack:
        yield (value := stack.pop())
        if isinstance(value, list | tuple | dict) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            stack.extend(value.values() if isinstance(value, dict) else value)


def _is_gene_list(items: Sequence[Any]) -> bool:
    """Return whether `items` declares a gene for each index, rather than the values of one gene."""
    if any(
        isinstance(value, Conditional) or _find_form_key(value) or is_distribution(value)
        for value in _iterate_nested_values(items)
    ):
        return True
    # `bool` and ranges can be values too, as in [bool, int], so every item must contain one.
    return bool(items) and all(map(_contains_shorthand_gene, items))


def _contains_shorthand_gene(item: Any) -> bool:
    values = _iterate_nested_values(item)
    return any(_is_bool_form(value) or isinstance(value, range) for value in values)


def _normalize_keys(declaration: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in declaration.items()}


def _find_form_key(declaration: Any) -> str | None:
    """Return the member of `FORM_KEYS` that identifies the form of a mapping, if there is one."""
    if not isinstance(declaration, Mapping):
        return None
    entries = _normalize_keys(declaration)
    if "repeat" in entries and "of" in entries:
        return "repeat"
    if "one_of" in entries:
        return "one_of"
    keys = (key for key in DOMAIN_CLASSES if isinstance(entries.get(key), list | tuple | range))
    return next(keys, None)


def _is_foreign_gene(entries: Mapping[str, Any]) -> bool:
    type_names = (entries.get(key) for key in _FOREIGN_TYPE_KEYS)
    return any(isinstance(n, str) and _FOREIGN_TYPE.fullmatch(n) for n in type_names) or any(
        keys <= entries.keys() and any(isinstance(entries[key], str | int | float) for key in keys)
        for keys in FOREIGN_KEY_SETS
    )


def _is_named_foreign_gene(item: Any) -> bool:
    """Recognize an item of a list of parameters, as Ax, SageMaker and KerasTuner write it."""
    entries = _normalize_keys(item) if isinstance(item, Mapping) else {}
    if entries.keys() == {"class_name", "config"}:
        return str(entries["class_name"]) in ("Int", "Float", "Choice", "Boolean", "Fixed")
    has_domain = str(entries.get("type")) in ("range", "choice", "fixed") or "minvalue" in entries
    return "name" in entries and has_domain and _is_foreign_gene(entries)


def _parse_group(declaration: Mapping[Any, Any]) -> GeneGroup:
    entries = _normalize_keys(declaration)
    names = entries.keys() - {"when", "log", "step"}
    is_mistyped = len(names) == 1 and difflib.get_close_matches(
        names.pop(), [*FORM_KEYS, *FOREIGN_FORM_KEYS], cutoff=0.8
    )
    if is_mistyped or _is_foreign_gene(entries):
        raise _create_form_error(dict(declaration))
    members = {name: value for name, value in declaration.items() if name != "when"}
    return GeneGroup(members, when=declaration.get("when", {}))


def _parse_mapping_form(declaration: Mapping[Any, Any], form_key: str) -> Conditional:
    entries = _normalize_keys(declaration)
    argument = entries.pop(form_key)
    allowed_keys = ("when", *OPTIONAL_KEYS.get(form_key, ()))
    for key in entries.keys() - set(allowed_keys):
        raise unknown("key", key, allowed_keys)
    if form_key == "one_of":
        return OneOf(argument, **entries)
    if form_key in ("choice", "ordered"):
        return DOMAIN_CLASSES[form_key](argument, **entries)
    if not (isinstance(argument, list | tuple) and len(argument) == 2):
        raise UserError(f"{form_key} takes [low, high], not {argument!r}")
    if form_key == "repeat":
        return Repeat(entries.pop("of"), *argument, **entries)
    return DOMAIN_CLASSES[form_key](*argument, **entries)
