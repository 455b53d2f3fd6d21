"""The contracts of stopping rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evoarch.arrays import Genotypes, Rng
from evoarch.engine.tracker import RunBatch
from evoarch.problem import Evaluation
from evoarch.testing.cases import Case, GeneSumProblem, assert_contract, check_pickling

MAX_STEPS, STEP_BUDGET = 12, 500


@dataclass
class LearningCurveProblem(GeneSumProblem):
    """Curves that rise to the sum of the genes. Irregular ones have ties, NaNs and any length."""

    is_irregular: bool = False

    has_curves = True

    def learning_curve(self, genotype: Genotypes, fidelity: Any, rng: Rng) -> Evaluation:
        step_count = int(rng.integers(1, MAX_STEPS)) if self.is_irregular else MAX_STEPS
        scores = genotype.sum() - 5 / np.arange(1, step_count + 1) + rng.normal(0, 0.1, step_count)
        if self.is_irregular:
            is_outlier = rng.random(step_count) < 0.1
            outliers = rng.choice([np.nan, -np.inf, 1e300], step_count)
            scores = np.where(is_outlier, outliers, scores.round())
        return Evaluation({"score": scores}, np.ones(step_count))


def _run_search(case: Case, is_irregular: bool = False) -> Any:
    from evoarch.engine.benchmark_runs import execute_batch

    (job,) = case.iterate_jobs(
        problem=LearningCurveProblem(is_irregular=is_irregular), **{"budget.steps": STEP_BUDGET}
    )
    return execute_batch(job, RunBatch(0))


def check_good_trials_complete(case: Case) -> None:
    tables = _run_search(case)
    last_values = tables.curves.group_by("id").last()["objective"]
    assert_contract(
        tables.runs["objective"][0] >= last_values.quantile(0.8), "stops nearly all good trials"
    )


def check_irregular_curves(case: Case) -> None:
    assert_contract(
        _run_search(case, is_irregular=True).runs["objective"].count(), "lets no training finish"
    )


def check_reproducibility(case: Case) -> None:
    assert_contract(
        _run_search(case).history.equals(_run_search(case).history),
        "makes different decisions with the same seed",
    )


def check_pickling_with_curves(case: Case) -> None:
    check_pickling(case._replace(settings={"problem": LearningCurveProblem(), **case.settings}))


CONTRACTS = [
    check_pickling_with_curves,
    check_reproducibility,
    check_good_trials_complete,
    check_irregular_curves,
]
