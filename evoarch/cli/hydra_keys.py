"""Validates the `hydra.*` keys. Each works as in any application, or is rejected with a reason."""

import re
from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig, OmegaConf

from evoarch.errors import UserError

DEFAULT_DIRECTORY = "${output}"


def validate_hydra_keys(config: DictConfig, override_keys: Collection[str], is_sweep: bool) -> None:
    """Raise `UserError` for an unsupported key. `override_keys` have dots in place of slashes."""
    hydra, choices = config.hydra, config.hydra.runtime.choices

    def has_override(*prefixes: str) -> bool:
        return any(key.startswith(prefixes) for key in override_keys)

    is_logging_off = choices["hydra/job_logging"] == choices["hydra/hydra_logging"] == "none"
    reasons = {
        "hydra.job.chdir would change what the paths in settings mean. Use context.folder, which "
        "is the directory of the trial.": hydra.job.chdir,
        "hydra/sweeper must be basic here, since evoarch runs the search. The evoarch sweeper "
        "is for your own Hydra application.": choices["hydra/sweeper"] != "basic",
        "hydra.help and hydra.hydra_help are not used: evoarch writes its help from the installed "
        "plugins.": has_override("hydra.help", "hydra.hydra_help"),
        "hydra.runtime and hydra.overrides are filled in by Hydra.": has_override(
            "hydra.runtime", "hydra.overrides"
        ),
        "hydra.verbose needs a log handler: add hydra/job_logging=default.": hydra.verbose
        and is_logging_off,
    }
    if is_sweep:
        reasons |= {
            "hydra.sweep.subdir cannot be set: a job's directory is named by its settings, so that "
            "the sweep can be resumed and extended.": _get_unresolved(hydra.sweep, "subdir") != ".",
            "hydra.output_subdir cannot be set in a sweep. Each job's settings are in its "
            "job.json.": hydra.output_subdir,
            "hydra.run.dir is for one job. For a sweep, use hydra.sweep.dir.": has_override(
                "hydra.run."
            ),
            "hydra.mode=RUN contradicts the sweep.": hydra.mode and hydra.mode.name == "RUN",
        }
    else:
        reasons["hydra.sweep, hydra.sweeper and hydra/launcher are for sweeps: add -m."] = (
            has_override("hydra.sweep", "hydra.launcher")
        )
    for reason, applies in reasons.items():
        if applies:
            raise UserError(reason)


def validate_interpolations(config: DictConfig, swept_keys: Collection[str]) -> None:
    """Reject interpolations that Hydra resolves before a job's defaults are filled in."""
    hydra = config.hydra
    if match := re.search(r"\$\{(?!hydra\.)[\w.]+\}", str(_get_unresolved(hydra.job, "env_set"))):
        raise UserError(
            f"Hydra cannot interpolate {match[0]} in hydra.job.env_set. Give the value."
        )
    early_settings = [
        _get_unresolved(hydra, "callbacks"),
        _get_unresolved(hydra, "launcher"),
        _get_unresolved(config, "report"),
    ]
    for key in re.findall(r"\$\{(?!hydra\.)(\w[\w.]*)\}", str(early_settings)):
        if key in swept_keys or OmegaConf.select(config, key) is None:
            raise UserError(
                f"${{{key}}} is needed by a callback, the launcher or the report, before any job "
                f"has its defaults. Set {key} itself, to one value."
            )


def get_output(config: DictConfig, override_keys: Collection[str], is_sweep: bool) -> Any:
    """Return the unresolved `output` or Hydra's equivalent key. The command line has priority."""
    mode = "sweep" if is_sweep else "run"
    key = f"hydra.{mode}.dir"
    outputs = {
        "output": _get_unresolved(config, "output"),
        key: _get_unresolved(config.hydra[mode], "dir"),
    }
    outputs = {
        name: text for name, text in outputs.items() if text not in (None, DEFAULT_DIRECTORY)
    }
    outputs = {name: text for name, text in outputs.items() if name in override_keys} or outputs
    if len(set(outputs.values())) > 1:
        raise UserError(f"output and {key} name different directories. Give one of them.")
    return next(iter(outputs.values()), None)


def _get_unresolved(node: DictConfig, key: str) -> Any:
    values: Any = OmegaConf.to_container(OmegaConf.masked_copy(node, [key]))
    return values.get(key)
