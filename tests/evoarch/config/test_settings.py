import pytest
from hydra import compose, initialize
from hydra.core.global_hydra import GlobalHydra

import evoarch
from evoarch.config.settings import resolve_job
from evoarch_algorithms import NasEaFaV2


def test_presets_fill_in_and_overrides_win():
    settings = resolve_job(
        {"problem": "nasbench101", "algorithm": "nas_ea_fa_v2", "algorithm.top_k": 7}
    ).settings
    assert [settings["algorithm"][name] for name in ("population", "top_k", "diverse")] == [
        100,
        7,
        20,
    ]
    assert settings["mutation"] == {"name": "bitwise", "rate": 1 / 5, "edge_rate": 1 / 21}
    assert settings["budget"]["cost"] == 6_000_000


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"cost": 200_000}),
        ({"evaluations": 1e2}, {"evaluations": 100}),
        ({"cost": "5e4"}, {"cost": 50_000}),
        ({"target": 91, "seconds": 3}, {"cost": 200_000, "target": 91, "seconds": 3}),
    ],
)
def test_a_cost_or_a_count_replaces_the_preset_budget(given, expected):
    budget = resolve_job({"budget": given}).settings["budget"]
    assert {name: limit for name, limit in budget.items() if limit is not None} == expected


def test_four_forms_of_a_component_give_the_same_identity():
    forms = [
        {"algorithm": "nas_ea_fa_v2", "algorithm.top_k": 4},
        {"algorithm": {"name": "nas_ea_fa_v2", "top_k": 4}},
        {"algorithm": NasEaFaV2, "algorithm.top_k": 4},
        {"algorithm": NasEaFaV2(top_k=4)},
    ]
    identities = [resolve_job(form).identity for form in forms]
    assert identities == [identities[0]] * 4 and identities[0]["algorithm.top_k"] == 4


def test_search_works_inside_a_hydra_app_and_takes_its_config(search):
    from omegaconf import OmegaConf

    with initialize(version_base=None):
        before = GlobalHydra.instance().hydra
        config = OmegaConf.create({"problem": {"objective": ["valid_acc", "params"]}})
        assert len(search(algorithm="random_search", **config).front) > 1
        assert GlobalHydra.instance().hydra is before and compose() == {}


def test_the_command_line_and_python_give_the_same_rows(cli, search):
    cli("problem.dataset=CIFAR-100", "budget.evaluations=12", "seed=3", "output=résultats (1)")
    expected = search(problem={"dataset": "cifar100"}, budget={"evaluations": 12}, seed=3)
    assert (
        evoarch.load("résultats (1)", "history")
        .select(expected.history.columns)
        .equals(expected.history)
    )


def test_user_limits_are_merged_over_preset_limits():
    class LimitedProblem(type(resolve_job({}).problem)):
        presets = evoarch.Presets(limits={"params": 1e6, "flops": 2e8})

    settings = {"problem": LimitedProblem, "limits.params": 5e5}
    limits = resolve_job(settings, needs_budget=False).limits
    assert {name: limit.max for name, limit in limits.items()} == {"params": 5e5, "flops": 2e8}
