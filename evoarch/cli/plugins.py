"""`evoarch plugins`: lists every component with its options."""

import argparse
import inspect
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from evoarch import options
from evoarch.config.registry import BUILT_IN, KINDS, Registry, get_registry
from evoarch.errors import unknown

logger = logging.getLogger(__name__)


def run_command(argv: list[str]) -> None:
    """Print the registered components."""
    parser = argparse.ArgumentParser(
        "evoarch plugins", description="List the components and their options."
    )
    parser.add_argument("selection", nargs="?", help="list only this kind or this component")
    add_plugin_argument(parser)
    arguments = parser.parse_args(argv)
    registry = load_registry(arguments.plugin)
    kinds = (*KINDS, "space", "data source", "report section")
    names = {*kinds, *(name for kind in kinds for name in registry.entries[kind])}
    if arguments.selection and arguments.selection not in names:
        raise unknown("kind or component", arguments.selection, names)
    for kind in kinds:
        for name, (component, package) in sorted(registry.entries[kind].items()):
            if arguments.selection in (None, kind, name):
                origin = "" if package == BUILT_IN else f"  [{package}]"
                if kind in KINDS:
                    print(f"{kind}={name}{origin}  {get_summary_line(component)}")
                    print(
                        *format_options(component, f"{kind}."),
                        *_format_dependencies(component),
                        "",
                        sep="\n",
                    )
                else:
                    print(f"{kind}: {name}{origin}")


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="load a local plugin file"
    )


def load_registry(files: Sequence[str]) -> Registry:
    """Return the registry, and log a warning for each plugin that has failed to load."""
    registry = get_registry(files)
    for message in registry.load_errors:
        logger.warning("evoarch: warning: %s", message)
    return registry


def get_summary_line(component: Any) -> str:
    """Return the first line of the docstring, unless `dataclass` has generated it."""
    text = inspect.cleandoc(component.__doc__ or "").partition("\n")[0]
    return "" if text.startswith(f"{component.__name__}(") else text


def format_options(component: Any, prefix: str, show_defaults: bool = True) -> Iterator[str]:
    """Yield one line of help for each option, whose key starts with `prefix`."""
    for name, field in options.get_fields(component).items():
        default = options.get_default(field)
        default_text = (
            "(required)" if default is options.REQUIRED else json.dumps(default, default=str)
        )
        setting = (
            f"{prefix}{name}={default_text}".replace('"', "") if show_defaults else prefix + name
        )
        width = 34 if show_defaults else 19
        yield f"  {setting:<{width}} {field.metadata.get('help', '')}".rstrip()


def _format_dependencies(component: Any) -> Iterator[str]:
    if uses := getattr(component, "uses", None):
        yield "  uses " + ", ".join(f"{kind}={name or '(optional)'}" for kind, name in uses.items())
