"""The expansion of a nested declaration into the fixed columns of a genotype."""

import graphlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from evoarch.errors import UserError, unknown
from evoarch.spaces.conditions import Requirement, create_requirement, flatten_entry
from evoarch.spaces.domains import Choice, Domain, Int
from evoarch.spaces.forms import GeneGroup, GeneList, OneOf, Repeat, parse_form
from evoarch.spaces.space import Blocks, Gene
from evoarch.spaces.tree import Constant, DictNode, Leaf, ListNode, Node, OneOfNode

MAX_GENES = 1000
MAX_NESTING_DEPTH = 8

Condition: TypeAlias = list[list[Requirement]]
"""A disjunction of conjunctions: it holds if all requirements of any inner list are satisfied."""


class _UnresolvedCondition(NamedTuple):
    """The `when` of the form at `path`, whose gene names can be resolved once all genes exist."""

    when: Any
    scopes: tuple[DictNode, ...]
    path: str


@dataclass(frozen=True)
class _Context:
    """What a form inherits from those that enclose it. `scopes` starts with the innermost group."""

    scopes: tuple[DictNode, ...] = ()
    conditions: tuple[_UnresolvedCondition | Requirement, ...] = ()
    depth: int = 0

    def with_condition(self, condition: _UnresolvedCondition | Requirement) -> "_Context":
        return replace(self, conditions=(*self.conditions, condition))


class Expansion:
    """The genes of a declaration, and the tree that turns their values into a design.

    Attributes:
        genes: The gene of each column.
        domains: The domain of each column.
        repeats: The columns of each `Repeat`.
        root: The root of the tree.
        conditions: Each conditional column with the conditions that must all hold, parents first.
    """

    def __init__(self, declaration: Any) -> None:
        if not isinstance(declaration, Mapping) or not declaration:
            raise UserError(
                f"A space maps 1 to {MAX_GENES:,} names to values, as in depth: [1, 2]."
            )
        self.genes: list[Gene] = []
        self.domains: list[Domain] = []
        self.repeats: list[Blocks] = []
        self._gene_contexts: list[_Context] = []
        self.root = self._expand_group(DictNode(""), declaration, _Context())
        conditions = [
            list(map(self._resolve_condition, context.conditions))
            for context in self._gene_contexts
        ]
        self.conditions = [
            (column, conditions[column])
            for column in self._sort_parents_first(conditions)
            if conditions[column]
        ]

    def _expand_form(self, path: str, declaration: Any, context: _Context) -> Node:
        with _label_errors(path):
            form = parse_form(declaration)
            if context.depth >= MAX_NESTING_DEPTH and not isinstance(form, Domain):
                raise UserError(f"it is nested more than {MAX_NESTING_DEPTH} deep")
        if form.when:
            context = context.with_condition(_UnresolvedCondition(form.when, context.scopes, path))
        context = replace(context, depth=context.depth + 1)
        if isinstance(form, GeneGroup):
            node = DictNode(path, is_optional=bool(form.when))
            return self._expand_group(node, form.members, context)
        if isinstance(form, Repeat):
            return self._expand_repeat(path, form, context)
        if isinstance(form, OneOf):
            return self._expand_one_of(path, form, context)
        if isinstance(form, GeneList):
            return self._expand_list(path, form, context)
        assert isinstance(form, Domain)
        return self._add_gene(path, form, context)

    def _add_gene(self, path: str, domain: Domain, context: _Context) -> Leaf:
        with _label_errors(path):
            if len(self.genes) == MAX_GENES:
                raise UserError(f"with it the space expands to more than {MAX_GENES:,} genes")
            self.genes.append(domain.gene(path))
        self.domains.append(domain)
        self._gene_contexts.append(context)
        return Leaf(path, len(self.genes) - 1)

    def _expand_list(self, path: str, form: GeneList, context: _Context) -> ListNode:
        nodes: list[Node] = []
        for index, item in enumerate(form.items):
            item_path = f"{path}[{index}]"
            if item is None or (isinstance(item, str | int | float) and item != "bool"):
                nodes.append(Constant(item_path, item))
            else:
                nodes.append(self._expand_form(item_path, item, context))
        return ListNode(path, nodes, tuple if isinstance(form.items, tuple) else list)

    def _expand_group(
        self, node: DictNode, members: Mapping[Any, Any], context: _Context
    ) -> DictNode:
        context = replace(context, scopes=(node, *context.scopes))
        for name, declaration in members.items():
            path = _join_path(node, str(name))
            node.members[str(name)] = self._expand_form(path, declaration, context)
        return node

    def _expand_repeat(self, path: str, form: Repeat, context: _Context) -> ListNode:
        domain = Int(form.low, form.high)
        length = self._add_gene(f"{path}.length", domain, context)
        with _label_errors(path):
            if domain.low < 0 or domain.high < 1:
                raise UserError(
                    f"a repeat needs low >= 0 and high >= 1, not {domain.low} and {domain.high}"
                )
        blocks, first_column = [], len(self.genes)
        for index in range(int(domain.high)):
            block_context = context
            if index >= domain.low:
                is_long_enough = Requirement(length.column, domain, bounds=[(">", index)])
                block_context = context.with_condition(is_long_enough)
            blocks.append(self._expand_form(f"{path}[{index}]", form.of, block_context))
            with _label_errors(path):
                if len(self.genes) == first_column or parse_form(form.of).when:
                    raise UserError("its block must have a gene, and no `when` as a whole")
        columns = np.arange(first_column, len(self.genes)).reshape(len(blocks), -1)
        self.repeats.append(Blocks(length.column, int(domain.low), columns))
        return ListNode(path, blocks, length=length)

    def _expand_one_of(self, path: str, form: OneOf, context: _Context) -> OneOfNode:
        with _label_errors(path):
            if not isinstance(form.options, Mapping) or not form.options:
                raise UserError("one_of maps each option's name to its genes, as in {linear: {}}")
            for name, genes in form.options.items():
                if genes is not None and (not isinstance(genes, Mapping) or "type" in genes):
                    raise UserError(
                        f"the option {name!r} must be a mapping of genes other than `type`"
                    )
        domain = Choice(list(map(str, form.options)))
        node = OneOfNode(path, self._add_gene(f"{path}.type", domain, context), {})
        for code, (name, genes) in enumerate(form.options.items()):
            option_context = context.with_condition(Requirement(node.type.column, domain, [code]))
            group = DictNode(f"{path}.{name}")
            node.options[str(name)] = self._expand_group(group, genes or {}, option_context)
        return node

    def _resolve_condition(self, condition: _UnresolvedCondition | Requirement) -> Condition:
        if isinstance(condition, Requirement):
            return [[condition]]
        with _label_errors(condition.path):
            alternatives = condition.when if isinstance(condition.when, list) else [condition.when]
            if not all(isinstance(alternative, Mapping) for alternative in alternatives):
                raise UserError("`when` maps a gene to its value, as in when: {optimizer: sgd}")
            return [
                [
                    self._resolve_requirement(str(name), expected, condition.scopes)
                    for name, entry in alternative.items()
                    for expected in flatten_entry(entry)
                ]
                for alternative in alternatives
            ]

    def _resolve_requirement(
        self, name: str, expected: Any, scopes: tuple[DictNode, ...]
    ) -> Requirement:
        """Find the gene `name`. A `Repeat`'s name means its length, and a `OneOf`'s its type."""
        for scope in scopes:
            for suffix in ("", ".length", ".type"):
                column = self._columns_by_path.get(_join_path(scope, name) + suffix)
                if column is not None:
                    return create_requirement(column, name, self.domains[column], expected)
        raise unknown("gene in `when`", name, {key for scope in scopes for key in scope.members})

    @cached_property
    def _columns_by_path(self) -> dict[str, int]:
        return {gene.name: column for column, gene in enumerate(self.genes)}

    def _sort_parents_first(self, conditions_by_column: list[list[Condition]]) -> list[int]:
        parents = {
            column: {
                requirement.column
                for condition in conditions
                for alternative in condition
                for requirement in alternative
            }
            for column, conditions in enumerate(conditions_by_column)
        }
        try:
            return list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            names = " → ".join(self.genes[column].name for column in error.args[1])
            raise UserError(f"These genes depend on each other: {names}.") from None


def _join_path(group: DictNode, name: str) -> str:
    return f"{group.path}.{name}" if group.path else name


@contextmanager
def _label_errors(path: str) -> Iterator[None]:
    """Prefix the message of any `UserError` with the gene's path."""
    try:
        yield
    except UserError as error:
        raise UserError(f"The gene {path!r}: {str(error).rstrip('.')}.") from None
