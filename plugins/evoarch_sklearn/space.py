"""The conversion of scikit-learn's `param_distributions` to an evoarch space."""

from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evoarch import Choice, Int, OneOf, UserError
from evoarch.spaces import DeclaredSpace

SAMPLE_COUNT = 256
"""The number of samples that represent a distribution which has only an `rvs` method."""

MAX_CATEGORIES = 32
"""More values than this are searched by their index, even if they have no order."""


class Parameter(NamedTuple):
    """The gene of one estimator parameter."""

    gene: Any
    values: Sequence[Any] | None = None
    """If given, the gene is an index into these, so the estimator gets the user's own objects."""

    def decode_value(self, gene_value: Any) -> Any:
        return gene_value if self.values is None else self.values[gene_value]


class ParameterSpace:
    """Declares a gene for each parameter, and converts designs back to parameter dicts.

    Attributes:
        declaration: The evoarch space. Its genes have generated names, because a parameter's name
            may be a keyword of a declaration, such as `type` or `when`.
        is_grid: Whether no parameter has a SciPy-style distribution.
    """

    def __init__(self, distributions: dict | list[dict], rng: np.random.RandomState) -> None:
        subspaces = [distributions] if isinstance(distributions, dict) else distributions
        if not subspaces:
            raise ValueError("param_distributions is an empty list. Give at least one dict.")
        for subspace in subspaces:
            if not isinstance(subspace, dict):
                raise TypeError(f"Parameter distribution is not a dict ({subspace!r})")
        self._subspaces = [
            {name: _convert_parameter(name, subspace[name], rng) for name in sorted(subspace)}
            for subspace in subspaces
        ]
        self.is_grid = not any(
            hasattr(source, "rvs") for subspace in subspaces for source in subspace.values()
        )
        options = {
            str(index): {f"p{i}": parameter.gene for i, parameter in enumerate(subspace.values())}
            for index, subspace in enumerate(self._subspaces)
        }
        is_flat = len(options) == 1 and options["0"]
        self.declaration = {"root": options["0"] if is_flat else OneOf(options)}

    def decode_design(self, design: dict[str, Any]) -> dict[str, Any]:
        """Return the estimator parameters that a design of `declaration` represents."""
        genes = design["root"]
        subspace = self._subspaces[int(genes.get("type", 0))]
        return {
            name: parameter.decode_value(genes[f"p{i}"])
            for i, (name, parameter) in enumerate(subspace.items())
        }


def _convert_parameter(name: str, source: Any, rng: np.random.RandomState) -> Parameter:
    if isinstance(source, str):
        return _convert_values([source])
    if isinstance(source, Iterable) and not hasattr(source, "rvs"):
        return _convert_values(_validate_values(name, source))
    if getattr(source, "when", None):
        raise ValueError(
            f"Parameter {name!r} has the condition when={source.when!r}. "
            "To make a parameter conditional, give param_distributions as a list of dicts."
        )
    try:
        DeclaredSpace({name: source})
    except UserError as error:
        if not hasattr(source, "rvs"):
            raise TypeError(
                f"Parameter grid for parameter {name!r} is not iterable or a valid distribution "
                f"(value={source!r}). {error}"
            ) from None
        return _sample_distribution(name, source, rng)
    return Parameter(source)


def _validate_values(name: str, source: Any) -> Sequence[Any]:
    if isinstance(source, Mapping | Set) or not hasattr(source, "__len__"):
        raise TypeError(
            f"Parameter {name!r} needs a list of values or a distribution, not {source!r}. "
            "To use it as a constant, put it in a list."
        )
    if not len(source):
        raise ValueError(f"Parameter {name!r} needs to be a non-empty sequence, got: {source!r}")
    return source if isinstance(source, range) else list(source)


def _sample_distribution(name: str, source: Any, rng: np.random.RandomState) -> Parameter:
    """Represent a distribution by samples. Many distinct numbers are kept as its quantiles."""
    try:
        samples = [source.rvs(random_state=rng) for _ in range(SAMPLE_COUNT)]
    except (TypeError, ValueError) as error:
        error.add_note(f"Raised by the distribution of parameter {name!r}.")
        raise
    if all(map(_is_number, samples)) and len(set(samples)) > MAX_CATEGORIES:
        return Parameter(Int(0, SAMPLE_COUNT - 1), sorted(samples))
    return _convert_values(samples)


def _convert_values(values: Sequence[Any]) -> Parameter:
    """Index the distinct values. Numbers are ordered, as is a list such as [2, 4, 8, None]."""
    if isinstance(values, range):
        return Parameter(Int(0, len(values) - 1), values)
    distinct = list({_get_identity(value): value for value in values}.values())
    numbers = sorted(filter(_is_number, distinct))
    others = [value for value in distinct if not _is_number(value)]
    is_ordered = not others or (len(others) == 1 and len(numbers) > 2)
    if is_ordered or len(distinct) > MAX_CATEGORIES:
        return Parameter(Int(0, len(distinct) - 1), numbers + others)
    return Parameter(Choice(range(len(distinct))), distinct)


def _get_identity(value: Any) -> Any:
    """Include the type, because scikit-learn gives 1, 1.0 and True different meanings."""
    if isinstance(value, tuple):
        return tuple(map(_get_identity, value))
    return (type(value), value) if isinstance(value, str | Real) else id(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
