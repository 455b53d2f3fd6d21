"""`evoarch report DIR …`."""

import argparse
import functools
from pathlib import Path

from evoarch import options
from evoarch.cli.plugins import add_plugin_argument, load_registry
from evoarch.errors import UserError
from evoarch.report.builder import build_report
from evoarch.report.options import ReportOptions
from evoarch.report.watcher import watch_directories
from evoarch.storage.output_paths import create_dated_directory
from evoarch.storage.reader import read_sweep


def run_command(argv: list[str]) -> None:
    """Write a report that compares stored results."""
    parser = argparse.ArgumentParser("evoarch report", description="Compare stored results.")
    parser.add_argument(
        "directories",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="the directory of a job, or one that contains jobs",
    )
    parser.add_argument("--output", type=Path, help="the report's directory; by default DIR/report")
    parser.add_argument(
        "--watch", action="store_true", help="update the report until the searches end"
    )
    for name, field in options.get_fields(ReportOptions).items():
        action = "append" if name in ("at", "names") else "store"
        parser.add_argument(
            f"--{name}", action=action, help=field.metadata["help"].replace("%", "%%")
        )
    add_plugin_argument(parser)
    arguments = parser.parse_intermixed_args(argv)
    load_registry(arguments.plugin)
    settings = {
        name: value
        for name in options.get_fields(ReportOptions)
        if (value := getattr(arguments, name))
    }
    if "at" in settings:
        settings["at"] = ",".join(settings["at"]).split(",")
    if "names" in settings:
        settings["names"] = dict(map(_parse_name, settings["names"]))
    stored_settings = (
        read_sweep(arguments.directories[0]).get("report", {})
        if len(arguments.directories) == 1
        else {}
    )
    report_options = options.create_instance(ReportOptions, stored_settings | settings, "report")
    output = arguments.output or (
        create_dated_directory("report") if arguments.directories[1:] else None
    )
    write_report = functools.partial(
        build_report, arguments.directories, output, report_options, arguments.plugin
    )
    if arguments.watch:
        watch_directories(arguments.directories, write_report)
    else:
        write_report()


def _parse_name(text: str) -> tuple[str, str]:
    label, _, name = text.rpartition("=")  # the label may contain equals signs
    if not label:
        raise UserError(f"--names takes LABEL=NAME, not {text!r}.")
    return label, name
