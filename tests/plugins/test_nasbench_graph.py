import itertools

import nas_bench_graph as official
import numpy as np
import pytest

import evoarch
from evoarch_benchmarks.nasbench_graph.problem import DATASETS, NasBenchGraph


@pytest.mark.parametrize(("dataset", "count"), [("cora", 26_206), ("proteins", 2_021)])
def test_the_genotypes_cover_exactly_the_official_table(dataset, count):
    space = NasBenchGraph(dataset=dataset).space
    genotypes = np.array(list(itertools.product(*map(range, space.sizes))))
    keys = space.keys(genotypes[space.valid(genotypes)])
    assert set(keys.tolist()) == set(official.light_read(dataset)) and len(set(keys)) == count
    sample = space.sample(200, np.random.default_rng(0))
    sample = sample[space.valid(sample)]
    assert (space.keys(space.parse(space.text(sample))) == space.keys(sample)).all()


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_result_is_the_official_record(search, dataset):
    result = search(problem={"name": "nasbench_graph", "dataset": dataset}, algorithm="reinforce")
    record = official.light_read(dataset)[official.Arch(*result.best.values()).valid_hash()]
    run = result.runs.row(0, named=True)
    assert (run["objective"], run["test_acc"]) == (100 * record["valid_perf"], 100 * record["perf"])
    assert run["evaluations"] == 100


def test_a_cost_budget_is_rejected(search):
    with pytest.raises(evoarch.UserError, match="no training cost"):
        search(problem="nasbench_graph", budget={"cost": 10})
