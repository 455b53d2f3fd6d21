"""`evoarch --help`, which does not import Hydra."""

import textwrap
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from evoarch.budget import Budget
from evoarch.cli.plugins import format_options
from evoarch.config.job import GeneralSettings
from evoarch.config.registry import KINDS, Registry

USAGE = """\
Evolutionary neural architecture search.

  evoarch [KEY=VALUE ...]               run one job; with no keys, the default search
  evoarch -m KEY=A,B [KEY=VALUE ...]    sweep over values, and write a report
  evoarch -m experiment=NAME            run an experiment
  evoarch report DIR [DIR ...]          compare stored results
  evoarch plugins [NAME]                list the components with their options
  evoarch data list | fetch NAME | import NAME PATH
"""
FLAGS = """\
  limits.NAME         an upper bound on a metric or descriptor; limits.NAME.min is a lower one
  report.baseline     a report's reference method; see also report.target, .axis, .at and .names
  hydra/launcher      where a sweep runs: basic, joblib, submitit_slurm, submitit_local, ray

Flags:
  -m, --multirun      run a job for each combination of values
  --config-dir DIR    add your own config files, in experiment/, method/ or any other group
  --config-name NAME  start from the settings in NAME.yaml
  --cfg job|hydra|all print the settings and exit; takes --resolve and --package
  --info [TOPIC]      print how Hydra composed the config
  --version"""


def format_help(registry: Registry, config_dir: Path | None) -> str:
    """Return the help, including the choices from the plugins and from `config_dir`."""
    directories = [Path(str(resources.files("evoarch.conf"))), *registry.config_directories]
    directories += [config_dir] if config_dir else []
    choices: dict[str, Iterable[str]] = {kind: registry.entries[kind] for kind in KINDS}
    for group in ("method", "experiment"):
        choices[group] = {
            file.stem for path in directories for file in path.glob(f"{group}/*.yaml")
        }
    choice_lines = (
        textwrap.fill(
            ", ".join(sorted(names)), 100, initial_indent=f"  {key:<16}", subsequent_indent=" " * 18
        )
        for key, names in choices.items()
    )
    settings = [
        *format_options(Budget, "budget.", False),
        *format_options(GeneralSettings, "", False),
    ]
    heading = "Choices (set a component's options as KIND.OPTION=VALUE):"
    return "\n".join([USAGE, heading, *choice_lines, "", "Settings:", *settings, FLAGS])
