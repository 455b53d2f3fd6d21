"""Contract tests for the components of a plugin.

A plugin's entire test file can be::

    from evoarch.testing import contracts

    test_contracts = contracts("my_plugin")
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from evoarch.config.registry import KINDS, get_registry
from evoarch.testing import algorithms, operators, problems, stoppings, surrogates
from evoarch.testing.cases import Case
from evoarch.training.cloning import CloningAlgorithm

CONTRACTS: dict[str, Sequence[Callable[[Case], None]]] = {
    "problem": problems.CONTRACTS,
    "algorithm": algorithms.CONTRACTS,
    "study": algorithms.STUDY_CONTRACTS,
    "mutation": operators.BREEDING_CONTRACTS,
    "crossover": operators.BREEDING_CONTRACTS,
    "selection": operators.SELECTION_CONTRACTS,
    "initialization": operators.INITIALIZATION_CONTRACTS,
    "encoding": operators.ENCODING_CONTRACTS,
    "surrogate": surrogates.CONTRACTS,
    "stopping": stoppings.CONTRACTS,
}
"""The checks for each kind of component. A check raises `AssertionError` if it fails."""


__all__ = ["CONTRACTS", "check", "contracts"]


def contracts(module: str, settings: Mapping[str, Mapping[str, Any]] | None = None) -> Any:
    """Create a pytest test that checks every contract of every component of a plugin.

    Args:
        module: The import name of an installed package, or the path of a local plugin file.
        settings: The settings that components need, by the component's name, such as
            `{"mine": {"problem.path": "t.csv"}}`.

    Returns:
        A parametrized test function, to be assigned to a name that starts with `test_`.

    Raises:
        LookupError: If the plugin registers no component.
    """
    import pytest

    cases = list(_iterate_cases(module, settings or {}))
    if not cases:
        raise LookupError(
            "\n".join([f"{module} registers no component.", *get_registry().load_errors])
        )

    @pytest.mark.parametrize(
        ("case", "contract"),
        [
            pytest.param(case, contract, id=f"{case.kind}={case.component}-{contract.__name__}")
            for case in cases
            for contract in CONTRACTS[case.kind]
        ],
    )
    def test_contracts(case: Case, contract: Callable[[Case], None]) -> None:
        contract(case)

    return test_contracts


def check(part: Any, **settings: Any) -> None:
    """Check all contracts of one component, without pytest.

    Args:
        part: The component, as a class or an instance.
        **settings: The settings that it needs, such as `problem="nasbench201"`.

    Raises:
        AssertionError: If it violates a contract.
    """
    cls = part if isinstance(part, type) else type(part)
    kind = next(kind for kind, base in KINDS.items() if issubclass(cls, base))
    for contract in CONTRACTS[kind]:
        contract(Case(kind, part, settings))


def _iterate_cases(module: str, settings: Mapping[str, Mapping[str, Any]]) -> Iterator[Case]:
    files = [module] if module.endswith(".py") else []
    for kind in KINDS:
        for name, (cls, package) in get_registry(files).entries[kind].items():
            if issubclass(cls, CloningAlgorithm):  # the contracts use no real trainings
                continue
            if package.endswith(".py") or (
                not files and cls.__module__.partition(".")[0] == module
            ):
                yield Case(kind, name, {"plugins": files, **settings.get(name, {})})
