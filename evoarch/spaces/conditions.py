"""The requirements that a `when` condition places on parent genes."""

import json
import math
import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evoarch.arrays import Genotypes, Mask
from evoarch.errors import UserError, unknown
from evoarch.options import convert_value
from evoarch.spaces.domains import Choice, Domain, NumericDomain, Ordered, is_number

COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON_PATTERN = re.compile(rf"\s*({'|'.join(COMPARISONS)})\s*(.+?)\s*")


@dataclass(frozen=True)
class Inactive:
    """In a `when` condition, requires that the parent gene is inactive."""


@dataclass
class AllOf:
    """In a `when` condition, several entries for one parent gene, all of which must hold."""

    entries: list[Any]


def flatten_entry(entry: Any) -> list[Any]:
    """Return `entry` in a list, with any `AllOf` replaced by its entries."""
    if not isinstance(entry, AllOf):
        return [entry]
    return [leaf for nested in entry.entries for leaf in flatten_entry(nested)]


@dataclass
class Requirement:
    """A test on one parent gene.

    Attributes:
        column: The parent's column in a genotype.
        domain: The parent's domain.
        codes: The accepted codes, or None to accept all.
        bounds: Pairs of a comparison operator and a number, which the value must all satisfy.
        is_negated: Whether the result is inverted, so that an inactive parent passes.
    """

    column: int
    domain: Domain
    codes: list[float] | None = None
    bounds: list[tuple[str, float]] = field(default_factory=list)
    is_negated: bool = False

    def is_satisfied(self, genotypes: Genotypes, active: Mask) -> Mask:
        """Test each row of canonical `genotypes`, given the mask of their `active` genes."""
        codes = genotypes[:, self.column]
        satisfied = active[:, self.column].copy()
        if self.codes is not None:
            satisfied &= (np.abs(codes[:, None] - self.codes) < 1e-12).any(axis=1)
        for symbol, bound in self.bounds:
            assert isinstance(self.domain, NumericDomain)
            satisfied &= COMPARISONS[symbol](self.domain.numbers(codes), bound)
        return ~satisfied if self.is_negated else satisfied


def create_requirement(column: int, name: str, domain: Domain, expected: Any) -> Requirement:
    """Parse the entry `{name: expected}` of a `when` condition.

    Raises:
        UserError: If `expected` is neither a comparison nor values of `domain`.
    """
    if isinstance(expected, Inactive):
        return Requirement(column, domain, is_negated=True)
    is_single_value = _is_member(domain, expected)
    if not is_single_value and (comparisons := _parse_comparisons(expected)):
        return _create_comparison_requirement(column, name, domain, comparisons)
    if domain.count == math.inf:
        raise UserError(f"{name!r} is continuous: compare it, as in when: {{{name}: '> 0.5'}}")
    values = expected if isinstance(expected, list | tuple | range | set) else [expected]
    if isinstance(expected, range):  # a range may extend beyond the gene's bounds
        values = [value for value in expected if _is_member(domain, value)]
    elif is_single_value and not (values and all(_is_member(domain, value) for value in values)):
        values = [expected]
    return Requirement(column, domain, [encode_value(name, domain, value) for value in values])


def encode_value(name: str, domain: Domain, value: Any) -> float:
    """Return the code of `value` for the gene `name`, or raise `UserError` if it has none."""
    try:
        return domain.code(value)
    except ValueError:
        raise UserError(f"{value!r} is not a value of the gene {name!r}.") from None


def _is_member(domain: Domain, value: Any) -> bool:
    try:
        domain.code(value)
    except ValueError:
        return False
    return True


def _parse_comparisons(expected: Any) -> list[tuple[str, Any]]:
    """Return the (operator, operand) pairs in a string such as "> 2", or in {">": 2, "<=": 5}."""
    if isinstance(expected, str) and (match := _COMPARISON_PATTERN.fullmatch(expected)):
        symbol, operand = match.groups()
        for parse in (json.loads, float):
            with suppress(ValueError):
                return [(symbol, parse(operand))]
        return [(symbol, operand)]
    if not isinstance(expected, Mapping):
        return []
    for symbol in expected.keys() - COMPARISONS.keys():
        raise unknown("comparison", symbol, COMPARISONS)
    return list(expected.items())


def _create_comparison_requirement(
    column: int, name: str, domain: Domain, comparisons: list[tuple[str, Any]]
) -> Requirement:
    if isinstance(domain, NumericDomain):
        description = f"the value that {name} is compared with"
        bounds = [
            (symbol, convert_value(operand, float, description)) for symbol, operand in comparisons
        ]
        return Requirement(column, domain, bounds=bounds)
    assert isinstance(domain, Choice)
    codes = list(range(len(domain.values)))
    for symbol, operand in comparisons:
        compare, is_equality = COMPARISONS[symbol], symbol in ("==", "!=")
        if not is_equality and is_number(operand):
            numeric_codes = (code for code in codes if is_number(domain.values[code]))
            codes = [code for code in numeric_codes if compare(domain.values[code], operand)]
        elif is_equality or isinstance(domain, Ordered):
            operand_code = encode_value(name, domain, operand)
            codes = [code for code in codes if compare(code, operand_code)]
        else:
            raise UserError(
                f"the values of {name!r} have no order, so {symbol} cannot compare them"
            )
    return Requirement(column, domain, list(codes))
