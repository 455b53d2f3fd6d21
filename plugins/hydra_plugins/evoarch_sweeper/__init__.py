"""`hydra/sweeper=evoarch`. Hydra imports this module in every application, so it imports little."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper

OPTUNA_KEYS = ("storage", "study_name", "max_failure_rate", "custom_search_space")
"""The keys of Hydra's Optuna sweeper that evoarch does not use."""

_OPTUNA_SAMPLERS = ("tpe", "motpe", "random", "grid", "cmaes", "nsgaii", "nsgaiii", "gp", "qmc")
_OPTUNA_SAMPLER_KEYS = """
    seed consider_endpoints consider_magic_clip consider_prior consider_pruned_trials constant_liar
    constraints_func crossover crossover_prob deterministic_objective dividing_parameter group
    inc_popsize independent_sampler lr_adapt multivariate mutation mutation_prob n_ehvi_candidates
    n_ei_candidates n_startup_trials popsize population_size prior_weight qmc_type reference_points
    restart_strategy scramble sigma0 source_trials swapping_prob use_separable_cma
    warn_asynchronous_seeding warn_independent_sampling with_margin x0
"""


class EvoarchSweeper(Sweeper):
    """Searches a Hydra application's config. The options are the keys of `hydra.sweeper`."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._application = hydra_context, task_function, config

    def sweep(self, arguments: Sequence[str]) -> None:
        from hydra_plugins.evoarch_sweeper._sweep import run_sweep

        run_sweep(self._options, *self._application, arguments)


def _register_configs() -> None:
    store = ConfigStore.instance()
    sweeper_config: dict[str, Any] = {
        "defaults": [{"sampler": "evoarch"}, "_self_"],
        "_target_": f"{__name__}.EvoarchSweeper",
        "_recursive_": False,
        "_convert_": "all",
        "direction": "minimize",
        "n_trials": 20,
        "n_jobs": 1,
        "params": None,
        "search_space": None,
        "output": None,
        "seed": 0,
        "settings": {},
        **dict.fromkeys(OPTUNA_KEYS),
    }
    store.store("evoarch", sweeper_config, "hydra/sweeper", provider="evoarch")
    # A config that was written for the Optuna sweeper must compose even if that is not installed.
    has_optuna_sweeper = importlib.util.find_spec("hydra_plugins.hydra_optuna_sweeper")
    sampler_config = dict.fromkeys(_OPTUNA_SAMPLER_KEYS.split())
    for name in ("evoarch", *(() if has_optuna_sweeper else _OPTUNA_SAMPLERS)):
        store.store(name, sampler_config, "hydra/sweeper/sampler", provider="evoarch")


_register_configs()
