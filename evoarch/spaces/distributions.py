"""Genes that follow a probability distribution, and the conversion of SciPy's and Optuna's."""

import copyreg
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evoarch.arrays import Floats
from evoarch.errors import UserError
from evoarch.spaces.domains import (
    Domain,
    Float,
    Int,
    NumericDomain,
    create_choice,
    create_weighted_choice,
    is_number,
    round_significant,
    round_to_step_precision,
)
from evoarch.spaces.space import Gene

TAIL_PROBABILITY = 1e-6
"""The probability that is cut off at each end, where a quantile may be infinite."""

FALLBACK_TAIL_PROBABILITY = 1e-3
"""Replaces `TAIL_PROBABILITY` if SciPy cannot compute such extreme quantiles."""

MAX_TABULATED_VALUES = 100_000
FINGERPRINT_PROBABILITIES = np.linspace(0.003, 0.991, 16)


class QuantileFunctions(NamedTuple):
    """A quantile function and its inverse, under the names that a frozen SciPy distribution has."""

    ppf: Callable[[Any], Any]
    cdf: Callable[[Any], Any]


@dataclass
class Distribution(NumericDomain):
    """A number from a continuous distribution. Its code is its cumulative probability.

    Args:
        source: An object with vectorized `ppf` and `cdf` methods.
        log: Whether `source` is the distribution of the value's natural logarithm.
        step: If given, values are rounded to `origin` plus a multiple of it.
        origin: See `step`.
        bounds: The range to which values are clipped after rounding.
    """

    source: Any
    log: bool = False
    step: float | None = None
    origin: float = 0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    _tail_probability: float = field(default=TAIL_PROBABILITY, init=False, repr=False)

    def gene(self, name: str) -> Gene:
        if self.step is not None and not (is_number(self.step) and self.step > 0):
            raise UserError(f"its step must be above 0, not {self.step!r}")
        for tail_probability in (TAIL_PROBABILITY, FALLBACK_TAIL_PROBABILITY):
            self._tail_probability = tail_probability
            with suppress(ValueError, RuntimeError):
                if np.isfinite(self._compute_quantiles(np.array([0.0, 1.0]))).all():
                    return Gene(name, kind="continuous")
        raise UserError("its distribution has no finite quantiles. Check its parameters")

    @cached_property
    def _quantile_range(self) -> Floats:
        return self._compute_quantiles(np.array([0.0, 1.0]))

    @cached_property
    def _is_integer(self) -> bool:
        grid = (self.step, self.origin, *self.bounds)
        return all(x is not None and (math.isinf(x) or x % 1 == 0) for x in grid)

    @property
    def count(self) -> float:
        if self.step is None:
            return math.inf
        first, last = np.rint((self._quantile_range - self.origin) / self.step)
        return int(last - first) + 1

    def numbers(self, codes: Floats) -> Floats:
        return self._round_and_clip(self._compute_quantiles(codes))

    def value(self, code: float) -> Any:
        number = float(self.numbers(np.array([code]))[0])
        return int(number) if self._is_integer else round_significant(number)

    def code(self, value: Any) -> float:
        if not is_number(value) or not math.isfinite(value):
            raise ValueError
        code = self.find_nearest_code(value)
        if self.step is None:
            low, high = map(round_significant, self._round_and_clip(self._quantile_range))
            is_member = low <= value <= high
        else:
            is_member = abs(self.value(code) - value) <= 1e-6 * self.step
        if not is_member:
            raise ValueError
        return code

    def find_nearest_code(self, number: float) -> float:
        return float(self._compute_probabilities(np.array([float(number)]))[0])

    def codes(self) -> Floats:
        assert self.step is not None
        grid = self._quantile_range[0] + self.step * np.arange(self.count + 1)
        return np.unique(self._compute_probabilities(self._round_and_clip(grid)))

    def snapped(self, codes: Floats) -> Floats:
        return self._compute_probabilities(self.numbers(codes))

    def get_definition(self) -> tuple[str, dict[str, Any]]:
        """Identify `source` by its quantiles, because a SciPy object also holds a random state."""
        quantiles = self._compute_quantiles(FINGERPRINT_PROBABILITIES)
        name, parameters = super().get_definition()
        return name, parameters | {"source": [f"{quantile:.8g}" for quantile in quantiles]}

    def _compute_quantiles(self, codes: Floats) -> Floats:
        probabilities = np.clip(codes, self._tail_probability, 1 - self._tail_probability)
        quantiles = self.source.ppf(probabilities)
        with np.errstate(over="ignore"):
            return np.exp(quantiles) if self.log else quantiles

    def _compute_probabilities(self, numbers: Floats) -> Floats:
        numbers = np.clip(numbers, *self._quantile_range)
        return np.clip(self.source.cdf(np.log(numbers) if self.log else numbers), 0, 1)

    def _round_and_clip(self, numbers: Floats) -> Floats:
        if self.step is not None:
            numbers = self.origin + np.rint((numbers - self.origin) / self.step) * self.step
            numbers = round_to_step_precision(numbers, self.step) + 0.0  # turns -0.0 into 0.0
        return np.clip(numbers, *self.bounds)


def is_distribution(value: Any) -> bool:
    """Return whether `value` is a SciPy or Optuna distribution, without importing either."""
    return _is_instance_from(value, "optuna.distributions") or (
        _is_instance_from(value, "scipy.stats") and (hasattr(value, "rvs") or hasattr(value, "cdf"))
    )


def convert_distribution(distribution: Any) -> Domain:
    """Return the domain with the values and probabilities of a SciPy or Optuna distribution.

    Raises:
        UserError: If it is multivariate, or its parameters are missing or invalid.
    """
    if not _is_instance_from(distribution, "optuna.distributions"):
        return _convert_scipy_distribution(distribution)
    if hasattr(distribution, "choices"):
        return create_choice(distribution.choices)
    low, high, step = distribution.low, distribution.high, distribution.step
    if isinstance(distribution, sys.modules["optuna.distributions"].IntDistribution):
        return Int(low, high, distribution.log, None if step == 1 else step)
    return Float(low, high, distribution.log, step)


def _is_instance_from(value: Any, package: str) -> bool:
    return any(str(base.__module__).startswith(package) for base in type(value).__mro__)


def _convert_scipy_distribution(distribution: Any) -> Domain:
    from scipy import stats

    # Without this, a `stats.Normal` is unpickled as the standard normal distribution.
    copyreg.pickle(stats.Normal, lambda normal: (_create_blank, (type(normal),), vars(normal)))
    if isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        if distribution.numargs:
            name = distribution.name
            raise UserError(f"{name} needs parameters: write {name}({distribution.shapes})")
        distribution = distribution.freeze()
    quantile_function = getattr(distribution, "ppf", getattr(distribution, "icdf", None))
    if quantile_function is None or np.ndim(distribution.support()[0]):
        raise UserError("its distribution is multivariate. Declare one gene for each variable")
    low, high = map(float, distribution.support())
    if math.isnan(low) or math.isnan(high):
        raise UserError("its distribution has invalid parameters")

    generator: Any = getattr(distribution, "dist", None)
    generator_type = type(generator)
    source = QuantileFunctions(quantile_function, distribution.cdf)
    if generator_type is type(stats.uniform):  # a bound such as 0 is often not a usable value
        return Float(low, high).exclude_bounds(low=True, high=True)
    if generator_type is type(stats.loguniform) and _is_log_uniform(source, low, high):
        return Float(low, high, log=True)
    if generator_type is type(stats.randint):
        return Int(*distribution.support())
    if hasattr(generator, "xk"):
        shift = distribution.support()[0] - generator.a
        return create_weighted_choice((generator.xk + shift).tolist(), generator.pk)
    if isinstance(generator, stats.rv_discrete) or (
        generator is None and distribution.pmf(quantile_function(0.5)) > 0
    ):
        return _convert_discrete_distribution(distribution, source)
    return Distribution(source)


def _create_blank(cls: type) -> Any:
    return object.__new__(cls)


def _is_log_uniform(source: QuantileFunctions, low: float, high: float) -> bool:
    """Return False if a `loc` parameter has shifted a log-uniform distribution."""
    return low > 0 and math.isclose(source.ppf(0.5), math.sqrt(low) * math.sqrt(high))


def _convert_discrete_distribution(distribution: Any, source: QuantileFunctions) -> Distribution:
    """Spread each value's probability over the interval that is rounded to it.

    Where possible the probabilities are tabulated, because SciPy finds many discrete quantiles by
    a slow search, which on a heavy tail runs out of memory.
    """
    from scipy import stats

    first = float(source.ppf(TAIL_PROBABILITY))
    values = first + np.arange(MAX_TABULATED_VALUES)
    if source.cdf(values[-1]) < 1 - 2 * TAIL_PROBABILITY:
        variance = distribution.var() if hasattr(distribution, "var") else distribution.variance()
        if math.isfinite(variance):
            return Distribution(_WideDiscreteQuantiles(source), step=1, origin=first % 1)
    else:
        values = values[values <= source.ppf(1 - 2 * TAIL_PROBABILITY)]
    edges = np.append(values, values[-1] + 1) - 0.5
    histogram = stats.rv_histogram((distribution.pmf(values), edges), density=False)
    return Distribution(histogram, step=1, origin=first % 1)


@dataclass
class _WideDiscreteQuantiles:
    """Maps each value to the middle of its probability interval, which rounding cannot leave."""

    source: QuantileFunctions

    def ppf(self, probabilities: Floats) -> Floats:
        return self.source.ppf(probabilities)

    def cdf(self, values: Floats) -> Floats:
        return (self.source.cdf(values - 1) + self.source.cdf(values)) / 2
