"""The rules of docs/architecture.md that import-linter does not check."""

import ast
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import evoarch
from evoarch.config.registry import BUILT_IN, get_registry

ROOT = Path(__file__).parents[1]
PLUGINS = [*(ROOT / "plugins").glob("evoarch_*"), ROOT / "examples/plugin/src/evoarch_example"]
REFERENCE = ROOT / "docs/api.md"
FRAMEWORK = list((ROOT / "evoarch").rglob("*.py"))
CONCEALMENT = ROOT / "evoarch/config/environment.py"  # reads a DictConfig that a caller passes
MIGRATION = ROOT / "evoarch/storage/released_formats.py"  # lists the released entry points


def find_exported_names(modules):
    return {
        f"{module}.{name}"
        for module in modules
        for name in getattr(importlib.import_module(module), "__all__", ())
    }


SUBMODULES = [module.name for module in pkgutil.walk_packages(evoarch.__path__, "evoarch.")]
# Some executors import optional packages, and none has public names.
PUBLIC = find_exported_names(["evoarch", *(name for name in SUBMODULES if "executors" not in name)])


def parse_nodes(files):
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def find_used_names(files):
    """Return every dotted name that is imported, or read from `evoarch`."""
    names = set()
    for node in parse_nodes(files):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "evoarch":
            names.add(f"evoarch.{node.attr}")
    return names


def test_the_framework_imports_no_plugin_and_names_no_problem_or_algorithm():
    assert not [name for name in find_used_names(FRAMEWORK) if name.startswith("evoarch_")]
    nodes = parse_nodes(file for file in FRAMEWORK if file != MIGRATION)
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    entries = get_registry().entries["problem"] | get_registry().entries["algorithm"]
    components = {name for name, entry in entries.items() if entry.package == BUILT_IN}
    assert len(components) > 10
    assert literals & components <= {"table"}  # the plain word has other uses


def test_only_the_command_line_imports_hydra():
    names = find_used_names(
        file for file in FRAMEWORK if file.parent.name != "cli" and file != CONCEALMENT
    )
    assert not [name for name in names if name.startswith(("hydra", "omegaconf", "evoarch.cli"))]


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda path: path.name)
def test_a_plugin_uses_only_the_public_api_and_no_other_plugin(plugin):
    used = {name for name in find_used_names(plugin.rglob("*.py")) if name.startswith("evoarch")}
    allowed_prefixes = (plugin.name, "evoarch_benchmarks.common")
    assert {name for name in used if not name.startswith(allowed_prefixes)} <= {"evoarch", *PUBLIC}


def test_the_api_reference_is_up_to_date():
    render_reference = runpy.run_path(str(ROOT / "docs/generate_api.py"))["render_reference"]
    is_up_to_date = REFERENCE.read_text(encoding="utf-8") == render_reference()
    assert is_up_to_date, "Run `uv run python docs/generate_api.py`."


def test_the_api_reference_has_exactly_the_names_that_modules_export():
    """The generator parses the source. This test imports it, and so checks the generator."""
    documented = set()
    for section in REFERENCE.read_text(encoding="utf-8").split("\n## ")[1:]:
        names = re.findall(r"^### `(\w+)`", section, re.MULTILINE)
        documented |= {f"{section.split()[0]}.{name}" for name in names}
    plugin_names = [plugin.name for plugin in (ROOT / "plugins").glob("evoarch_*")]
    # A plugin's submodules are not imported, because they need optional packages.
    documented -= {name for name in documented if re.match(r"evoarch_\w+\.\w+\.", name)}
    assert documented == PUBLIC | find_exported_names(plugin_names)
