"""Composes the Hydra config for a command line."""

import math
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from evoarch import options
from evoarch.cli import hydra_adapter, hydra_keys
from evoarch.cli.config_files import ROOT_CONFIG, UserConfigSource, register_primary_config
from evoarch.cli.overrides import (
    GROUPS,
    count_values,
    expand_glob,
    format_overrides,
    is_glob,
    list_values,
    parse_overrides,
    validate_keys,
)
from evoarch.cli.plugins import load_registry
from evoarch.cli.sweep_parameters import read_sweep_parameters
from evoarch.config.environment import register_config_secrets, resolve_setting, unwrap_setting
from evoarch.config.registry import FUNCTION_COMPONENTS, KINDS, Registry, get_registry
from evoarch.errors import UserError, unknown
from evoarch.identity.sources import prefer_folder
from evoarch.support.secrets import redact_secrets

EXTRAS_BY_LAUNCHER = {"ray": "ray", "submitit_local": "submitit", "submitit_slurm": "submitit"}


class Composition:
    """The validated config of one command line.

    Attributes:
        application: Hydra, with evoarch's and the user's config directories.
        config_name: The name of the primary config.
        config: The composed config, without the overrides that sweep.
        overrides: The command line's overrides in Hydra's syntax.
        plugins: The paths of the local plugin files.
        sweep_parameters: The sweeps in `hydra.sweeper.params`, by key.
        swept_keys: The keys that are swept, there or on the command line.
        job_count: The number of jobs in the sweep.
        is_sweep: Whether the command runs a sweep rather than a single job.
    """

    def __init__(self, arguments: Namespace) -> None:
        overrides = parse_overrides(arguments.overrides)
        override_keys = {override.key_or_group.replace("/", ".") for override in overrides}
        registry = load_registry(list_values(overrides, "plugins"))
        user_directories = [path for path in (arguments.config_path, arguments.config_dir) if path]
        self.application = _create_application([*registry.config_directories, *user_directories])
        loader = self.application.config_loader
        requested_name = arguments.config_name or (arguments.config_path and ROOT_CONFIG)
        self.config_name = register_primary_config(requested_name, user_directories, override_keys)
        groups = loader.list_groups("")
        validate_keys(overrides, groups)
        _store_components(registry, overrides)
        overrides = [expand_glob(override, loader.get_group_options) for override in overrides]
        unselected_groups = self._find_unselected_groups(overrides, groups)
        self.config = self._compose_config(overrides, unselected_groups)
        register_config_secrets(self.config)

        # The config files may name further plugins, and sweeps that need their components.
        plugins = unwrap_setting(resolve_setting(self.config, "plugins"))
        self.plugins = options.convert_value(plugins or [], list[str], "plugins")
        self.sweep_parameters = read_sweep_parameters(self.config, loader)
        grid = parse_overrides(f"{key}={sweep}" for key, sweep in self.sweep_parameters.items())
        if grid or self.plugins:
            registry = get_registry(self.plugins)
            _store_components(registry, [*grid, *overrides])
        overrides[:0] = [
            expand_glob(sweep, loader.get_group_options)
            for sweep in grid
            if is_glob(sweep) and sweep.key_or_group not in override_keys
        ]
        self.overrides = format_overrides(overrides, grid, unselected_groups)
        value_counts = {item.key_or_group: count_values(item) for item in (*grid, *overrides)}
        self.job_count = math.prod(value_counts.values())
        sweeps = [override for override in overrides if override.is_sweep_override()]
        self.swept_keys = [sweep.key_or_group for sweep in (*grid, *sweeps)]
        is_multirun = arguments.multirun or self.config.hydra.mode == RunMode.MULTIRUN
        self.is_sweep = is_multirun or bool(grid)

        if sweeps and not self.is_sweep:
            raise UserError(
                f"{sweeps[0].input_line} has several values. To sweep over them, add -m; "
                "for a list, write [a,b]; for text with a comma, quote it."
            )
        hydra_keys.validate_hydra_keys(self.config, override_keys, self.is_sweep)
        hydra_keys.validate_interpolations(self.config, self.swept_keys)
        self._validate_choices([*grid, *overrides], registry)
        self.config.output = hydra_keys.get_output(self.config, override_keys, self.is_sweep)
        if self.config.hydra.callbacks:
            prefer_folder(Path.cwd())

    @property
    def report_settings(self) -> dict[str, Any]:
        """The `report.*` settings that are set. Their labels match the stored, concealed ones."""
        settings = unwrap_setting(resolve_setting(self.config, "report"))
        settings["names"] = redact_secrets(settings.get("names"))
        return {key: value for key, value in settings.items() if value is not None}

    def _compose_config(self, overrides: list[Override], unselected_groups: set[str]) -> DictConfig:
        arguments = format_overrides(overrides, (), unselected_groups)
        return self.application.compose_config(self.config_name, arguments)

    def _find_unselected_groups(self, overrides: list[Override], groups: list[str]) -> set[str]:
        """Find the user's config groups that are overridden, but are in no defaults list."""
        keys = {override.key_or_group for override in overrides}
        if not (user_groups := keys.intersection(groups).difference(GROUPS)):
            return set()
        others = [override for override in overrides if override.key_or_group not in user_groups]
        return user_groups - set(self._compose_config(others, set()).hydra.runtime.choices)

    def _validate_choices(self, overrides: list[Override], registry: Registry) -> None:
        keys = {override.key_or_group for override in overrides if not override.is_delete()}
        if keys >= {"method", "algorithm"}:
            raise UserError(
                "A method names its own algorithm, so `algorithm` would replace that of every "
                "method. To choose among the methods, use method=NAME."
            )
        for kind in keys.intersection(KINDS):
            node, choice = self.config[kind], self.config.hydra.runtime.choices[kind]
            name = node.get("name") if isinstance(node, DictConfig) else node
            requested_names = list_values(overrides, kind)
            is_registered = choice in ("preset", *registry.entries[kind])
            is_renamed = name not in (None, choice) and f"{kind}.name" not in keys
            if requested_names and is_registered and is_renamed:
                raise UserError(
                    f"{kind}={requested_names[-1]} would be ignored, as a config file sets the "
                    f"name {name}. In that file, put `- override /{kind}: {name}` under "
                    "`defaults` instead."
                )


@contextmanager
def open_composition(arguments: Namespace) -> Iterator[Composition]:
    """Compose the config. Hydra's errors, here and in the `with` block, become `UserError`."""
    try:
        composition = Composition(arguments)
        hydra_adapter.set_current_config(composition.config)
        yield composition
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _to_user_error(error) from None
    finally:
        hydra_adapter.clear_global_state()


def _create_application(directories: list[Path]) -> hydra_adapter.HydraApplication:
    for directory in directories:
        if not directory.is_dir():
            raise UserError(f"The config directory {directory} does not exist.")
    return hydra_adapter.HydraApplication(directories, UserConfigSource)


def _store_components(registry: Registry, overrides: list[Override]) -> None:
    """Store a config group for each kind. Its `preset` entry leaves the choice to the problem."""
    for kind in KINDS:
        classes = {name: entry.value for name, entry in registry.entries[kind].items()}
        for name in list_values(overrides, kind):
            if kind in FUNCTION_COMPONENTS and re.search("[.:]", name):
                classes[name] = registry.get(kind, name)
        configs = {
            name: {"name": name, **dict.fromkeys(options.get_fields(component_class))}
            for name, component_class in classes.items()
        }
        all_keys = ["name", *(key for config in configs.values() for key in config)]
        hydra_adapter.store_config_group(kind, configs | {"preset": dict.fromkeys(all_keys)})


def _to_user_error(error: BaseException) -> UserError:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and name in EXTRAS_BY_LAUNCHER:
            extra = EXTRAS_BY_LAUNCHER[name]
            return UserError(f'The {name} launcher is an extra: pip install ".[{extra}]".')
        return unknown(group, name, set(error.options or ()) - {"preset"})
    causes = [error, error.__cause__] if error.__cause__ else [error]
    message = "\n".join(str(cause).partition("\nTo append")[0].strip() for cause in causes)
    return UserError(re.sub(r"\n\s+(full_key|object_type|reference_type).*", "", message))
