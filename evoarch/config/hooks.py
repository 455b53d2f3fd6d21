"""The hooks that plugins implement. A registration hook returns its components by name."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pluggy

from evoarch.algorithm import BaseAlgorithm, Study
from evoarch.arrays import Genotypes, Ints
from evoarch.data.sources import DataSource
from evoarch.operators import Encoding, Operator, Surrogate
from evoarch.problem import Evaluation, Problem
from evoarch.spaces.space import Space
from evoarch.stopping import Stopping

hookspec = pluggy.HookspecMarker("evoarch")
hookimpl = pluggy.HookimplMarker("evoarch")


@hookspec
def evoarch_register_problems() -> Mapping[str, type[Problem]] | None:
    """Return the choices of `problem`."""


@hookspec
def evoarch_register_algorithms() -> Mapping[str, type[BaseAlgorithm]] | None:
    """Return the choices of `algorithm`."""


@hookspec
def evoarch_register_operators() -> Mapping[str, type[Operator]] | None:
    """Return the choices of `mutation`, `crossover`, `selection` and `initialization`."""


@hookspec
def evoarch_register_surrogates() -> Mapping[str, type[Surrogate]] | None:
    """Return the choices of `surrogate`."""


@hookspec
def evoarch_register_encodings() -> Mapping[str, type[Encoding]] | None:
    """Return the choices of `encoding`."""


@hookspec
def evoarch_register_stoppings() -> Mapping[str, type[Stopping]] | None:
    """Return the choices of `stopping`."""


@hookspec
def evoarch_register_studies() -> Mapping[str, type[Study]] | None:
    """Return the choices of `study`."""


@hookspec
def evoarch_register_spaces() -> Mapping[str, Callable[[], Space]] | None:
    """Return factories of the spaces that `problem.space` can name."""


@hookspec
def evoarch_register_data_sources() -> Mapping[str, type[DataSource]] | None:
    """Return the data sources that `evoarch data` manages."""


@hookspec
def evoarch_register_report_sections() -> Mapping[str, Callable[..., Any]] | None:
    """Return functions that add sections to reports, after the standard ones."""


@hookspec
def evoarch_register_experiments() -> Sequence[Path] | None:
    """Return config directories that hold YAML files in `experiment/` or `method/`."""


@hookspec
def evoarch_register_defaults() -> Mapping[str, str] | None:
    """Return the default component by kind. `own problem` is the one for a user's function."""


@hookspec
def evoarch_job_started(job: Any) -> None:
    """Observe a job before its first run starts."""


@hookspec
def evoarch_evaluated(job: Any, runs: Ints, genotypes: Genotypes, evaluation: Evaluation) -> None:
    """Observe each batch of evaluations that counts against the budget, in the search's process."""


@hookspec
def evoarch_job_finished(job: Any, result: Any) -> None:
    """Observe a job after its results have been stored."""
