"""The search as an evoarch problem: limits, fronts, fidelities, storage, the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import evoarch
import evoarch_torch
from evoarch import testing

USER_SCRIPT = """
import torch

def load_model():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 24), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(24, 4))

def load_inputs():
    return torch.randn(64, 8, generator=torch.Generator().manual_seed(0))

def evaluate(model):
    return (model(load_inputs()) - load_model()(load_inputs())).square().mean().item()
"""


@pytest.fixture
def mlp(create_model):
    return create_model("mlp")


def test_the_plugin_registers_without_importing_torch():
    code = (
        "import sys, evoarch, evoarch_torch; evoarch_torch.search_subnetwork; "
        "evoarch_torch.evoarch_register_report_sections(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_search_starts_uniform_stays_on_the_limit_and_improves(create_model, search_model):
    result = search_model(*create_model("cnn"), evaluations=15, limits={"params": "50%"})
    first = json.loads(result.history["genotype"][0])
    widths = [
        value / int(name.split("(")[1].split()[0])
        for name, value in first.items()
        if "channels" in name
    ]
    assert len(widths) == 8 and np.std(widths) < 0.12
    assert result.history["params_fraction"].is_between(0.48, 0.5).all()
    assert result.history["genotype"].n_unique() == 15
    assert result.objective < 0.8 * result.history["objective"][0]


def test_absolute_limits_rounding_and_exclusion_hold(create_model, search_model):
    model, inputs = create_model("cnn")
    macs, params = evoarch_torch.count_macs(model, inputs), evoarch_torch.count_parameters(model)
    limits = {"macs": 0.8 * macs, "params": int(0.7 * params)}
    result = search_model(model, inputs, limits=limits, round_to=4, exclude=[model.block, "lef*"])
    subnetwork = result.build_model()
    assert evoarch_torch.count_macs(subnetwork, inputs) <= limits["macs"]
    assert evoarch_torch.count_parameters(subnetwork) <= limits["params"]
    assert repr([subnetwork.block, subnetwork.left]) == repr([model.block, model.left])
    assert all(
        width % 4 == 0 for name, width in result.best.items() if "channels" in name and width != 6
    )


@pytest.mark.parametrize(("dimension", "suffix"), [("width", "channels)"), ("depth", "(block)")])
def test_dimensions_select_the_genes(dimension, suffix, create_model, search_model):
    result = search_model(*create_model("cnn"), dimensions=[dimension])
    assert all(name.endswith(suffix) for name in result.best.keys() - {"refined"})


def test_every_design_of_a_front_can_be_built_and_loaded(mlp, search_model, zoo):
    objectives = {"key": ["error", "macs"], "direction": ["minimize", "minimize"]}
    result = search_model(*mlp, evaluations=12, limits=None, output="front", **objectives)
    assert len(result.front) >= 5 and result.front["macs"].max() > 3 * result.front["macs"].min()
    evaluate = zoo.create_evaluation(*mlp)
    for row in result.front.iter_rows(named=True):
        for model in (result.build_model(row), evoarch_torch.load_subnetwork(mlp[0], "front", row)):
            assert evaluate(model) == pytest.approx(row["objective"], rel=1e-4)
            assert evoarch_torch.count_macs(model, mlp[1]) == row["macs"]


def test_many_offspring_get_little_data_and_few_get_much(mlp, search_model, zoo):
    model, inputs = mlp

    def evaluate(candidate, context):
        return zoo.create_evaluation(model, inputs[: context.fidelity])(candidate)

    result = search_model(model, inputs, evaluate, evaluations=17, fidelities=[8, 128])
    assert result.history["trial_fidelity"].to_list() == [128] * 2 + ([8] * 6 + [128]) * 2 + [128]
    screened = result.history[2:8].sort("partial_objective")
    assert result.history["genotype"][8] == screened["genotype"][0]


@pytest.mark.parametrize(
    "algorithm", ["bayesian_evolution", "regularized_evolution", "random_search", "nsga2"]
)
def test_other_algorithms_search_the_space(algorithm, mlp, search_model):
    history = search_model(*mlp, evaluations=7, algorithm=algorithm).history
    assert history["objective"].count() == 7 and history["macs_fraction"].max() <= 0.6


def test_the_problem_and_the_mutation_keep_their_contracts(mlp, zoo):
    model, inputs = mlp
    options = {
        "problem.model": model,
        "problem.objective": zoo.create_evaluation(model, inputs),
        "problem.example_inputs": inputs,
        "problem.direction": "minimize",
        "problem.limits": {"macs": "50%"},
    }
    testing.check(evoarch_torch.SubnetworkProblem, **options)
    testing.check(evoarch_torch.SizeTransfer, problem="subnetwork", **options)


def test_resuming_repeats_no_trial_although_the_loader_shuffles(create_model, search_model, torch):
    model, inputs = create_model("cnn")
    dataset = torch.utils.data.TensorDataset(inputs, torch.zeros(len(inputs)))
    settings = {"calibration_data": torch.utils.data.DataLoader(dataset, 5, shuffle=True)}
    first = search_model(model, inputs, evaluations=4, output="resumed", **settings)
    times = first.times["started"].to_list()
    del first
    resumed = search_model(model, inputs, evaluations=7, output="resumed", **settings)
    undisturbed = search_model(model, inputs, evaluations=7, **settings)
    assert resumed.times["started"].to_list()[:4] == times
    assert resumed.history["objective"][:3].equals(undisturbed.history["objective"][:3])
    assert resumed.history["genotype"].n_unique() == 7
    loaded = evoarch_torch.load_subnetwork(model, "resumed")
    torch.testing.assert_close(loaded.state_dict(), resumed.build_model().state_dict())


def test_a_latency_limit_selects_by_the_measured_time(mlp, search_model, monkeypatch):
    """A simulated clock makes the second layer five times as slow per weight as the others."""
    from evoarch_torch.subnetwork import latency

    def compute_seconds(model):
        return 100 + model[0].weight.numel() + 5 * model[2].weight.numel() + model[5].weight.numel()

    def measure_latency(model, full_model, *_):
        seconds = compute_seconds(model)
        return latency.Latency(seconds, seconds / compute_seconds(full_model), 0.0)

    monkeypatch.setattr(latency, "measure_latency", measure_latency)
    result = search_model(*mlp, limits={"latency": "50%"}, evaluations=10)
    assert 0.42 < compute_seconds(result.build_model()) / compute_seconds(mlp[0]) <= 0.5
    with pytest.raises(evoarch.UserError, match=r"latency=50\. The smallest takes \d+"):
        search_model(*mlp, limits={"latency": 50})


def test_latency_is_the_ratio_of_alternating_timings(torch, monkeypatch):
    from evoarch_torch.model_inputs import to_model_inputs
    from evoarch_torch.subnetwork import latency

    elapsed, models = [], [torch.nn.Identity(), torch.nn.Identity()]
    for model, seconds in zip(models, (1.0, 4.0), strict=True):
        model.register_forward_hook(lambda *_, seconds=seconds: elapsed.append(seconds))
    for clock_name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(latency.time, clock_name, lambda: sum(elapsed))
    result = latency.measure_latency(*models, to_model_inputs(torch.zeros(1)), 0.1)
    assert result == (1.0, 0.25, 0.0)


@pytest.mark.slow
def test_the_command_line_sweeps_and_reports(torch, cli):
    Path("user_model.py").write_text(USER_SCRIPT)
    completed = cli(
        *("-m", "problem=subnetwork", "problem.model=user_model:load_model"),
        *("problem.objective=user_model:evaluate", "problem.example_inputs=user_model:load_inputs"),
        *("problem.direction=minimize", "problem.limits.macs=40%,60%"),
        *("budget.evaluations=3", "output=sweep"),
    )
    assert completed.returncode == 0, completed.stderr
    runs = evoarch.load("sweep").sort("macs_fraction")
    assert np.allclose(runs["macs_fraction"], [0.39, 0.59], atol=0.011)
    model = sys.modules.pop("user_model").load_model()
    directory = next(Path("sweep").glob("*/subnetworks")).parent
    assert evoarch_torch.load_subnetwork(model, directory)[0].out_features < 32
    assert cli("report", directory).returncode == 0
    figures = {path.stem for path in Path("sweep").rglob("subnetwork_*")}
    assert {"subnetwork_layers", "subnetwork_tradeoff"} <= figures


@pytest.mark.slow
def test_workers_give_the_results_of_the_search_process(create_model, search_model, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    model, inputs = create_model("cnn")
    inline = search_model(model, inputs, evaluations=2).history.sort("genotype")
    parallel = search_model(model, inputs, evaluations=2, workers=2).history.sort("genotype")
    assert parallel["objective"].to_list() == pytest.approx(inline["objective"].to_list(), rel=1e-3)
