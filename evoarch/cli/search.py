"""`evoarch KEY=VALUE …`: one job, or with `-m` a sweep."""

import argparse
import importlib.metadata
from pathlib import Path
from typing import TYPE_CHECKING

from evoarch.cli import SUBCOMMANDS
from evoarch.errors import UserError, unknown

if TYPE_CHECKING:
    from evoarch.cli.composition import Composition


INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
UNSUPPORTED_FLAGS = {
    ("-sc", "--shell-completion"): "Hydra's completion does not know evoarch's plugins.",
    ("--experimental-rerun",): "To resume a search, repeat its command with the same output.",
    ("--hydra-help",): "evoarch --help lists the flags that it takes.",
}


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("evoarch", usage="see evoarch --help", add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    mode, display = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    mode.add_argument("-m", "--multirun", action="store_true")
    mode.add_argument("-r", "--run", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-cp", "--config-path", type=Path)
    parser.add_argument("-cn", "--config-name")
    display.add_argument("-c", "--cfg", choices=("job", "hydra", "all"))
    display.add_argument("-i", "--info", nargs="?", const="all", choices=INFO_TOPICS)
    parser.add_argument("-p", "--package")
    parser.add_argument("--resolve", action="store_true")
    return parser


def run_command(argv: list[str]) -> None:
    """Run a job or a sweep, or print the help, the version or the config."""
    for flags, reason in UNSUPPORTED_FLAGS.items():
        if any(argument.partition("=")[0] in flags for argument in argv):
            raise UserError(f"{flags[-1]} is not supported. {reason}")
    arguments = _create_parser().parse_intermixed_args(argv)
    if arguments.version:
        print(f"evoarch {importlib.metadata.version('evoarch')}")
    elif arguments.help:
        _show_help(arguments.overrides, arguments.config_dir or arguments.config_path)
    elif (arguments.resolve or arguments.package) and not arguments.cfg:
        raise UserError("--resolve and --package go with --cfg, as in --cfg job --resolve.")
    else:
        for argument in arguments.overrides:
            if "=" not in argument and not argument.startswith("~"):
                error = unknown("subcommand", argument, SUBCOMMANDS)
                raise type(error)(f"{error} A setting is written KEY=VALUE.")
        from evoarch.cli.composition import open_composition

        with open_composition(arguments) as composition:
            _dispatch_command(composition, arguments)


def _show_help(overrides: list[str], config_dir: Path | None) -> None:
    from evoarch.cli.help import format_help
    from evoarch.cli.plugins import load_registry

    files = []
    if overrides:
        from evoarch.cli.overrides import list_values, parse_overrides

        files = list_values(parse_overrides(overrides), "plugins")
    print(format_help(load_registry(files), config_dir))


def _dispatch_command(composition: "Composition", arguments: argparse.Namespace) -> None:
    if arguments.cfg or arguments.info:
        from evoarch.cli.config_display import show_config

        show_config(composition, arguments)
    elif composition.is_sweep:
        from evoarch.cli.sweep import run_sweep

        run_sweep(composition)
    else:
        from evoarch.cli.single_job import run_single_job

        run_single_job(composition)
