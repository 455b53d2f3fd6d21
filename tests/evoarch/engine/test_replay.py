import json
import random
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import evoarch

SPACE = {"x": {"float": [-1, 1]}, "kind": ["a", "b", "c"]}
COLUMNS = ["evaluation", "genotype", "objective", "id"]


class Training:
    """Counts its calls, is interrupted at some of them, and fails on some designs."""

    def __init__(self, interrupt_at=(), fails=lambda design: False):
        self.ids, self.interrupt_at, self.fails = [], interrupt_at, fails

    def __call__(self, design, context):
        self.ids.append(context.id)
        if len(self.ids) in self.interrupt_at:
            raise KeyboardInterrupt
        if self.fails(design):
            raise MemoryError("too wide")
        return design["x"] ** 2 + random.Random(context.seed).random() / 100


def run_search(training, evaluations=14, **settings):
    budget = {"evaluations": evaluations}
    return evoarch.search(
        training, SPACE, direction="minimize", budget=budget, quiet=True, **settings
    )


@pytest.mark.parametrize(
    "algorithm", ["bayesian_evolution", "regularized_evolution", "nas_ea_fa_v2"]
)
def test_an_interrupted_search_repeats_nothing(algorithm):
    training = Training(interrupt_at=(3, 9))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_search(training, algorithm=algorithm, output="o")
    result = run_search(training, algorithm=algorithm, output="o")
    assert training.ids == [1, 2, 3, *range(3, 9), *range(8, 15)]
    uninterrupted = run_search(Training(), algorithm=algorithm)
    assert uninterrupted.folder != result.folder
    assert result.history.select(COLUMNS).equals(uninterrupted.history.select(COLUMNS))


def test_a_larger_budget_extends_the_search():
    training = Training()
    for evaluations in (6, 6, 14):
        result = run_search(training, evaluations, output="o")
    assert training.ids == list(range(1, 15))
    assert result.history.select(COLUMNS).equals(run_search(Training()).history.select(COLUMNS))


def test_results_are_kept_if_the_journal_is_gone():
    before = run_search(Training(), 6, output="o").history
    Path("o/journals/run-0.jsonl").unlink()
    with pytest.raises(evoarch.UserError, match=r"problem\.known=o"):
        run_search(Training(), 9, output="o")
    assert run_search(Training(), 6, output="o").history.equals(before)


def test_an_unfinished_search_can_be_read(cli):
    with pytest.raises(KeyboardInterrupt):
        run_search(Training(interrupt_at=[2]), output="o")
    assert evoarch.load("o", "history")["id"].to_list() == [1]
    assert "0 of its 1 runs have ended" in cli("report", "o").stderr


def test_a_replay_that_diverges_keeps_every_result(capsys):
    training = Training()
    before = run_search(training, 8, output="o").history.select(COLUMNS)
    journal = Path("o/journals/run-0.jsonl")
    events = [json.loads(line) for line in journal.read_text().split("\n")[1:]]
    events[3:6], events[6:9] = events[6:9], events[3:6]
    journal.write_text("".join(f"\n{json.dumps(event)}" for event in events) + '\n{"ask": 9, "geno')
    for evaluations in (11, 14):
        after = run_search(training, evaluations, output="o").history.select(COLUMNS)
    assert capsys.readouterr().err.count("Replay diverged") == 1
    assert training.ids == list(range(1, 15))
    assert after.head(8).sort("id").drop("evaluation").equals(before.drop("evaluation"))


def test_failures_are_recorded_avoided_and_retried_on_request():
    training = Training(fails=lambda design: design["x"] > 0.1)
    history = run_search(training, 40, output="o").history
    failed = history.filter(history["objective"].is_null())
    assert 0 < len(failed) < 14 and all(
        "MemoryError: too wide" in error for error in failed["error"]
    )
    assert 'raise MemoryError("too wide")' in failed["error"][0]
    fixed = Training()
    settings = {"output": "o", "ignore_edits": ["fails"]}
    assert run_search(fixed, 40, **settings).history["error"].count() == len(failed)
    again = run_search(fixed, 40, **settings, retry_failed=True).history
    assert fixed.ids == failed["id"].to_list() and again["objective"].count() == 40
    assert run_search(fixed, 40, output="o").history.equals(again)


def test_a_search_aborts_if_its_first_trials_all_fail_and_retries_them():
    broken = Training(fails=lambda design: True)
    with pytest.raises(evoarch.UserError, match=r"(?s)first 14 trainings all failed.*too wide"):
        run_search(broken, output="o")

    def fixed(design):
        return design["x"]

    assert run_search(fixed, output="o").history["objective"].count() == 14


def test_known_results_seed_a_search_and_cost_nothing():
    earlier = run_search(Training(), 30, output="earlier")
    training = Training()
    result = run_search(training, 3, known="earlier", output="o")
    assert len(training.ids) == 3 and result.objective <= earlier.objective
    assert not set(result.history["genotype"]) & set(earlier.history["genotype"])
    Path("known.csv").write_text("Kind;X;score\nb;0,25;-7\n")
    for known in ("known.csv", [({"x": 0.25, "kind": "b"}, -7)]):
        seeded = run_search(Training(), 2, known=known)
        assert (seeded.best, seeded.objective, seeded.best_folder) == (
            {"x": 0.25, "kind": "b"},
            -7,
            None,
        )


ARGUMENTS = [
    "problem=function",
    "problem.objective=train:evaluate",
    "problem.space=space.yaml",
    "problem.direction=minimize",
]


def test_without_an_output_a_new_search_points_to_an_unfinished_duplicate(capsys):
    with pytest.raises(KeyboardInterrupt):
        run_search(Training(interrupt_at=[3]))
    (unfinished_directory,) = Path("outputs").iterdir()
    with pytest.raises(KeyboardInterrupt):
        run_search(training := Training(interrupt_at=[3]))
    assert training.ids == [1, 2, 3] and f"output={unfinished_directory}" in capsys.readouterr().err
    run_search(Training())
    assert "output=" not in capsys.readouterr().err


def test_an_interrupted_extension_keeps_all_rows_and_a_lower_budget_runs_no_trial():
    training = Training(interrupt_at=[9])
    run_search(training, 6, output="o")
    with pytest.raises(KeyboardInterrupt):
        run_search(training, 99, output="o")
    assert len(pl.read_parquet("o/history.parquet")) == 6
    assert len(evoarch.load("o", "history")) == len(run_search(Training(), 1, known="o").known) == 8
    assert run_search(training, 6, output="o").runs.select("evaluations", "stop_reason").row(0) == (
        8,
        "evaluations",
    )
    assert len(training.ids) == 9 and json.loads(Path("o/job.json").read_text())["finished"]


@pytest.mark.parametrize("padding", [b"", b"\0" * 40], ids=["truncated", "zeroed"])
@pytest.mark.slow
def test_a_journal_resumes_after_truncation_at_any_offset(padding):
    expected = run_search(Training(), 3, output="o", algorithm="random_search").history.select(
        COLUMNS
    )
    journal, manifest = Path("o/journals/run-0.jsonl"), Path("o/job.json")
    text, unfinished = (
        journal.read_bytes(),
        manifest.read_text().replace('hed": true', 'hed": false'),
    )
    ends = [match.end() for match in re.finditer(rb'"error": null}', text)]
    for offset in [*ends, *range(0, len(text), 97)]:
        journal.write_bytes(text[:offset] + padding)
        manifest.write_text(unfinished)
        Path("o/runs.parquet").write_bytes(b"")
        kept = sum(end <= offset for end in ends)
        assert len(evoarch.load("o", "history")) == kept
        history = run_search(
            training := Training(), 3, output="o", algorithm="random_search"
        ).history
        assert history.select(COLUMNS).equals(expected) and len(training.ids) == 3 - kept


def test_observers_see_each_result_once_across_restarts():
    Path("observer.py").write_text(
        "import evoarch\nseen = []\n@evoarch.hookimpl\n"
        "def evoarch_evaluated(evaluation): seen.extend(evaluation.values['score'])"
    )
    training, settings = Training(interrupt_at=[4]), {"output": "o", "plugins": "observer.py"}
    with pytest.raises(KeyboardInterrupt):
        run_search(training, 6, **settings)
    history = [run_search(training, count, **settings) for count in (6, 9)][-1].history
    assert sys.modules["evoarch_local_observer"].seen == history["objective"].to_list()


def test_known_results_keep_their_files_and_count_in_the_front():
    def train_and_save(design, context):
        (context.folder / "weights").write_text(str(design["x"]))
        return design["x"] ** 2

    first = run_search(train_and_save, 30, output="v1", history="none")
    run_search(lambda design: 9, 1, known="v1", output="v2")
    third = run_search(lambda design: 9, 1, known="v2", output="v3")
    assert (third.objective, len(third.known)) == (first.objective, 31)
    assert (third.best_folder / "weights").read_text() == str(first.best["x"])
    known = [({"x": 0, "kind": "a"}, (0, 0))]
    two = {"key": ["a", "b"], "direction": ["minimize"] * 2, "budget": {"evaluations": 2}}
    front = evoarch.search(lambda design: (1, 1), SPACE, known=known, output=False, **two).front
    assert front.select("objective", "b").rows() == [(0, 0)]


def test_a_known_design_listed_twice_is_the_mean_of_its_successes_in_any_order():
    rows = ["0,a,-3", "0,a,", "0,a,-1", "1,b,-1.5"]
    results = []
    for order in (rows, rows[::-1]):
        Path("k.csv").write_text("\n".join(["x,kind,score", *order]))
        results.append(run_search(Training(), 6, known="k.csv", output=False))
    assert [result.objective for result in results] == [-2, -2]
    assert results[0].history.select(COLUMNS).equals(results[1].history.select(COLUMNS))


def test_each_call_gets_its_own_copy_of_the_design(search):
    space = {"hidden": [[64], [64, 32]], "x": range(9)}
    result = search(
        lambda design: design["hidden"].append(10) or len(design["hidden"]),
        space,
        direction="maximize",
        budget={"evaluations": 12},
    )
    assert (result.objective, result.best["hidden"]) == (3, [64, 32]) and space["hidden"][0] == [64]


@pytest.mark.parametrize("edited", ["train.py", "parts/model.py", "parts/scale.py"])
@pytest.mark.slow
def test_an_edit_of_the_objective_or_what_it_imports_is_caught(command, edited):
    Path("parts").mkdir()
    Path("train.py").write_text(
        "def evaluate(d):\n  from parts import model\n  return model.loss(d)"
    )
    Path("parts/model.py").write_text("from .scale import K\ndef loss(d): return K * d['x']")
    Path("parts/scale.py").write_text("K = 1")
    Path("space.yaml").write_text(json.dumps(SPACE))
    arguments = [*command, *ARGUMENTS, "algorithm=random_search", "output=o"]
    subprocess.run([*arguments, "budget.evaluations=2"], check=True)
    Path(edited).write_text(Path(edited).read_text() + " * 20")
    process = subprocess.run([*arguments, "budget.evaluations=3"], capture_output=True, text=True)
    assert process.returncode == 1 and f"source of {edited}" in process.stderr
