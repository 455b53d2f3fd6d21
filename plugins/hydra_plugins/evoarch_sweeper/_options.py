"""Validates the keys of `hydra.sweeper`, and converts them to the settings of a search."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoarch import UserError
from evoarch.config.environment import EnvironmentValue, resolve_setting
from evoarch.errors import unknown
from hydra_plugins.evoarch_sweeper import OPTUNA_KEYS
from hydra_plugins.evoarch_sweeper._parameters import SweepParameters
from hydra_plugins.evoarch_sweeper._search import MAX_CONSECUTIVE_FAILURES

logger = logging.getLogger("evoarch.sweeper")

KEYS = {
    "direction",
    "n_trials",
    "n_jobs",
    "params",
    "output",
    "seed",
    "settings",
    "sampler",
    "search_space",
}
ADVICE_BY_UNUSED_KEY = {
    "storage": "set hydra.sweeper.output to a directory, to resume from it",
    "study_name": "the directory in hydra.sweeper.output identifies a search",
    "max_failure_rate": f"a search stops after {MAX_CONSECUTIVE_FAILURES} consecutive failures",
}


def validate_options(options: Mapping[str, Any]) -> None:
    """Raise `UserError` for an invalid key, and warn about those of Optuna's that are unused."""
    for key in (key for key, value in options.items() if value is not None):
        if key in ADVICE_BY_UNUSED_KEY:
            logger.warning("hydra.sweeper.%s is Optuna's: %s.", key, ADVICE_BY_UNUSED_KEY[key])
        elif key in OPTUNA_KEYS:
            raise UserError(
                f"evoarch does not read hydra.sweeper.{key}. Write the space in "
                "hydra.sweeper.params, as in `rate: interval(0,1)`."
            )
        elif key not in KEYS:
            raise unknown("key of hydra.sweeper", key, KEYS)
    if not isinstance(options["n_jobs"], int) or options["n_jobs"] < 1:
        raise UserError(f"hydra.sweeper.n_jobs must be 1 or more, not {options['n_jobs']!r}.")


def build_settings(
    options: Mapping[str, Any], hydra_config: Any, parameters: SweepParameters
) -> dict[str, Any]:
    """Build the keyword arguments of `evoarch.Optimizer`."""
    directions = options["direction"]
    directions = [directions] if isinstance(directions, str) else list(directions)
    keys = [f"value{index}" for index in range(len(directions))]
    sweeper_config = hydra_config.sweeper
    return {
        "direction": [direction.lower() for direction in directions],
        "key": keys if len(keys) > 1 else ["score"],
        "seed": options["seed"],
        "budget.evaluations": options["n_trials"],
        "output": resolve_setting(sweeper_config, "output") or _find_new_output(hydra_config),
        **_convert_sampler(options.get("sampler") or {}, hydra_config, parameters),
        **{key: resolve_setting(sweeper_config.settings, key) for key in options["settings"]},
    }


def _find_new_output(hydra_config: Any) -> Path | EnvironmentValue:
    names = itertools.chain(["evoarch"], (f"evoarch-{number}" for number in itertools.count(2)))
    name = next(name for name in names if not Path(hydra_config.sweep.dir, name).exists())
    path = Path(hydra_config.sweep.dir, name)
    if isinstance(directory := resolve_setting(hydra_config.sweep, "dir"), EnvironmentValue):
        return EnvironmentValue(path, f"{directory.expression}/{name}")
    return path


def _convert_sampler(
    sampler: Mapping[str, Any], hydra_config: Any, parameters: SweepParameters
) -> dict[str, Any]:
    """Return the settings for Optuna's `sampler` config: its seed, and a grid's algorithm."""
    name = hydra_config.runtime.choices.get("hydra/sweeper/sampler")
    settings = {} if sampler.get("seed") is None else {"seed": sampler["seed"]}
    if name == "grid" or str(sampler.get("_target_")).endswith(".GridSampler"):
        for gene in parameters.continuous_genes:
            raise UserError(
                f"hydra/sweeper/sampler=grid cannot enumerate the interval of {gene}. "
                "Use range(…) or choice(…), or remove the sampler."
            )
        # Like Optuna's GridSampler, this visits each point once, in random order.
        return settings | {"algorithm": "random_search"}
    has_options = any(value is not None for key, value in sampler.items() if key != "seed")
    if has_options or name not in (None, "evoarch"):
        logger.warning(
            "hydra.sweeper.sampler is Optuna's: only its seed is used. "
            "+hydra.sweeper.settings.algorithm=NAME selects another algorithm."
        )
    return settings
