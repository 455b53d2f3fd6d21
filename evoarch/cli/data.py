"""`evoarch data list | fetch NAME | import NAME PATH`."""

import argparse
from pathlib import Path

from evoarch.cli.plugins import add_plugin_argument, get_summary_line, load_registry
from evoarch.data.sources import data_dir
from evoarch.errors import UserError


def run_command(argv: list[str]) -> None:
    """List, download or import benchmark tables."""
    parser = argparse.ArgumentParser("evoarch data", description="Manage the benchmark tables.")
    add_plugin_argument(parser)
    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="show the status of each table")
    actions.add_parser("fetch", help="download a table").add_argument("name")
    import_parser = actions.add_parser("import", help="convert a downloaded file or directory")
    import_parser.add_argument("name")
    import_parser.add_argument("path", type=lambda text: Path(text).expanduser())
    arguments = parser.parse_args(argv)
    registry = load_registry(arguments.plugin)
    if arguments.action in (None, "list"):
        print(f"Data store: {data_dir()} (set EVOARCH_DATA_DIR to change it)")
        for name, entry in registry.entries["data source"].items():
            try:
                status = entry.value().status()
            except UserError as error:
                status = str(error)
            print(f"\n{name}: {status}\n  {get_summary_line(entry.value)}")
        return
    source = registry.get("data source", arguments.name)()
    if arguments.action == "fetch":
        source.fetch()
    else:
        source.import_from(arguments.path)
    print(f"{arguments.name}: {source.status()}")
