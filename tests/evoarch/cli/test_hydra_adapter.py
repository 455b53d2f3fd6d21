import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ADAPTER = ROOT / "evoarch/cli/hydra_adapter.py"
PUBLIC_NAME = re.compile(
    r"hydra(\.(errors|types|utils|plugins|core\.(config_store|hydra_config|override_parser))"
    r"(\.[^_]\w*)*)?"
)


def list_private_uses(source):
    """List the private Hydra imports, and other objects' private attributes if Hydra is used."""
    imports, attributes = [], []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*[a-z]", node.attr):
            attributes += [] if ast.unparse(node.value) == "self" else [node.attr]
    private_imports = [
        name
        for name in imports
        if re.match(r"hydra\.|hydra_plugins\.hydra_|omegaconf\._", name)
        and not PUBLIC_NAME.fullmatch(name)
    ]
    uses_hydra = any(re.match(r"hydra|evoarch\.cli", name) for name in imports)
    return private_imports + (attributes if uses_hydra else [])


def test_only_the_adapter_uses_private_parts_of_hydra():
    files = [*ROOT.glob("evoarch/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    uses = {file: list_private_uses(file.read_bytes()) for file in files}
    assert uses.pop(ADAPTER)
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import hydra._internal.utils",
        "from hydra.core import utils",
        "from hydra_plugins.hydra_joblib_launcher._core import execute_job",
        "import hydra\njob._return_value",
    ],
)
def test_each_form_of_private_use_is_detected(source):
    assert list_private_uses(source)
