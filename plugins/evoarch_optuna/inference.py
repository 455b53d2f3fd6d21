"""Inference of a declared space from the trials of a define-by-run study."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from evoarch import Choice, Float, Int, Ordered

MAX_CHOICE_COUNT = MAX_GENE_COUNT = 1000
MAX_STEP_COUNT = 2**50
"""A range with more steps becomes a continuous gene, because a genotype holds 64-bit floats."""

MAX_CONDITION_VALUE_COUNT = 64
STABLE_TRIAL_COUNT = 3


class InferredSpace:
    """The parameters of a study as genes, with the conditions under which each is suggested.

    A parameter has its latest range, and is omitted unless its last few ranges are equal.
    """

    def __init__(self, trials: Sequence[FrozenTrial]) -> None:
        ranges: dict[str, list[BaseDistribution]] = defaultdict(list)
        for trial in trials:
            for name, distribution in trial.distributions.items():
                ranges[name] = [distribution, *ranges[name][: STABLE_TRIAL_COUNT - 1]]
        usable = [
            (name, latest)
            for name, (latest, *earlier) in ranges.items()
            if all(distribution == latest for distribution in earlier)
            and not latest.single()
            and len(getattr(latest, "choices", ())) <= MAX_CHOICE_COUNT
        ]
        self.distributions: dict[str, Any] = dict(usable[:MAX_GENE_COUNT])
        self._choice_orders = {name: _sort_choices(d) for name, d in self.distributions.items()}
        self._gene_names = {name: f"p{index}" for index, name in enumerate(self.distributions)}
        designs = [self.to_design(trial.params) for trial in trials]
        self.declaration: dict[str, Any] = {}
        for name, gene in self._gene_names.items():
            self.declaration[gene] = domain = _create_domain(self.distributions[name])
            domain.when = self._infer_condition(gene, designs)

    def contains_parameters(self, parameters: Mapping[str, Any]) -> bool:
        """Return whether some of the `parameters` are genes, and all of those are in range."""
        shared = [(d, parameters[n]) for n, d in self.distributions.items() if n in parameters]
        return bool(shared) and all(
            getattr(distribution, "low", -math.inf)
            <= (value if hasattr(distribution, "low") else distribution.to_internal_repr(value))
            <= getattr(distribution, "high", math.inf)
            for distribution, value in shared
        )

    def to_design(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Convert Optuna's parameters to a design, in which a category is its index."""
        design = {}
        for name, value in parameters.items():
            if name in self._gene_names:
                order, distribution = self._choice_orders[name], self.distributions[name]
                value = order.index(int(distribution.to_internal_repr(value))) if order else value
                design[self._gene_names[name]] = value
        return design

    def to_parameters(self, design: dict[str, Any]) -> dict[str, Any]:
        """Convert a design to Optuna's parameters."""
        parameters = {}
        for name, gene in self._gene_names.items():
            if gene in design:
                order, distribution = self._choice_orders[name], self.distributions[name]
                value = order[design[gene]] if order else design[gene]
                if _has_too_many_steps(distribution):
                    steps = round((value - distribution.low) / distribution.step)
                    value = min(distribution.low + steps * distribution.step, distribution.high)
                parameters[name] = distribution.to_external_repr(value)
        return parameters

    def _infer_condition(self, gene: str, designs: list[dict[str, Any]]) -> dict[str, Any]:
        """Find the nearest earlier gene whose value determines whether `gene` was suggested.

        The gene is assumed to be active at unseen values. If it is not, its value is unused.
        """
        active = [design for design in designs if gene in design]
        inactive = [design for design in designs if gene not in design]
        for parent, domain in reversed(self.declaration.items()) if inactive else ():
            if parent == gene or not all(parent in design for design in active):
                continue
            enabling = {design[parent] for design in active}
            disabling = {design[parent] for design in inactive if parent in design}
            if not disabling or enabling & disabling or type(domain) is Float:
                continue
            if isinstance(domain, Choice):
                return {parent: [value for value in domain.values if value not in disabling]}
            if domain.count <= MAX_CONDITION_VALUE_COUNT:
                if min(enabling) > max(disabling):
                    return {parent: {">": max(disabling)}}
                if max(enabling) < min(disabling):
                    return {parent: {"<": min(disabling)}}
        return {}


def _is_numeric(distribution: CategoricalDistribution) -> bool:
    return all(type(x) in (int, float) and x == x for x in distribution.choices)


def _has_too_many_steps(distribution: Any) -> bool:
    step = getattr(distribution, "step", None)
    return bool(step and (distribution.high - distribution.low) / step >= MAX_STEP_COUNT)


def _sort_choices(distribution: Any) -> list[int]:
    """Return the indices of the choices, if any. Numbers are sorted by value."""
    indices = list(range(len(getattr(distribution, "choices", ()))))
    if indices and _is_numeric(distribution):
        indices.sort(key=distribution.choices.__getitem__)
    return indices


def _create_domain(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        choice_type = Ordered if _is_numeric(distribution) else Choice
        return choice_type(list(range(len(distribution.choices))))
    if _has_too_many_steps(distribution):
        return Float(float(distribution.low), float(distribution.high), distribution.log)
    range_type = Int if isinstance(distribution, IntDistribution) else Float
    step = None if distribution.log else distribution.step
    return range_type(distribution.low, distribution.high, distribution.log, step)
