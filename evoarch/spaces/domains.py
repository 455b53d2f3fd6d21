"""Domains: the values of one gene, and the codes that represent them in a genotype."""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from evoarch.arrays import Floats, Ints
from evoarch.errors import UserError
from evoarch.identity.content import ContentHasher
from evoarch.identity.hashing import is_json_value, to_json_value
from evoarch.options import convert_value, get_values
from evoarch.spaces.space import Gene

MAX_CATEGORIES = 1000
MAX_STEPS = 2**50
"""The largest number of values whose indices a float64 genotype holds with room for arithmetic."""


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)


def round_significant(value: float) -> float:
    """Round to 12 significant digits, so that encoding and decoding `value` reproduces it."""
    return float(f"{value:.12g}")


def round_to_step_precision(values: Any, step: float) -> Any:
    """Remove the floating-point error from multiples of `step`."""
    digits = 10 - math.floor(math.log10(step))
    return np.round(values, digits) if isinstance(values, np.ndarray) else round(values, digits)


def _to_lookup_key(value: Any, exact: bool = False) -> str:
    """Return JSON text that is equal for 2 and 2.0 unless `exact`, but never for 1 and True."""
    value = to_json_value(value)
    is_integral = isinstance(value, float) and value.is_integer() and not exact
    return json.dumps(int(value) if is_integral else value, sort_keys=True)


def _hash_value(value: Any) -> str:
    return ContentHasher()(to_json_value(value) if is_json_value(value) else value)


@dataclass
class Conditional:
    """The base class of all forms in a declaration."""

    when: Any = field(default_factory=dict, kw_only=True)
    """The condition under which it is active. A dict maps gene names to a value, a list of values,
    or a comparison such as "> 2", and holds if all entries do. A list of dicts holds if any of
    them does."""


@dataclass
class Domain(Conditional, ABC):
    """The values of one gene. A genotype stores each value as a number, its code."""

    @abstractmethod
    def gene(self, name: str) -> Gene:
        """Validate the declaration, and return the gene called `name`.

        Raises:
            UserError: If the declaration is invalid.
        """

    @abstractmethod
    def value(self, code: float) -> Any:
        """Return the value that `code` represents."""

    def label(self, code: float) -> Any:
        """Return the value that `code` represents, in JSON-serializable form."""
        return self.value(code)

    @abstractmethod
    def code(self, value: Any) -> float:
        """Return the code of `value`.

        Raises:
            ValueError: If `value` is outside the domain.
        """

    @abstractmethod
    def find_nearest_code(self, number: float) -> float | None:
        """Return the code of the value nearest to `number`, or None if no value is a number."""

    @property
    @abstractmethod
    def count(self) -> float:
        """The number of values, which is infinite for a continuous range."""

    def codes(self) -> Floats:
        """Return one code for each value of a finite domain."""
        return np.arange(self.count, dtype=float)

    def snapped(self, codes: Floats) -> Floats:
        """Return canonical `codes`, which are equal wherever they represent the same value."""
        return codes

    def get_definition(self) -> tuple[str, dict[str, Any]]:
        """Return the form's name and parameters. Stored searches are identified by their hash."""
        return type(self).__name__, get_values(self)


@dataclass
class Choice(Domain):
    """One of several unordered values.

    Args:
        values: Up to 1,000 distinct values of any type.
    """

    values: Sequence[Any]

    def gene(self, name: str) -> Gene:
        if not isinstance(self.values, list | tuple | range) or not self.values:
            raise UserError(f"its values must be a list that is not empty, not {self.values!r}")
        is_ordered = isinstance(self, Ordered)
        if len(self.values) > MAX_CATEGORIES and not is_ordered:
            raise UserError(f"it has more than {MAX_CATEGORIES:,} unordered values")
        if any(isinstance(value, Conditional) for value in self.values):
            raise UserError("a choice is among values. To choose among genes, use OneOf")
        return Gene(name, len(self._labels), "ordered" if is_ordered else "categorical")

    @cached_property
    def _labels(self) -> list[Any]:
        """The JSON form of each value. Objects with equal forms, such as lambdas, are numbered."""
        labels = []
        values_by_key = defaultdict[str, list[Any]](list)
        for value in self.values:
            same_key = values_by_key[_to_lookup_key(value, exact=True)]
            same_key.append(value)
            if len(same_key) == 1:
                labels.append(to_json_value(value))
            elif len(set(map(_hash_value, same_key))) == len(same_key):
                labels.append(f"{to_json_value(value)} #{len(same_key)}")
            else:
                fix = "Remove one"
                if isinstance(value, list | dict):
                    fix += ", or for a list of genes write Repeat(GENE, COUNT, COUNT)"
                raise UserError(f"it lists a value twice: {_to_lookup_key(value)}. {fix}")
        return labels

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        return {
            _to_lookup_key(label, exact): code
            for exact in (False, True)
            for code, label in enumerate(self._labels)
        }

    def value(self, code: float) -> Any:
        """Return a copy of the value, so that the caller cannot modify the space."""
        value = self.values[int(code)]
        return value if isinstance(value, str | int | float) else copy.deepcopy(value)

    def label(self, code: float) -> Any:
        return self._labels[int(code)]

    def code(self, value: Any) -> float:
        codes = self._codes_by_key
        code = codes.get(_to_lookup_key(value, exact=True), codes.get(_to_lookup_key(value)))
        if code is None:
            raise ValueError
        if not is_json_value(value) and _to_lookup_key(f"{to_json_value(value)} #2") in codes:
            return list(map(_hash_value, self.values)).index(_hash_value(value))
        return code

    def find_nearest_code(self, number: float) -> float | None:
        numeric_codes = (code for code, value in enumerate(self.values) if is_number(value))
        return min(numeric_codes, key=lambda code: abs(self.values[code] - number), default=None)

    @property
    def count(self) -> float:
        return len(self.values)


@dataclass
class Ordered(Choice):
    """One of several values, of which adjacent ones are similar.

    Args:
        values: Distinct values of any type, in order.
    """


@dataclass
class Bool(Choice):
    """True or False."""

    values: Sequence[Any] = field(default=(False, True), init=False)


def create_choice(values: Iterable[Any]) -> Choice:
    """Return a choice among `values`, ordered by size if all of them are numbers."""
    values = list(values)
    return Ordered(sorted(values)) if all(map(is_number, values)) else Choice(values)


@dataclass
class WeightedChoice(Choice):
    """One of several values, sampled in proportion to `weights`."""

    weights: Sequence[float]

    def select_codes(self, uniform: Floats) -> Ints:
        """Convert uniform numbers in [0, 1) to codes with the declared probabilities."""
        cumulative = np.cumsum(self.weights)
        return np.searchsorted(cumulative / cumulative[-1], uniform, side="right")


def create_weighted_choice(values: Sequence[Any], weights: Sequence[float]) -> Choice:
    """Return a choice among those `values` whose weight is positive.

    Raises:
        UserError: If `weights` is not one non-negative number for each value, or all are zero.
    """
    weights = convert_value(weights, list[float], "each weight")
    if len(weights) != len(values) or min(weights) < 0 or not any(weights):
        raise UserError(
            f"it needs {len(values)} weights of 0 or more, not all 0, but has {weights}"
        )
    values = [value for value, weight in zip(values, weights, strict=True) if weight]
    weights = [weight for weight in weights if weight]
    return create_choice(values) if len(set(weights)) == 1 else WeightedChoice(values, weights)


@dataclass
class NumericDomain(Domain):
    """A domain whose values are all numbers."""

    @abstractmethod
    def numbers(self, codes: Floats) -> Floats:
        """Return the values of `codes` as floats, for comparisons."""


@dataclass
class Float(NumericDomain):
    """A number in a range, rounded to 12 significant digits.

    Args:
        low: The smallest value.
        high: The largest value.
        log: Whether the scale is logarithmic. It requires `low > 0` and no `step`.
        step: The distance between values, starting at `low`. None means continuous.
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None
    _code_range: tuple[float, float] = field(default=(0, 1), init=False, repr=False)

    def exclude_bounds(self, low: bool, high: bool) -> "Float":
        """Return a copy of a continuous range that never yields the bounds that are set to True."""
        domain = copy.copy(self)
        domain._code_range = (1e-9 if low else 0, 1 - 1e-9 if high else 1)
        return domain

    def gene(self, name: str) -> Gene:
        number_type = int if isinstance(self, Int) else float
        self.low = convert_value(self.low, number_type, "low")
        self.high = convert_value(self.high, number_type, "high")
        self.log = convert_value(self.log, bool, "log")
        self.step = convert_value(self.step, number_type | None, "step")
        if self.low > self.high or not math.isfinite(self.high - self.low):
            raise UserError(f"its range, {self.low} to {self.high}, is reversed or too wide")
        if self.log and (self.low <= 0 or self.step is not None):
            raise UserError(
                f"a log scale needs low above 0 and no step, not low={self.low}, step={self.step}"
            )
        if self.step is not None and self.step <= 0:
            raise UserError(f"its step must be above 0, not {self.step}")
        if number_type is int and not -(2**63) <= self.low <= self.high < 2**64:
            raise UserError(f"its range, {self.low} to {self.high}, exceeds 64-bit integers")
        if number_type is float and MAX_STEPS < self.count < math.inf:
            raise UserError(f"step={self.step} gives more than {MAX_STEPS:,} values. Omit the step")
        if self._stride and self.count <= MAX_STEPS:
            return Gene(name, int(self.count), "ordered")
        return Gene(name, kind="continuous")

    @property
    def _stride(self) -> float | None:
        """The distance between values, or None if they are not evenly spaced."""
        return 1 if self.low == self.high else self.step

    @property
    def count(self) -> float:
        if not self._stride:
            return math.inf
        return math.floor(min((self.high - self.low) / self._stride + 1e-9, 2 * MAX_STEPS)) + 1

    def value(self, code: float) -> Any:
        if self._stride:
            number = round_to_step_precision(self.low + code * self._stride, self._stride)
        else:
            code = min(max(code, self._code_range[0]), self._code_range[1])
            if self.log:
                number = math.exp(math.log(self.low) * (1 - code) + math.log(self.high) * code)
            else:
                number = self.low + code * (self.high - self.low)
        return min(max(round_significant(number), self.low), self.high)

    def numbers(self, codes: Floats) -> Floats:
        if self._stride:
            return round_to_step_precision(self.low + codes * self._stride, self._stride)
        if self.log:
            return self.low * (self.high / self.low) ** codes
        return self.low + codes * (self.high - self.low)

    def code(self, value: Any) -> float:
        if not is_number(value) or not self.low <= value <= self.high:
            raise ValueError
        if self._stride:
            step_count = (value - self.low) / self._stride
            if abs(step_count - round(step_count)) > 1e-6:
                raise ValueError
            return round(step_count)
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def find_nearest_code(self, number: float) -> float:
        number = min(max(number, self.low), self.high)
        if self._stride:
            return min(round((number - self.low) / self._stride), self.count - 1)
        return self.code(number)


@dataclass
class Int(Float):
    """An integer in a range.

    On a log scale, and in a range of more than 2**50 values, the gene is continuous, and each
    integer is represented by an interval of codes. A code has 53 bits, so a wider range has gaps.

    Args:
        low: The smallest value.
        high: The largest value.
        log: Whether the scale is logarithmic. It requires `low > 0` and no `step`.
        step: The distance between values, starting at `low`. None means 1.
    """

    @property
    def _stride(self) -> float | None:
        return None if self.log else self.step or 1

    @property
    def _is_wide(self) -> bool:
        return self.count > MAX_STEPS

    @property
    def count(self) -> float:
        return (self.high - self.low) // (self._stride or 1) + 1

    def value(self, code: float) -> Any:
        if self.log:
            number = self._decode_log(code)
            number = round_significant(number) if self._is_wide else number
            return min(max(int(number), self.low), self.high)
        index = min(int(Fraction(code) * self.count), self.count - 1) if self._is_wide else code
        return self.low + int(index) * (self.step or 1)

    def code(self, value: Any) -> float:
        if not self.log and not self._is_wide:
            return super().code(value)
        if not is_number(value) or value % 1 or not self.low <= value <= self.high:
            raise ValueError
        code = self.find_nearest_code(int(value))
        if self._is_wide and self.value(code) != value:
            raise ValueError
        return code

    def find_nearest_code(self, number: float) -> float:
        if not self.log and not self._is_wide:
            return super().find_nearest_code(number)
        number = round(min(max(number, self.low), self.high))
        if self.log:
            return float(self._encode_log(number))
        index = (number - self.low) // (self.step or 1)
        return (2 * index + 1) / (2 * self.count) if index else 0.0

    def codes(self) -> Floats:
        return self._encode_log(np.arange(self.low, self.high + 1)) if self.log else super().codes()

    def snapped(self, codes: Floats) -> Floats:
        return self._encode_log(self._decode_log(codes)) if self.log else codes

    def numbers(self, codes: Floats) -> Floats:
        if self.log:
            return self._decode_log(codes)
        if self._is_wide:
            return float(self.low) + codes * float(self.high - self.low)
        return super().numbers(codes)

    def _decode_log(self, codes: Any) -> Any:
        start, end = self.low - 0.5, self.high + 0.5
        return np.clip(np.rint(start * (end / start) ** codes), float(self.low), float(self.high))

    def _encode_log(self, values: Any) -> Any:
        start, end = self.low - 0.5, self.high + 0.5
        return np.log(values / start) / math.log(end / start)
