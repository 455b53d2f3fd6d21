"""The mapping of an external design, possibly from another space, to the nearest one in a space."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from evoarch.spaces.declared_space import DeclaredSpace
from evoarch.spaces.domains import Choice, Domain, is_number
from evoarch.spaces.tree import DictNode, Leaf, ListNode, Node, OneOfNode

NULL_TEXTS = ("", "none", "null", "nan")
MAX_PARSED_CELL_LENGTH = 100_000
FLOAT32_TOLERANCE = 1e-7

_MISSING: Any = object()


class Fit(NamedTuple):
    """The result of a `Fitter`.

    Attributes:
        design: The nearest design in the space.
        fault: The first difference from the given design, such as "without depth", or "" if none.
    """

    design: dict[str, Any]
    fault: str


class Fitter:
    """Finds the design in a space that is nearest to a design from elsewhere.

    Args:
        space: The space to fit designs to.

    Attributes:
        paths: The paths under which a value can be given: of each gene, group and list.
    """

    def __init__(self, space: DeclaredSpace) -> None:
        self._space = space
        self._default_genotype = np.where(space.continuous, 0.5, space.sizes // 2 * space.numeric)
        self.paths: list[str] = list(_iterate_paths(space.tree))

    def __call__(self, values: Mapping[str, Any], from_table: bool = False) -> Fit:
        """Fit one design.

        Args:
            values: A design, or values of its genes, groups and lists by their paths.
            from_table: Whether `values` is a table row. Its cells may then be text, and the cell
                of an inactive gene is ignored.

        Returns:
            The nearest design, and how it differs.
        """
        space, extractor = self._space, _ColumnExtractor(values, self.paths)
        extractor.visit_node(space.tree, values)
        column_values, mismatches = extractor.column_values, extractor.mismatches

        genotype = self._default_genotype.astype(space.dtype)
        inexact_columns = set()
        for column, value in column_values.items():
            code, is_exact = _find_nearest_code(space.domains[column], value, from_table)
            if code is not None:
                genotype[column] = code
            if not is_exact:
                inexact_columns.add(column)

        active = space.active(genotype[None])
        for column, gene in enumerate(space.genes):
            has_value = column_values.get(column) is not None
            if active is not None and not active[0, column]:
                if has_value and not from_table:
                    mismatches.append(f"with an inactive {gene.name}")
            elif column not in column_values or column in inexact_columns:
                mismatches.append(f"{'with another' if has_value else 'without'} {gene.name}")
        return Fit(space.design(genotype), next(iter(mismatches), ""))


class _ColumnExtractor:
    """Walks a space's tree, and collects the given value of each gene and structural mismatches."""

    def __init__(self, values_by_path: Mapping[str, Any], paths: list[str]) -> None:
        self._values_by_path, self._paths = values_by_path, paths
        self.column_values: dict[int, Any] = {}
        self.mismatches: list[str] = []

    def visit_node(self, node: Node, value: Any) -> None:
        if value is _MISSING:
            value = self._values_by_path.get(node.path, _MISSING)
        if isinstance(node, Leaf):
            if value is not _MISSING:
                self.column_values[node.column] = value
            return
        if isinstance(value, str):
            containers = (x for x in _parse_cell(value) if isinstance(x, dict | list | tuple))
            value = next(containers, value)
        if isinstance(node, ListNode):
            self._visit_list(node, value)
        elif isinstance(node, DictNode):
            self._visit_dict(node, value if isinstance(value, Mapping) else {})
        elif isinstance(node, OneOfNode):
            self._visit_one_of(node, value)

    def _visit_list(self, node: ListNode, value: Any) -> None:
        is_list = isinstance(value, list | tuple)
        items = value if is_list else []
        if not node.length and len(items) > len(node.items):
            self.mismatches.append(f"with a longer {node.path}")
        for index, item_node in enumerate(node.items):
            self.visit_node(item_node, items[index] if index < len(items) else _MISSING)
        if node.length:
            length = len(items) if is_list else value
            self.visit_node(node.length, length if is_number(length) else _MISSING)

    def _visit_dict(self, node: DictNode, entries: Mapping[str, Any]) -> None:
        for name in entries:
            if name not in node.members and name not in self._paths:
                self.mismatches.append(f"with a gene {name} that is gone")
        for name, member in node.members.items():
            self.visit_node(member, entries.get(name, _MISSING))

    def _visit_one_of(self, node: OneOfNode, value: Any) -> None:
        entries = dict(value) if isinstance(value, Mapping) else {}
        if isinstance(value, str):
            entries["type"] = value
        option_name = entries.pop("type", self._values_by_path.get(node.type.path, _MISSING))
        self.visit_node(node.type, option_name)
        if option := node.options.get(str(option_name)):
            # A table may omit the option's name from a path: head.width for head.mlp.width.
            short_path_values = {
                name: self._values_by_path[path]
                for name in option.members
                if (path := f"{node.path}.{name}") in self._values_by_path
            }
            self.visit_node(option, short_path_values | entries)


def _iterate_paths(node: Node) -> Iterator[str]:
    if node.path:
        yield node.path
    children: list[Node] = []
    if isinstance(node, DictNode):
        children = list(node.members.values())
    elif isinstance(node, ListNode):
        children = [*node.items, node.length] if node.length else node.items
    elif isinstance(node, OneOfNode):
        children = [node.type, *node.options.values()]
        names = (name for option in node.options.values() for name in option.members)
        yield from (f"{node.path}.{name}" for name in dict.fromkeys(names))
    for child in children:
        yield from _iterate_paths(child)


def _parse_cell(text: str) -> Iterator[Any]:
    """Yield the values that a table cell may represent, other than its text."""
    if text.strip().lower() in NULL_TEXTS:
        yield None
    if len(text) < MAX_PARSED_CELL_LENGTH:
        for parse in (json.loads, ast.literal_eval, lambda text: json.loads(text.lower())):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                yield parse(text)
    if re.fullmatch(r"-?\d+,\d+", text):
        yield float(text.replace(",", "."))


def _find_nearest_code(domain: Domain, value: Any, from_table: bool) -> tuple[float | None, bool]:
    """Return the nearest value's code, or None if there is none, and whether it is `value`'s."""
    value = value.item() if isinstance(value, np.generic) else value
    candidates = [value]
    if from_table and isinstance(value, str):
        candidates += _parse_cell(value)
        if isinstance(domain, Choice):
            candidates += [x for x in domain.values if str(x).lower() == value.lower()]
    elif from_table:
        candidates.append(str(value))
        if value in (0, 1):
            candidates.append(bool(value))
    for candidate in candidates:
        with suppress(ValueError):
            return domain.code(candidate), True
    number = next((x for x in candidates if is_number(x) and math.isfinite(x)), None)
    if number is None or (code := domain.find_nearest_code(number)) is None:
        return None, False
    is_exact = isinstance(domain, Choice) and (
        abs(domain.value(code) - number) <= FLOAT32_TOLERANCE * abs(number)
    )
    return code, is_exact
