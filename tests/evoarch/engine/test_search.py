import types
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoarch

SCORES = np.array([3.0, 1, 4, 1, 5, 9, 2, 6, 9, np.nan])
COSTS = np.array([2.0, 7, 1, 8, 2, 8, 1, 8, 3, 4])


@dataclass
class Digits(evoarch.Problem):
    direction: str = "maximize"

    space = evoarch.Space([evoarch.Gene("digit", 10)])
    lanes = 9000

    @property
    def objectives(self):
        return (evoarch.Objective("score", self.direction),)

    def evaluate(self, genotypes, rng):
        digits = genotypes[:, 0]
        return evoarch.Evaluation({"score": SCORES[digits], "load": digits * 1.0}, COSTS[digits])

    def held_out_metrics(self, genotypes):
        return {"test": genotypes[:, 0] + 0.5}


class ScriptedAlgorithm(evoarch.Algorithm):
    """Asks for fixed batches, which differ by lane."""

    lanes = 9000

    def __init__(self, batches):
        told = self.told = []
        self.batches, self.record = batches, lambda fitness: told.append(fitness)

    def start(self, toolbox, lanes):
        self.remaining = list(self.batches)

    def ask(self, lanes):
        return (
            ((np.array(self.remaining.pop(0)) + lanes[:, None]) % 10)[:, :, None]
            if self.remaining
            else None
        )

    def tell(self, lanes, genotypes, fitness):
        self.record(fitness[0].tolist())


def apply_protocol(digits, budget, cache, sign):
    """The protocol, one query at a time."""
    rows, seen, spent = [], set(), 0
    for digit in digits:
        if cache and digit in seen:
            continue
        if spent + COSTS[digit] > budget["cost"]:
            return rows, "cost"
        seen.add(digit)
        rows.append((str(digit), spent := spent + COSTS[digit]))
        if sign * SCORES[digit] >= sign * budget["target"]:
            return rows, "target"
        if len(rows) == budget["evaluations"]:
            return rows, "evaluations"
        if cache and len(seen) == 10:
            return rows, "exhausted"
    return rows, "stalled"


@pytest.mark.parametrize("cache", [True, False])
@given(
    batches=st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=9), min_size=1, max_size=8),
    cost=st.integers(8, 90),
    evaluations=st.integers(1, 30),
    target=st.sampled_from([-1, 1, 6, 10]),
    sign=st.sampled_from([1, -1]),
)
def test_every_lane_follows_the_protocol(cache, batches, cost, evaluations, target, sign):
    budget = {"cost": cost, "evaluations": evaluations, "target": target}
    problem = Digits("maximize" if sign > 0 else "minimize")
    result = evoarch.search(
        problem=problem,
        algorithm=ScriptedAlgorithm(batches),
        budget=budget,
        cache=cache,
        repeats=6,
        output=False,
    )
    for run in result.runs.to_dicts():
        lane = max(run["run"] - 1, 0)
        rows, reason = apply_protocol(
            [(d + lane) % 10 for b in batches for d in b], budget, cache, sign
        )
        history = result.history.filter(run=run["run"])
        assert history.select("genotype", "cost").rows() == rows
        assert history["evaluation"].to_list() == list(range(1, len(rows) + 1))
        assert (run["stop_reason"], run["evaluations"], run["cost"]) == (
            reason,
            len(rows),
            rows[-1][1],
        )
        scored = [digit for digit, _ in rows if digit != "9"]
        best = max(scored, key=lambda digit: sign * SCORES[int(digit)], default=None)
        assert (run["best"], run["test"]) == (best, best and int(best) + 0.5)


def test_an_algorithm_is_not_told_what_it_could_not_pay_for(search):
    script = ScriptedAlgorithm([[0, 0, 9], [2, 1, 4]])
    search(problem=Digits, algorithm=script, budget={"cost": 10})
    assert script.told == [[3, 3, -np.inf], [4, -np.inf, -np.inf]]


def test_an_infeasible_design_ranks_below_feasible_ones_and_is_never_best(search):
    script = ScriptedAlgorithm([[1, 4, 5, 8]])
    result = search(problem=Digits, algorithm=script, limits={"load": 4}, budget={"cost": 99})
    low, high, near, far = script.told[0]
    assert high > low > evoarch.INFEASIBLE > near > far > -np.inf
    assert result.runs["best"][0] == "4"
    assert result.history["feasible"].to_list() == [True, True, False, False]


def test_a_thinned_history_keeps_the_improvements(search):
    result = search(
        problem=Digits,
        algorithm=ScriptedAlgorithm([range(9)]),
        history="improvements",
        budget={"cost": 99},
    )
    assert result.history.select("evaluation", "objective").rows() == [
        (1, 3),
        (3, 4),
        (5, 5),
        (6, 9),
    ]


def test_a_run_that_asks_only_for_known_classes_stalls(search, monkeypatch):
    monkeypatch.setattr("evoarch.engine.search.MAX_UNPAID_QUERIES", 50)
    result = search(algorithm="regularized_evolution", mutation={"rate": 0}, repeats=3)
    assert set(result.runs["stop_reason"]) == {"stalled"}
    assert "stalled" in str(result)


@pytest.mark.parametrize(
    "algorithm",
    [
        "random_search",
        "neural_predictor",
        "nas_ea_fa",
        "nas_ea_fa_v2",
        "bayesian_evolution",
        "nsga2",
    ],
)
def test_a_budget_larger_than_the_space_ends_when_nothing_is_left(search, algorithm):
    result = search(problem=Digits, algorithm=algorithm, budget={"evaluations": 1000})
    assert result.runs.select("evaluations", "stop_reason").row(0) == (10, "exhausted")
    assert "nothing new was left" in str(result)


def test_a_wall_clock_budget_ends_a_run_after_that_time(search, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        "evoarch.support.clock.time", types.SimpleNamespace(monotonic=lambda: now[0])
    )

    class Slow(Digits):
        def evaluate(self, genotypes, rng):
            now[0] += 10
            return super().evaluate(genotypes, rng)

    result = search(problem=Slow, algorithm="random_search", cache=False, budget={"seconds": 45})
    assert result.runs.select("stop_reason", "evaluations").row(0) == ("seconds", 5)


@pytest.mark.parametrize(
    ("algorithm", "repeats"), [("regularized_evolution", 310), ("nas_ea_fa_v2", 4)]
)
def test_rows_depend_on_the_seed_alone(search, algorithm, repeats):
    settings = {"algorithm": algorithm, "budget": {"evaluations": 20}}
    one, two = (search(repeats=repeats, workers=workers, **settings) for workers in (1, 2))
    assert one.runs.equals(two.runs) and one.history.equals(two.history)
    assert search(repeats=3, **settings).history.equals(one.history.filter(pl.col("run") < 3))
    assert not search(seed=1, **settings).history.equals(one.history.filter(run=0))
    assert one.history.group_by("run").agg("genotype")["genotype"].n_unique() == repeats


class FixedAlgorithm(evoarch.RoundAlgorithm):
    def __init__(self, *rows):
        told = self.told = []
        self.rows, self.record = np.array(rows), lambda fitness: told.extend(fitness)

    def run(self, toolbox):
        for batch in (self.rows, self.rows[:1]):
            self.record((yield batch))


@pytest.mark.parametrize("value", [-1, 5, 0.5, np.nan])
def test_a_genotype_out_of_range_is_an_error_that_names_the_algorithm(search, value):
    with pytest.raises(evoarch.UserError, match="algorithm=FixedAlgorithm set the gene edge_0_2"):
        search(algorithm=FixedAlgorithm([1, value, 1, 1, 1, 1]))


@pytest.mark.parametrize("cache", [True, False])
def test_a_design_over_a_descriptor_limit_ranks_last_and_costs_nothing(search, cache):
    algorithm = FixedAlgorithm([3] * 6, [1.0] * 6)
    result = search(algorithm=algorithm, limits={"params": 300_000}, cache=cache)
    assert np.isfinite(algorithm.told).tolist() == [False, True, False]
    assert result.history["params"].to_list() == [73_306]


def test_an_invalid_cell_gets_no_score(search, full_data):
    algorithm = FixedAlgorithm([0] * 26)
    assert search(problem="nasbench101", algorithm=algorithm).history.is_empty()
    assert algorithm.told == [-np.inf] * 2
