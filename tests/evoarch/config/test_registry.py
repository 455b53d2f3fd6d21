import os
import subprocess
from pathlib import Path

import pytest

import evoarch

PLUGIN = '''
from dataclasses import dataclass
import evoarch

@dataclass
class Fresh(evoarch.Mutation):
    """Forgets the parent."""
    tries: int = evoarch.option(1, "unused", low=1)

    def __call__(self, genotypes, rng):
        return self.space.sample(len(genotypes), rng)

@evoarch.hookimpl
def evoarch_register_operators():
    return {"NAME": Fresh}
'''
SHORT_SEARCH = ["algorithm=one_plus_one", "budget.evaluations=5"]


@pytest.fixture
def run_with_packages(command):
    """Return a function that runs the command with packages, given by name and source."""

    def run_command(packages, *arguments):
        for name, source in packages.items():
            info = Path("site", f"{name}-1.0.dist-info")
            info.mkdir(parents=True, exist_ok=True)
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[evoarch]\nsame = {name}\n")
            Path("site", f"{name}.py").write_text(source)
        environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
        return subprocess.run(
            [*command, *arguments], env=environment, capture_output=True, text=True
        )

    return run_command


def test_broken_plugins_are_reported_and_affect_only_jobs_that_use_them(run_with_packages):
    packages = {
        "unimportable": "import no_such_library",
        "old_signature": PLUGIN.replace("operators()", "operators(registry)"),
        "misspelt_hook": PLUGIN.replace("register_operators", "register_operator"),
        "wrong_base": PLUGIN.replace("evoarch.Mutation", "object"),
        "takes_built_in": PLUGIN.replace("NAME", "bitwise"),
        "duplicate_a": PLUGIN.replace("NAME", "duplicate"),
        "duplicate_b": PLUGIN.replace("NAME", "duplicate"),
        "valid": PLUGIN.replace("NAME", "fresh"),
    }
    process = run_with_packages(packages, *SHORT_SEARCH, "mutation=fresh")
    assert process.returncode == 0
    assert [name for name in packages if name not in process.stderr] == ["valid"]
    conflict = run_with_packages(packages, *SHORT_SEARCH, "mutation=duplicate")
    assert (
        conflict.returncode == 1
        and "both duplicate_a and duplicate_b. Uninstall" in conflict.stderr
    )
    assert (
        "mutation=fresh  [valid]  Forgets the parent."
        in run_with_packages(packages, "plugins").stdout
    )


@pytest.mark.slow
def test_a_local_file_works_in_workers_and_its_edits_are_detected(command):
    Path("mine.py").write_text(PLUGIN.replace("NAME", "fresh"))

    def run_search(*arguments):
        arguments = [
            *command,
            *SHORT_SEARCH,
            "plugins=mine.py",
            "mutation=fresh",
            "output=o",
            *arguments,
        ]
        return subprocess.run(arguments, capture_output=True, text=True)

    assert run_search("repeats=2", "workers=2").returncode == 0
    Path("mine.py").write_text(PLUGIN.replace("NAME", "fresh") + "# a comment")
    assert run_search("repeats=2").returncode == 0
    Path("mine.py").write_text(PLUGIN.replace("NAME", "fresh") + "EDITED = 1")
    assert "source of mine.py" in run_search("repeats=3").stderr
    assert run_search("repeats=3", "ignore_edits=true").returncode == 0
    assert len(evoarch.load("o")) == 3


def test_a_broken_local_file_is_an_error(get_cli_error):
    Path("mine.py").write_text("1 / 0")
    assert "mine.py could not be loaded: ZeroDivisionError" in get_cli_error("plugins=[mine.py]")


def test_observers_see_the_start_each_batch_and_the_end(search):
    Path("watcher.py").write_text(
        "import evoarch\nseen = []\n"
        "@evoarch.hookimpl\ndef evoarch_job_started(job): seen.append(job.general.repeats)\n"
        "@evoarch.hookimpl\ndef evoarch_evaluated(runs): seen.append(runs.tolist())\n"
        "@evoarch.hookimpl\ndef evoarch_job_finished(result): seen.append(len(result.history))\n"
    )
    search(plugins="watcher.py", algorithm="random_search", budget={"evaluations": 2}, repeats=3)
    import evoarch_local_watcher

    assert evoarch_local_watcher.seen == [3, [0], [0], [1, 2], [1, 2], 6]


def test_a_local_plugin_names_a_space_imports_a_sibling_and_reaches_reports(cli):
    Path("kit").mkdir()
    Path("kit/kit_sizes.py").write_text("SIZE = 3")
    Path("kit/parts.py").write_text(
        "import evoarch, evoarch_uniform, kit_sizes\n"
        "class Mine(evoarch_uniform.Local): pass\n"
        "@evoarch.hookimpl\ndef evoarch_register_operators(): return {'mine': Mine}\n"
        "@evoarch.hookimpl\ndef evoarch_register_spaces():\n"
        "    return {'tiny': lambda: evoarch.Space([evoarch.Gene('g', kit_sizes.SIZE)])}\n"
    )
    settings = {"direction": "maximize", "budget": {"evaluations": 9}, "plugins": "kit/parts.py"}
    assert evoarch.search(lambda design: design["g"], "tiny", **settings).best == {"g": 2}
    process = cli("-m", "plugins=kit/parts.py", "problem=uniform", "problem.n=12", "mutation=mine")
    assert "35.9279" in process.stdout  # the exact runtime, from its `moves()`
