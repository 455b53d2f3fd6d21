import itertools
import runpy
from pathlib import Path

import optuna
import pytest
from optuna.testing import pytest_samplers

import evoarch
from evoarch_optuna import Sampler
from evoarch_optuna.inference import InferredSpace


class TestOptunaSamplerContract(
    pytest_samplers.BasicSamplerTestCase, pytest_samplers.MultiObjectiveSamplerTestCase
):
    @pytest.fixture
    def sampler(self):
        return Sampler


def compute_conditional_loss(trial):
    widths = [trial.suggest_int(f"w{n}", 1, 99) for n in range(trial.suggest_int("depth", 1, 3))]
    loss = abs(sum(widths) - 200) / 100
    if trial.suggest_categorical("kind", ["adam", "sgd", None]) == "sgd":
        return loss + (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2
    return loss + 0.5


def test_the_conditions_of_a_define_by_run_space_are_found():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(compute_conditional_loss, 30)
    inferred = InferredSpace(study.trials)
    optimizer = evoarch.Optimizer(
        inferred.declaration, direction="minimize", algorithm="random_search"
    )
    for _ in range(30):
        parameters = inferred.to_parameters(optimizer.ask().design)
        trial = optuna.trial.FixedTrial(parameters)
        compute_conditional_loss(trial)
        assert trial.params == parameters


@pytest.mark.parametrize("threads", [1, 3])
def test_the_sampler_finds_the_best_branch(threads):
    study = optuna.create_study(sampler=Sampler(seed=0))
    study.optimize(compute_conditional_loss, 70, n_jobs=threads)
    assert study.best_value < 0.2


def test_a_seed_repeats_and_a_new_sampler_learns_from_the_study():
    def compute_sphere(trial):
        return sum((trial.suggest_float(name, 0, 1) - 0.2) ** 2 for name in "abc")

    first, second = (optuna.create_study(sampler=Sampler(seed=1)) for _ in range(2))
    for study in (first, second):
        study.optimize(compute_sphere, 30)
    assert [t.params for t in first.trials] == [t.params for t in second.trials]
    first.sampler = Sampler(seed=2)
    first.optimize(compute_sphere, 4)
    assert min(trial.value for trial in first.trials[30:]) < 0.02


def test_the_example():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/optuna_study.py"))
    assert example["study"].best_value > 0.93


def test_tpe_as_an_algorithm_proposes_what_optuna_does(search, create_toolbox):
    result = search(
        lambda d: d["x"],
        {"x": evoarch.Float(0, 1)},
        algorithm="optuna",
        direction="maximize",
        budget={"evaluations": 20},
    )
    sampler = optuna.samplers.TPESampler(
        seed=int(create_toolbox().rng.integers(2**31)), multivariate=True
    )
    study = optuna.create_study(sampler=sampler, direction="maximize")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 20)
    assert result.history["objective"].to_list() == pytest.approx([t.value for t in study.trials])


def test_a_narrowed_range_is_searched():
    study = optuna.create_study(sampler=Sampler(seed=0))
    for end, count in ((10, 12), (1, 25)):
        study.optimize(lambda trial, end=end: abs(trial.suggest_float("x", -end, end) - 0.3), count)
    assert sorted(trial.value for trial in study.trials)[4] < 0.03


@pytest.mark.parametrize("uses_function", [False, True])
def test_constraints_are_followed(uses_function):
    def compute_loss(trial):
        x = trial.suggest_float("x", 0, 1)
        if not uses_function:
            trial.set_constraint("min_x", 0.7 - x)
        return x

    function = (lambda trial: [0.7 - trial.params["x"]]) if uses_function else None
    study = optuna.create_study(sampler=Sampler(seed=0, constraints_func=function))
    study.optimize(compute_loss, 30)
    assert sum(trial.params["x"] >= 0.7 for trial in study.trials) >= 15
    assert 0.7 <= study.best_value < 0.72


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_limits_use_the_metric_names():
    study = optuna.create_study(sampler=Sampler(seed=0, limits={"loss": {"min": 0.5}}))
    study.set_metric_names(["loss"])
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 20)
    assert sum(trial.value >= 0.5 for trial in study.trials) >= 10


@pytest.mark.parametrize("sampler_count", [1, 3])
def test_concurrent_trials_get_distinct_designs(sampler_count):
    storage = optuna.storages.InMemoryStorage()
    studies = [
        optuna.create_study(
            storage=storage, study_name="shared", sampler=Sampler(seed=0), load_if_exists=True
        )
        for _ in range(sampler_count)
    ]
    running = []
    for study in itertools.islice(itertools.cycle(studies), 24):
        trial = study.ask()
        loss = (trial.suggest_int("depth", 1, 8) - 5) ** 2 + trial.suggest_int("width", 1, 6)
        running.append((trial.number, loss))
        if len(running) == 8:
            study.tell(*running.pop(trial.number % 3))
    assert len({tuple(trial.params.values()) for trial in studies[0].trials}) == 24


@pytest.mark.parametrize(
    ("low", "high", "log"), [(0, 2**63 - 1, False), (1, 2**63 - 1, True), (0, 2**32 - 1, False)]
)
def test_a_huge_integer_range_is_searched(low, high, log):
    study = optuna.create_study(sampler=Sampler(seed=0), direction="maximize")
    study.optimize(lambda trial: trial.suggest_int("n", low, high, log=log) / high, 15)
    values = [trial.params["n"] for trial in study.trials]
    assert all(type(value) is int and low <= value <= high for value in values)
    assert study.best_value > 0.9


@pytest.mark.slow
def test_cmaes_optimizes_categorical_genes(search, needs):
    needs("cmaes")
    result = search(
        lambda design: sum(value == "c" for value in design.values()),
        {f"gene{index}": ["a", "b", "c"] for index in range(10)},
        algorithm={"name": "optuna", "sampler": "cmaes"},
        direction="maximize",
        budget={"evaluations": 130},
    )
    assert result.history["objective"].tail(30).mean() > 5  # random search: 3.3
