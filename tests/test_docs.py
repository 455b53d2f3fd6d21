"""Checks the links of the docs, and runs each page's examples in an empty directory.

A code block with `title="NAME"` is saved as that file. Other `sh` and `python` blocks are run.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import evoarch
from evoarch.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "outputs/README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
OPTIONAL_IMPORT = re.compile(
    r"^\s*(?:import|from) (?:evoarch_(?=torch))?(torch|lightning|transformers)\b", re.MULTILINE
)

EXPECTED_RESULTS = {
    "README.md": (2, [r"\{'depth': 3, 'rate': 0\.0\d+"]),
    "algorithms.md": (1, [r"regularized_evolution on .*\n.*\n +valid_acc \(%\) +91\.\d"]),
    "benchmarks.md": (
        6,
        [r"Pareto", r"rank \d+ of 15625", r"generations=29\.4995", r"\[ True False\]"],
    ),
    "deap.md": (1, [r"\|nor_conv_3x3~0\|"]),
    "early-stopping.md": (4, [r"\d+ stopped", r"validation error: 0\.0", r"\[12, .*, 200\]"]),
    "existing-projects.md": (
        3,
        [r"val_loss +0\.200", r"overrides:\s+\+lr=\S+ \+depth=4", r"x: 0\.[23]"],
    ),
    "following.md": (2, [r"search +┆ mean", r"most important gene: dropout"]),
    "hydra.md": (1, [r"runs/regularized_evolution_cifar10-valid"]),
    "own-problems.md": (5, [r"the trained weights", r"best: \{'x': -?0\.[01]", r"Pareto"]),
    "plugins.md": (2, [r"mutation\.rate=0\.2", r"\d+ passed"]),
    "reports.md": (2, [r"regularized_evolution .* 91\.\d"]),
    "resuming.md": (1, [r"\A(training .*\n){5}trials: 5"]),
    "running.md": (2, [r"regularized_evolution .* 72\.\d"]),
    "spaces.md": (1, [r"'layers': \[\{'width': \d+, 'skip'", r"largest trained: 4\d{4}\n"]),
    "sweeps.md": (6, [r"cache=true +300 +91\.32", r"regularized_evolution +30 +91\.\d"]),
    "tables.md": (1, [r"acc +0\.91"]),
    "warm-starts.md": (2, [r"first depth: 2 best depth: 3"]),
}
"""By page: the number of jobs that its examples store, and patterns that their output matches.
The examples of other pages only have to succeed."""


def read_examples(page):
    """Return the language, file name and code of each block that is saved or run."""
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("sh", "python")]


def find_optional_packages(page):
    return {name for *_, code in read_examples(page) for name in OPTIONAL_IMPORT.findall(code)}


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    text = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_shell_block(code):
    """Run `evoarch` commands in this process, which saves its start-up, and others in a shell."""
    for line in code.replace("\\\n", "").splitlines():
        line = line.removeprefix("uv run ")
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "evoarch":
            assert main(arguments) == 0, line
        elif program not in ("", "pytest"):  # the README's test command is already running
            subprocess.run(["bash", "-ec", line], check=True)


def run_python_block(code, in_subprocess):
    path = Path("example.py").absolute()
    path.write_text(code, encoding="utf-8")
    if "test_contracts" in code:
        subprocess.run([sys.executable, "-m", "pytest", path], check=True)
    elif in_subprocess:
        subprocess.run([sys.executable, path], check=True)
    else:
        runpy.run_path(str(path), run_name="__main__")


@pytest.fixture
def check_examples(tmp_path, monkeypatch, capfd):
    def check_page(page, in_subprocess=False):
        for language, file_name, code in read_examples(page):
            if "hydra.main" in code and sys.version_info >= (3, 14):
                pytest.skip("hydra.main does not start on Python 3.14")
            if file_name:
                Path(file_name).parent.mkdir(parents=True, exist_ok=True)
                Path(file_name).write_text(code, encoding="utf-8")
            elif language == "sh":
                run_shell_block(code)
            else:
                run_python_block(code, in_subprocess)
        if page.name in EXPECTED_RESULTS:
            job_count, patterns = EXPECTED_RESULTS[page.name]
            output = capfd.readouterr().out
            assert [pattern for pattern in patterns if not re.search(pattern, output)] == [], output
            assert len(list(Path().rglob("job.json"))) == job_count
        for manifest in Path().rglob("job.json"):
            assert evoarch.load(manifest.parent)["objective"].is_finite().all()

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    yield check_page
    for path in tmp_path.glob("*.py"):  # another page or test may use the same module name
        sys.modules.pop(path.stem, None)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@parametrize_pages(PAGES)
def test_links_lead_to_existing_files_and_headings(page):
    text = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    for link in re.findall(r"\]\((?!http)(.+?)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@parametrize_pages([p for p in PAGES if read_examples(p) and not find_optional_packages(p)])
def test_examples_give_their_results(page, check_examples):
    check_examples(page)


@pytest.mark.slow
@parametrize_pages([page for page in PAGES if find_optional_packages(page)])
def test_examples_with_optional_packages_give_their_results(page, check_examples, needs):
    for name in find_optional_packages(page):
        needs(name)
    check_examples(page, in_subprocess=True)
