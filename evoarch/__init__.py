"""Evolutionary neural architecture search. `docs/api.md` describes every public name."""

from evoarch.algorithm import Algorithm, RoundAlgorithm, Rounds, SingleRunAlgorithm, Spending, Study
from evoarch.analysis.results import Result
from evoarch.api import load, result, search, toolbox
from evoarch.arrays import Columns, Floats, Genotypes, Ints, Mask, Rng
from evoarch.budget import Budget
from evoarch.config.hooks import hookimpl
from evoarch.data.sources import DataSource
from evoarch.errors import Stopped, UserError
from evoarch.fitness import INFEASIBLE, regression_targets
from evoarch.lookup import Benchmark, benchmark
from evoarch.operators import Crossover, Encoding, Initialization, Mutation, Selection, Surrogate
from evoarch.optimizer import Optimizer
from evoarch.options import option
from evoarch.problem import About, Evaluation, Objective, Presets, Problem
from evoarch.report.sections import Figure, Group, Section, Table
from evoarch.spaces.domains import Bool, Choice, Float, Int, Ordered
from evoarch.spaces.forms import OneOf, Repeat
from evoarch.spaces.space import Gene, Space
from evoarch.stopping import Curve, Stopping
from evoarch.support.logs import configure_logger
from evoarch.toolboxes.batch import Toolbox
from evoarch.training.trial import Context, Trial

__all__ = [
    "INFEASIBLE",
    "About",
    "Algorithm",
    "Benchmark",
    "Bool",
    "Budget",
    "Choice",
    "Columns",
    "Context",
    "Crossover",
    "Curve",
    "DataSource",
    "Encoding",
    "Evaluation",
    "Figure",
    "Float",
    "Floats",
    "Gene",
    "Genotypes",
    "Group",
    "Initialization",
    "Int",
    "Ints",
    "Mask",
    "Mutation",
    "Objective",
    "OneOf",
    "Optimizer",
    "Ordered",
    "Presets",
    "Problem",
    "Repeat",
    "Result",
    "Rng",
    "RoundAlgorithm",
    "Rounds",
    "Section",
    "Selection",
    "SingleRunAlgorithm",
    "Space",
    "Spending",
    "Stopped",
    "Stopping",
    "Study",
    "Surrogate",
    "Table",
    "Toolbox",
    "Trial",
    "UserError",
    "benchmark",
    "hookimpl",
    "load",
    "option",
    "regression_targets",
    "result",
    "search",
    "toolbox",
]

configure_logger()
