"""Generates docs/api.md from the docstrings: `uv run python docs/generate_api.py`.

Griffe parses the source files, so no optional package such as PyTorch is imported.
"""

import ast
import re
from pathlib import Path

import griffe
import griffe2md
import jinja2

ROOT = Path(__file__).parents[1]
REFERENCE_PATH = ROOT / "docs/api.md"
PACKAGES = ("evoarch", "evoarch_torch", "evoarch_sklearn", "evoarch_optuna", "evoarch_uniform")
RENDER_OPTIONS = {
    "heading_level": 3,
    "inherited_members": False,
    "members_order": "source",
    "filters": ["!^_", "^__call__$"],
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_signature_annotations": True,
    "line_length": 100,
    "summary": False,
}
INTRODUCTION = """\
# API reference

<!-- Do not edit. Regenerate with `uv run python docs/generate_api.py`. -->

This page lists every public name, with its signature and docstring. Other names may change between
versions, unless a guide shows them. The options of built-in components are not listed here: run
`evoarch plugins NAME`.

To run searches, you need only [`search`](#search), [`Result`](#result), [`Context`](#context) and
the [gene types](spaces.md#gene-types). The submodules of `evoarch` are for
[plugin authors](plugins.md).
"""


def load_public_objects() -> dict[str, dict[str, griffe.Object]]:
    """Return the public objects by module path and name. A module's `__all__` makes them public."""
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "plugins"], docstring_parser="google", allow_inspection=False
    )
    pending = [loader.load(package, try_relative_path=False) for package in PACKAGES]
    objects = {}
    while pending:
        module = pending.pop(0)
        submodules = [item for _, item in sorted(module.members.items()) if is_submodule(item)]
        pending[:0] = submodules
        if exports := get_exports(module):
            objects[module.path] = exports
    return objects


def is_submodule(member: griffe.Object | griffe.Alias) -> bool:
    return not member.is_alias and member.is_module


def get_exports(module: griffe.Module) -> dict[str, griffe.Object]:
    """Return the objects that `module` exports, including those that it imports lazily."""
    if "_EXPORTS" in module.members:
        paths = ast.literal_eval(str(module["_EXPORTS"].value))
        members = {name: module[f"{path}.{name}"] for name, path in paths.items()}
    else:
        members = {str(name): module[str(name)] for name in module.exports or ()}
    return {
        name: member.final_target if member.is_alias else member
        for name, member in sorted(members.items(), key=lambda item: (item[0].lower(), item[0]))
    }


def render_object(member: griffe.Object, environment: jinja2.Environment) -> str:
    constructor = member.members.get("__init__")
    if constructor and any(parameter.name[0] == "_" for parameter in constructor.parameters):
        del member.members["__init__"]  # only evoarch creates these objects
    template = environment.get_template(f"{member.kind.value}.md.jinja")
    return template.render(griffe2md.prepare_context(member, RENDER_OPTIONS))


def render_reference() -> str:
    """Return the text of docs/api.md."""
    objects, environment = load_public_objects(), griffe2md.prepare_env()
    contents, parts = ["| module | public names |", "|---|---|"], []
    for path, members in objects.items():
        names = ", ".join(f"`{name}`" for name in members)
        contents.append(f"| [`{path}`](#{path.replace('.', '')}) | {names} |")
        parts.append(f"\n## {path}\n")
        parts += [render_object(member, environment) for member in members.values()]
    # griffe2md links names to anchors by their full paths, which GitHub does not create.
    text = re.sub(r"\[([\w.*]+)\]\(#[^)]*\)", r"\1", "\n\n".join(parts))
    text = re.sub(r"^- \*\*(\*{1,2}\w+)\*\*", r"- **`\1`**", text, flags=re.MULTILINE)  # *args
    # The tests run blocks that are marked `python`, and a signature is not a program.
    text = re.sub(r"\n{3,}", "\n\n", text.replace("```python\n", "```text\n"))
    return "\n".join([INTRODUCTION, *contents, text.rstrip(), ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
