"""Pairs the modules of two models whose lists of layers may differ in length."""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple, TypedDict

from torch import nn

SETTINGS_WEIGHT = 0.2
"""The similarity that equal settings add. A weight adds up to 1, by the overlap of its shapes."""

OUTER_LAYER_WEIGHT = 2.0
"""Added for two first layers, or two last ones, whose input or output size no other layer has."""


class Structure(TypedDict):
    """A module and its descendants, as plain data."""

    type: str
    settings: dict[str, str]
    shapes: dict[str, list[int]]
    children: dict[str, "Structure"]


class Alignment(NamedTuple):
    similarity: float
    pairs: list[tuple[str, str]]
    """The name of each module of the new model that has a counterpart, and the counterpart's."""


def describe_structure(module: nn.Module) -> Structure:
    """Describe `module` by the types, simple attributes and parameter shapes of its tree."""
    return Structure(
        type=type(module).__name__,
        settings={
            name: text
            for name, value in vars(module).items()
            if not name.startswith("_") and name != "training" and (text := _format_setting(value))
        },
        shapes={
            name: list(parameter.shape)
            for name, parameter in module.named_parameters(recurse=False)
            if not nn.parameter.is_lazy(parameter)
        },
        # `named_children` would skip a module that occurs twice, such as a shared activation.
        children={
            name: describe_structure(child)
            for name, child in module._modules.items()
            if child is not None
        },
    )


def align_modules(new: Structure, old: Structure) -> dict[str, str]:
    """Map the names of modules in `new` to those of their counterparts in `old`.

    Siblings whose names differ only in digits form a sequence, as in `nn.Sequential`. Sequences
    are aligned in order, to maximize the similarity of types, shapes and settings.
    """
    new_layers, old_layers = _list_layers(new), _list_layers(old)
    outer_pairs = []
    for index, axis in ((0, 1), (-1, 0)) if new_layers and old_layers else ():
        sizes = [layer["shapes"]["weight"][axis] for layer in old_layers]
        if (
            sizes.count(sizes[index]) == 1
            and sizes[index] == new_layers[index]["shapes"]["weight"][axis]
        ):
            outer_pairs.append((id(new_layers[index]), id(old_layers[index])))

    def align_trees(new: Structure, old: Structure, new_name: str, old_name: str) -> Alignment:
        similarity, pairs = _compute_similarity(new, old), [(new_name, old_name)]
        similarity += OUTER_LAYER_WEIGHT * outer_pairs.count((id(new), id(old)))
        old_sequences = _group_children(old, old_name)
        for pattern, sequence in _group_children(new, new_name).items():
            table = [
                [
                    align_trees(child, other, name, other_name)
                    if child["type"] == other["type"]
                    else None
                    for other_name, other in old_sequences[pattern]
                ]
                for name, child in sequence
            ]
            best = _align_sequences(table)
            similarity, pairs = similarity + best.similarity, pairs + best.pairs
        return Alignment(similarity, pairs)

    return dict(align_trees(new, old, "", "").pairs)


def join_names(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _format_setting(value: Any) -> str | None:
    items = value if isinstance(value, tuple) else (value,)
    if all(isinstance(item, int | float | str) for item in items):
        return repr(value)
    return getattr(value, "__name__", None) if callable(value) else None


def _list_layers(structure: Structure) -> list[Structure]:
    """List the modules that have a weight matrix or a kernel, in the order of their definition."""
    layers = [structure] if len(structure["shapes"].get("weight", ())) > 1 else []
    for child in structure["children"].values():
        layers += _list_layers(child)
    return layers


def _group_children(structure: Structure, prefix: str) -> dict[str, list[tuple[str, Structure]]]:
    sequences = defaultdict(list)
    for name, child in structure["children"].items():
        sequences[re.sub(r"\d+", "#", name)].append((join_names(prefix, name), child))
    return sequences


def _compute_similarity(new: Structure, old: Structure) -> float:
    differing_count = len(new["settings"].items() - old["settings"].items())
    similarity = SETTINGS_WEIGHT / (1 + differing_count)
    max_rank = max(map(len, new["shapes"].values()), default=0)  # a bias says little
    for name, shape in new["shapes"].items():
        if len(old_shape := old["shapes"].get(name, [])) == len(shape) == max_rank:
            overlap = math.prod(map(min, shape, old_shape))
            similarity += overlap / max(math.prod(map(max, shape, old_shape)), 1)
    return similarity


def _align_sequences(table: list[list[Alignment | None]]) -> Alignment:
    """Find the best pairs in increasing rows and columns (Needleman-Wunsch, with free gaps)."""
    previous_row = [Alignment(0.0, [])] * (len(table[0]) + 1)
    for candidates in table:
        row = [previous_row[0]]
        for column, candidate in enumerate(candidates):
            options = [previous_row[column + 1], row[column]]
            if candidate:
                similarity, pairs = previous_row[column]
                options.append(
                    Alignment(similarity + candidate.similarity, pairs + candidate.pairs)
                )
            # A tie goes to the first option, so that a layer keeps its position if it can.
            row.append(max(options, key=lambda option: round(option.similarity, 9)))
        previous_row = row
    return previous_row[-1]
