"""Runs one search of a Hydra application. Hydra's plugin scan skips modules named like `_this`."""

import functools
import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hydra.errors import CompactHydraException, HydraException
from omegaconf import OmegaConf

import evoarch
from evoarch import UserError
from evoarch.cli.hydra_adapter import create_launcher
from evoarch.cli.launchers import JobRunner
from evoarch.cli.sweep_parameters import read_sweep_parameters
from evoarch.config.environment import register_config_secrets, unwrap_setting
from evoarch.identity.dependencies import wrap_with_recording
from evoarch.support import signals
from evoarch.support.secrets import redact_secrets, redact_standard_streams
from hydra_plugins.evoarch_sweeper._fixed_parameters import (
    hash_fixed_parameters,
    update_fixed_parameters,
)
from hydra_plugins.evoarch_sweeper._options import build_settings, validate_options
from hydra_plugins.evoarch_sweeper._parameters import SweepParameters, parse_parameters
from hydra_plugins.evoarch_sweeper._search import Search


def run_sweep(
    options: Mapping[str, Any], context: Any, task: Any, config: Any, arguments: Sequence[str]
) -> None:
    """Search the application's config, and print and save the best overrides."""
    register_config_secrets(config)
    try:
        with redact_standard_streams():
            validate_options(options)
            params = read_sweep_parameters(config, context.config_loader)
            search_space = redact_secrets(options["search_space"] or {})  # each job resolves them
            parameters = parse_parameters(params, search_space, arguments, context.config_loader)
            result = _run_search(options, context, task, config, parameters)
            _print_result(result, parameters)
            _save_result(result, Path(config.hydra.sweep.dir))
    except UserError as error:
        # Hydra shows this type of exception without a traceback.
        raise CompactHydraException(redact_secrets(str(error))) from None


def _run_search(
    options: Mapping[str, Any], context: Any, task: Any, config: Any, parameters: SweepParameters
) -> evoarch.Result:
    settings = build_settings(options, config.hydra, parameters)
    dependencies = _collect_dependencies(context, task, config, parameters)
    output_directory = Path(unwrap_setting(settings["output"])).expanduser().absolute()
    recorded_task = wrap_with_recording(_wrap_task(task), output_directory)
    runner = JobRunner(create_launcher(context, recorded_task, config), retry_slurm_jobs=True)
    with (
        signals.watching(),
        closing(runner),
        evoarch.Optimizer(parameters.to_space(), depends_on=dependencies, **settings) as optimizer,
    ):
        # The basic launcher runs one job at a time, so a larger batch would only delay results.
        batch_size = 1 if runner.kind == "basic" else options["n_jobs"]
        search = Search(optimizer, parameters, runner)
        compare = search.has_success and settings.get("ignore_edits") is not True
        hashes = hash_fixed_parameters(config, parameters)
        update_fixed_parameters(output_directory, hashes, compare=compare)
        search.run_trials(batch_size)
        return optimizer.result


def _collect_dependencies(
    context: Any, task: Any, config: Any, parameters: SweepParameters
) -> SimpleNamespace:
    """Collect what must be unchanged for the search to resume. The attribute names are stored."""
    configs_by_choice = {}
    for override in parameters.group_overrides:
        with suppress(HydraException):  # the trials with this choice will fail
            overrides = [*parameters.fixed_overrides, override]
            job_config = context.config_loader.load_sweep_config(config, overrides)
            register_config_secrets(job_config)
            configs_by_choice[override] = _get_application_config(job_config)
    return SimpleNamespace(
        application=task, config=_get_application_config(config), options=configs_by_choice
    )


def _get_application_config(config: Any) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config)
    return {key: value for key, value in values.items() if key != "hydra"}


def _wrap_task(task: Any) -> Any:
    """Turn `sys.exit` into a failure of that job. A launcher would end the whole sweep."""

    @functools.wraps(task)
    def run_task(config: Any) -> Any:
        try:
            return task(config)
        except SystemExit as error:
            raise RuntimeError(f"The application exited with {error.code!r}.") from error

    return run_task


def _list_solutions(result: evoarch.Result) -> list[dict[str, Any]]:
    columns = ["objective", *(objective.name for objective in result.objectives[1:])]
    return [
        {"params": json.loads(design), "values": values}
        for design, *values in result.front.select("genotype", *columns).rows()
    ]


def _print_result(result: evoarch.Result, parameters: SweepParameters) -> None:
    print(result)
    if len(result.objectives) > 1:
        print("The overrides of the Pareto front:")
        for solution in _list_solutions(result):
            overrides = parameters.to_overrides(solution["params"])
            print(f"  {shlex.join(overrides)}  # {solution['values']}")
    else:
        print(f"The best overrides:\n  {shlex.join(parameters.to_overrides(result.best))}")
    if job_directory := result.best_run.get("job_folder"):
        print(f"The best job's directory: {job_directory}")
    print(f"For a report: evoarch report {shlex.quote(str(result.folder))}")


def _save_result(result: evoarch.Result, directory: Path) -> None:
    """Write `optimization_results.yaml` in the format of Hydra's Optuna sweeper."""
    summary: dict[str, Any] = {"name": "evoarch"}
    if len(result.objectives) > 1:
        summary["solutions"] = _list_solutions(result)
    else:
        summary |= {
            "best_params": result.best,
            "best_value": result.objective,
        }
    directory.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(summary, directory / "optimization_results.yaml")
