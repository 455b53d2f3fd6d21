"""The built-in search algorithms, operators, surrogates and early-stopping rules.

Each algorithm is the module with its registered name; the default search is `bayesian`.
"""

import evoarch
from evoarch.report import SectionMaker
from evoarch_algorithms.bananas import Bananas
from evoarch_algorithms.bayesian.algorithm import BayesianEvolution
from evoarch_algorithms.local_search import LocalSearch
from evoarch_algorithms.mu_plus_lambda import MuPlusLambda
from evoarch_algorithms.nas_ea_fa import NasEaFa, NasEaFaV2
from evoarch_algorithms.neural_predictor import NeuralPredictor
from evoarch_algorithms.nsga2 import Nsga2
from evoarch_algorithms.one_plus_one import OnePlusOne
from evoarch_algorithms.operators.crossover import OnePoint, Uniform
from evoarch_algorithms.operators.encodings import Features, OneHot, PathEncoding
from evoarch_algorithms.operators.guided import (
    GuidedBitwise,
    GuidedInitialization,
    GuidedUniform,
    Sampled,
)
from evoarch_algorithms.operators.mutation import Bitwise, OneBit
from evoarch_algorithms.operators.selection import Tournament
from evoarch_algorithms.operators.variable_rates import HeavyTailed, SelfAdjusting
from evoarch_algorithms.population_based_training import PopulationBasedTraining
from evoarch_algorithms.random_search import RandomSearch
from evoarch_algorithms.regularized_evolution import RegularizedEvolution
from evoarch_algorithms.reinforce import Reinforce
from evoarch_algorithms.stopping.predictive import Predictive
from evoarch_algorithms.stopping.rank_rules import Halving, Hyperband, Median, Never
from evoarch_algorithms.surrogate_study.section import build_study_section
from evoarch_algorithms.surrogate_study.study import SurrogateRanking
from evoarch_algorithms.surrogates.gaussian_process import GaussianProcess
from evoarch_algorithms.surrogates.neural_ensemble import NeuralEnsemble
from evoarch_algorithms.surrogates.xgboost import XGBoost


@evoarch.hookimpl
def evoarch_register_algorithms() -> dict[str, type]:
    return {
        "bayesian_evolution": BayesianEvolution,
        "bananas": Bananas,
        "local_search": LocalSearch,
        "mu_plus_lambda": MuPlusLambda,
        "nas_ea_fa": NasEaFa,
        "nas_ea_fa_v2": NasEaFaV2,
        "neural_predictor": NeuralPredictor,
        "nsga2": Nsga2,
        "one_plus_one": OnePlusOne,
        "population_based_training": PopulationBasedTraining,
        "random_search": RandomSearch,
        "regularized_evolution": RegularizedEvolution,
        "reinforce": Reinforce,
    }


@evoarch.hookimpl
def evoarch_register_operators() -> dict[str, type]:
    return {
        "bitwise": Bitwise,
        "one_bit": OneBit,
        "heavy_tailed": HeavyTailed,
        "self_adjusting": SelfAdjusting,
        "guided_bitwise": GuidedBitwise,
        "uniform": Uniform,
        "one_point": OnePoint,
        "guided_uniform": GuidedUniform,
        "tournament": Tournament,
        "random": Sampled,
        "guided": GuidedInitialization,
    }


@evoarch.hookimpl
def evoarch_register_encodings() -> dict[str, type]:
    return {"one_hot": OneHot, "paths": PathEncoding, "features": Features}


@evoarch.hookimpl
def evoarch_register_surrogates() -> dict[str, type]:
    return {
        "gaussian_process": GaussianProcess,
        "neural_ensemble": NeuralEnsemble,
        "xgboost": XGBoost,
    }


@evoarch.hookimpl
def evoarch_register_stoppings() -> dict[str, type]:
    return {
        "predictive": Predictive,
        "none": Never,
        "median": Median,
        "halving": Halving,
        "hyperband": Hyperband,
    }


@evoarch.hookimpl
def evoarch_register_studies() -> dict[str, type]:
    return {"surrogate_ranking": SurrogateRanking}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, SectionMaker]:
    return {"surrogate_ranking": build_study_section}


@evoarch.hookimpl
def evoarch_register_defaults() -> dict[str, str]:
    return {
        "algorithm": "bayesian_evolution",
        "stopping": "predictive",
        "mutation": "bitwise",
        "crossover": "uniform",
        "selection": "tournament",
    }
