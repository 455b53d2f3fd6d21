"""The only module that uses private parts of Hydra and of its launcher plugins.

Other modules import only what Hydra documents for applications and plugins. Check this file first
when upgrading Hydra.
"""

import copy
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core import utils
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn as JobReturn
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

LauncherKind = Literal["basic", "joblib", "submitit_local", "submitit_slurm", "ray", "other"]
Overrides = Sequence[str]

_LAUNCHER_KINDS: dict[str, LauncherKind] = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}

override_environment = utils.env_override


class JobResult(NamedTuple):
    """The value that a Hydra job returned, or the exception that it ended with."""

    value: Any = None
    error: Exception | None = None
    output_directory: str | None = None


def to_job_result(job_return: JobReturn) -> JobResult:
    """Convert Hydra's `JobReturn`, whose public property would print and raise a failure."""
    if job_return.status != utils.JobStatus.COMPLETED:
        return JobResult(error=job_return._return_value)
    config: Any = job_return.hydra_cfg
    return JobResult(job_return._return_value, None, config and config.hydra.runtime.output_dir)


def create_job_return(value: Any) -> JobReturn:
    """Create the `JobReturn` of a job that has returned `value`."""
    return JobReturn(status=utils.JobStatus.COMPLETED, _return_value=value)


class DirectorySource(FileConfigSource):
    """A directory of config files. A subclass can edit each file's content in `update_config`."""

    @staticmethod
    def scheme() -> str:
        return "directory"

    def load_config(self, config_path: str) -> ConfigResult:
        result = super().load_config(config_path)
        self.update_config(result, config_path)
        return result

    def update_config(self, result: ConfigResult, config_path: str) -> None:
        raise NotImplementedError


class HydraApplication:
    """Composes and runs evoarch's config. `clear_global_state` undoes its side effects."""

    def __init__(self, directories: Sequence[Path], source_class: type[DirectorySource]) -> None:
        version.setbase("1.3")
        # A user's file that has a component's name is meant to extend that component.
        warnings.filterwarnings("ignore", r"\s*'.*' is validated against ConfigStore")
        search_path = create_config_search_path("pkg://evoarch.conf")
        SourcesRegistry.instance().register(source_class)
        for directory in directories:
            url = f"{source_class.scheme()}://{directory.resolve()}"
            search_path.prepend("evoarch", url, SearchPathQuery(provider="schema"))
        self._hydra = Hydra.create_main_hydra2("evoarch", search_path)
        self.config_loader = self._hydra.config_loader

    def compose_config(self, config_name: str, overrides: list[str]) -> DictConfig:
        """Compose the config, leaving out the overrides that sweep."""
        return self._hydra.compose_config(config_name, overrides, RunMode.MULTIRUN)

    def show_info(self, topic: str, config_name: str, overrides: list[str], mode: RunMode) -> None:
        """Print the output of `--info`."""
        self._hydra.show_info(topic, config_name, overrides, mode)

    def run_job(
        self, config_name: str, config: DictConfig, task: Callable[[DictConfig], Any]
    ) -> JobResult:
        """Run `task` with the config's callbacks, logging and environment."""
        callbacks = Callbacks(config)
        utils.configure_log(config.hydra.hydra_logging, config.hydra.verbose)
        callbacks.on_run_start(config, config_name=config_name)
        context = HydraContext(self.config_loader, callbacks)
        job_return = utils.run_job(task, config, "hydra.run.dir", None, context)
        callbacks.on_run_end(config, config_name=config_name, job_return=job_return)
        return to_job_result(job_return)

    def run_sweep(
        self,
        config_name: str,
        overrides: list[str],
        sweep_parameters: Mapping[str, str],
        task: Callable[[DictConfig], Any],
        launch_jobs: Callable[[Launcher, dict[int, Overrides]], list[Any]],
    ) -> list[Any]:
        """Run a grid of jobs as Hydra's `multirun` does, and return one value for each.

        Args:
            config_name: The primary config.
            overrides: The command line's overrides.
            sweep_parameters: The values that replace `hydra.sweeper.params`.
            task: The function that each job calls with its config.
            launch_jobs: Runs jobs, given by index, on Hydra's launcher and returns their values.
        """
        config = self._hydra.compose_config(config_name, overrides, RunMode.MULTIRUN, True)
        callbacks = Callbacks(config)
        callbacks.on_multirun_start(config, config_name=config_name)
        context = HydraContext(self.config_loader, callbacks)
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            config=config, hydra_context=context, task_function=task
        )
        launcher = sweeper.launcher

        def launch_batch(batch: Sequence[Overrides], initial_job_idx: int) -> list[JobReturn]:
            values = launch_jobs(launcher, dict(enumerate(batch, initial_job_idx)))
            return [create_job_return(value) for value in values]

        sweeper.launcher, sweeper.params = SimpleNamespace(launch=launch_batch), sweep_parameters
        batches = sweeper.sweep(OmegaConf.to_container(config.hydra.overrides.task))
        callbacks.on_multirun_end(config, config_name=config_name)
        return [job_return.return_value for batch in batches for job_return in batch]


def set_current_config(config: DictConfig) -> None:
    """Make `${hydra:…}` resolve against `config`."""
    HydraConfig.instance().set_config(copy.deepcopy(config))


def clear_global_state() -> None:
    """Undo `HydraApplication` and `set_current_config`."""
    GlobalHydra.instance().clear()
    HydraConfig.instance().cfg = None


class _SharedGroup(dict[str, Any]):
    """Is not copied with Hydra's config store, which would take a third of a small job's time."""

    def __deepcopy__(self, memo: object) -> "_SharedGroup":
        return self


def store_config_group(group: str, configs: Mapping[str, Any]) -> None:
    """Replace a group of Hydra's config store by `configs`, which are given by name."""
    store = ConfigStore.instance()
    store.repo[group] = _SharedGroup()
    for name, config in configs.items():
        store.store(name, config, group=group)


def create_launcher(context: HydraContext, task: Any, config: DictConfig) -> Launcher:
    """Instantiate the launcher that `config` selects."""
    return Plugins.instance().instantiate_launcher(context, task, config)


def get_launcher_kind(launcher: Launcher) -> LauncherKind:
    """Identify Hydra's own launchers. A subclass or a third party's launcher is `other`."""
    launcher_class = type(launcher)
    is_official = launcher_class.__module__.startswith(("hydra.", "hydra_plugins.hydra_"))
    return _LAUNCHER_KINDS.get(launcher_class.__name__, "other") if is_official else "other"


def prepare_launch(launcher: Any, jobs: Mapping[int, Overrides]) -> None:
    """Set up logging and the sweep directory and log the jobs, as each launcher's `launch` does."""
    hydra_config = launcher.config.hydra
    utils.setup_globals()
    utils.configure_log(hydra_config.hydra_logging, hydra_config.verbose)
    directory = Path(str(hydra_config.sweep.dir))
    directory.mkdir(parents=True, exist_ok=True)
    if "mode" in hydra_config.sweep:
        directory.chmod(int(str(hydra_config.sweep.mode), 8))
    logger = logging.getLogger(type(launcher).__module__)
    for index, overrides in jobs.items():
        logger.info("\t#%d : %s", index, " ".join(utils.filter_overrides(overrides)))


def create_joblib_call(launcher: Any, index: int, overrides: Overrides) -> Callable[[], JobReturn]:
    """Create the picklable call that runs one job of the joblib launcher in a worker."""
    from hydra_plugins.hydra_joblib_launcher import _core  # type: ignore[import-untyped]

    arguments = launcher.hydra_context, launcher.config, launcher.task_function
    return partial(_core.execute_job, index, overrides, *arguments, Singleton.get_state())


def list_submitit_calls(batch: Sequence[Overrides], first_index: int) -> list[tuple[Any, ...]]:
    """List the arguments with which a submitit launcher is called in each job."""
    state = Singleton.get_state()
    return [
        (list(overrides), "hydra.sweep.dir", index, f"job_id_for_{index}", state)
        for index, overrides in enumerate(batch, first_index)
    ]


def submit_ray_job(launcher: Any, index: int, overrides: Overrides) -> Any:
    """Start one job of the Ray launcher, and return the object reference of its `JobReturn`."""
    import ray

    from hydra_plugins.hydra_ray_launcher._launcher_util import launch_job_on_ray

    if not ray.is_initialized():
        launcher.launch([], index)  # starts Ray with the launcher's settings
    context = launcher.hydra_context
    config = context.config_loader.load_sweep_config(launcher.config, list(overrides))
    with open_dict(config):
        config.hydra.job.id, config.hydra.job.num = f"job_id_for_{index}", index
    return launch_job_on_ray(
        context, launcher.ray_cfg.remote, config, launcher.task_function, Singleton.get_state()
    )
