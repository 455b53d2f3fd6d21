"""The `--cfg` and `--info` flags."""

from argparse import Namespace
from typing import Any

import yaml
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from evoarch.cli.composition import Composition
from evoarch.cli.interpolation import get_unresolved_settings, resolve_settings
from evoarch.config.environment import EnvironmentValue, resolve_setting
from evoarch.config.settings import resolve_job
from evoarch.errors import unknown


def show_config(composition: Composition, arguments: Namespace) -> None:
    """Print the config. A value from the environment is shown as its expression."""
    if arguments.info:
        mode = RunMode.MULTIRUN if composition.is_sweep else RunMode.RUN
        composition.application.show_info(
            arguments.info, composition.config_name, composition.overrides, mode
        )
        return
    values: Any = {}
    if arguments.cfg != "job":
        values["hydra"] = _get_hydra_settings(composition.config, arguments.resolve)
    if arguments.cfg != "hydra":
        values |= _get_job_settings(composition, arguments.resolve)
    for key in arguments.package.split(".") if arguments.package not in (None, "_global_") else ():
        if not isinstance(values, dict) or key not in values:
            raise unknown("package", key, values if isinstance(values, dict) else ())
        values = values[key]
    print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True).removesuffix("...\n"), end="")


def _get_job_settings(composition: Composition, resolve: bool) -> dict[str, Any]:
    if not composition.is_sweep:
        return resolve_job(resolve_settings(composition.config)).settings
    if resolve:
        return _restore_expressions(resolve_settings(composition.config))
    return get_unresolved_settings(composition.config)


def _get_hydra_settings(config: DictConfig, resolve: bool) -> dict[str, Any]:
    # The help templates refer to values that exist only while Hydra shows its help.
    keys = [str(key) for key in config.hydra if not str(key).endswith("help")]
    if resolve:
        output = resolve_settings(config)["output"]
        if not isinstance(output, EnvironmentValue):
            config.output = output
        directory = "${output}" if output else "outputs"
        config.hydra.run.dir = config.hydra.sweep.dir = config.hydra.runtime.output_dir = directory
    values: Any = OmegaConf.to_container(config.hydra, enum_to_str=True)
    values = {key: values[key] for key in keys}
    return _resolve_leaves(config.hydra, values) if resolve else values


def _resolve_leaves(node: DictConfig, values: dict[str, Any]) -> dict[str, Any]:
    """Resolve the interpolations among `values`, the unresolved content of `node`."""
    resolved = dict(values)
    for key, value in values.items():
        if isinstance(value, dict):
            resolved[key] = _resolve_leaves(node[key], value)
        elif "${" in str(value):
            resolved[key] = _restore_expressions(resolve_setting(node, key))
    return resolved


def _restore_expressions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_expressions(item) for key, item in value.items()}
    return value.expression if isinstance(value, EnvironmentValue) else value
