"""A search resumes only if the files, source code and environment of its trials are unchanged."""

import argparse
import datetime
import functools
import importlib
import json
import multiprocessing
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
import types
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch.identity import file_states, variables
from evoarch.identity.dependencies import record_dependencies

SPACE = {"x": evoarch.Float(-10, 10)}
SETTINGS = {"algorithm": "random_search", "direction": "minimize", "output": "output"}


@pytest.fixture
def run_search(search):
    def run_search(objective, count, **settings):
        result = search(objective, SPACE, budget={"evaluations": count}, **SETTINGS | settings)
        assert result.history["objective"].count() == count, result.history["error"]
        return result

    return run_search


@pytest.fixture
def run_command(search):
    def run_command(command, count):
        problem = {"name": "command", "command": command, "space": SPACE, "executor": "inline"}
        result = search(
            problem=problem | {"direction": "minimize"},
            algorithm="random_search",
            budget={"evaluations": count},
            output="output",
        )
        assert result.history["objective"].count() == count, result.history["error"]

    return run_command


def expect_rejection(name):
    return pytest.raises(evoarch.UserError, match=f"(?s)changed:.*{name}.*ignore_edits")


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def get_hidden_path(name):
    """Reverse a name, so that only a recording can find its file."""
    return Path(name[::-1])


def read_in_child(queue):
    queue.put(get_hidden_path("txt.atad").read_text())


def read_with_fork(design):
    context = multiprocessing.get_context("fork")
    child = context.Process(target=read_in_child, args=(queue := context.SimpleQueue(),))
    child.start()
    child.join()
    return float(queue.get())


def read_with_python(design):
    code = "print(open('txt.atad'[::-1]).read())"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def read_with_update_mode(design):
    with get_hidden_path("txt.atad").open("r+") as file:
        return float(file.read())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "objective",
    [
        lambda design: float(get_hidden_path("txt.atad").read_text()),
        lambda design: float(np.loadtxt(get_hidden_path("txt.atad"))),
        lambda design: float(subprocess.check_output(["cat", get_hidden_path("txt.atad")])),
        read_with_update_mode,
        read_with_fork,
        read_with_python,
    ],
)
def test_a_file_that_trials_read_is_compared_by_content(run_search, objective):
    write_file("data.txt", "5")
    run_search(objective, 1)
    write_file("data.txt", "5")
    run_search(objective, 2)
    status = Path("data.txt").stat()
    write_file("data.txt", "6")
    os.utime("data.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    with expect_rejection(r"the file data\.txt"):
        run_search(objective, 3)
    run_search(objective, 3, ignore_edits=["data.txt"])
    run_search(objective, 4)
    Path("data.txt").unlink()
    with expect_rejection(r"data\.txt \(missing\)"):
        run_search(objective, 5)


def test_a_worker_process_records_files_and_variables(run_search, monkeypatch):
    write_file("data.txt", "5")

    def compute_loss(design):
        return float(get_hidden_path("txt.atad").read_text()) + len(os.getenv("ELACS"[::-1], ""))

    run_search(compute_loss, 1, executor="process")
    write_file("data.txt", "6")
    monkeypatch.setenv("SCALE", "2")
    with expect_rejection(r"variable SCALE\n  the file data\.txt"):
        run_search(compute_loss, 2, executor="process")


def write_table(name, value):
    Path(name).parent.mkdir(exist_ok=True)
    pl.DataFrame({"y": [value]}).write_parquet(name)


def sum_table(source):
    return pl.scan_parquet(source).collect()["y"].sum()


def build_lazy_objective():
    frame = pl.scan_parquet("data/part_1.parquet")
    return lambda design: frame.collect()["y"].sum()


def build_joining_objective():
    project = Path.cwd()
    return lambda design: sum_table(project / "data" / "part_1.parquet")


NATIVE_READERS = {
    "constant": lambda: lambda design: sum_table("data/part_1.parquet"),
    "directory": lambda: lambda design: sum_table("data"),
    "pattern": lambda: lambda design: sum_table("data/part_*.parquet"),
    "f-string": lambda: lambda design, fold=1: sum_table(f"data/part_{fold}.parquet"),
    "argument": lambda: functools.partial(lambda design, path: sum_table(path), path=Path("data")),
    "variable": lambda: lambda design: sum_table(os.environ["DATA_PATH"]),
    "lazy frame": build_lazy_objective,
    "joined": build_joining_objective,
}


@pytest.mark.parametrize("kind", NATIVE_READERS)
def test_a_file_that_native_code_reads_is_compared(run_search, monkeypatch, kind):
    monkeypatch.setenv("DATA_PATH", "data/part_1.parquet")
    write_table("data/part_1.parquet", 1)
    run_search(NATIVE_READERS[kind](), 1)
    run_search(NATIVE_READERS[kind](), 2)
    write_table("data/part_1.parquet", 2)
    with expect_rejection(r"part_1\.parquet"):
        run_search(NATIVE_READERS[kind](), 3)


def test_the_file_of_a_captured_connection_is_compared(run_search):
    connection = sqlite3.connect("data.sqlite", isolation_level=None)
    connection.execute("create table data as select 1 as y")

    def compute_loss(design):
        return connection.execute("select y from data").fetchone()[0]

    run_search(compute_loss, 1)
    connection.execute("update data set y = 2")
    with expect_rejection(r"data\.sqlite"):
        run_search(compute_loss, 2)
    connection.close()


def sum_listed_files(design):
    return sum(len(path.read_bytes()) for path in get_hidden_path("atad").rglob("*.parquet"))


@pytest.mark.parametrize(
    "objective", [lambda design: sum_table("data/*.parquet"), sum_listed_files]
)
def test_a_directory_that_gains_data_is_rejected(run_search, objective):
    write_table("data/first.parquet", 1)
    run_search(objective, 1)
    write_file("data/README.md", "Notes.")
    run_search(objective, 2)
    write_table("data/second.parquet", 1)
    with expect_rejection(r"second\.parquet \(new\)"):
        run_search(objective, 3)


def test_logs_and_caches_are_no_change_but_the_data_beside_them_is(run_search):
    def compute_loss(design, context):
        if not Path("data/cache.txt").exists():
            write_file("data/cache.txt", "1")
        with Path("history.txt").open("a") as log:
            log.write(Path("data/cache.txt").read_text() + Path("history.txt").read_text()[:1])
        write_table(f"data/predictions_{context.id}.parquet", design["x"])
        write_table("last.parquet", design["x"])
        return sum_table("data/train.parquet")

    write_table("data/train.parquet", 1)
    write_table("last.parquet", 0)
    write_file("history.txt", "")
    run_search(compute_loss, 3)
    Path("data/cache.txt").unlink()
    Path("history.txt").write_text("edited")
    run_search(compute_loss, 5)
    run_search(compute_loss, 6)
    write_table("data/train.parquet", 2)
    with pytest.raises(evoarch.UserError, match=r"changed:\n  the file data/train\.parquet\nTo"):
        run_search(compute_loss, 7)


def test_a_file_that_is_edited_during_the_search_is_rejected(run_search):
    write_table("train.parquet", 1)

    def edit_data(trial):
        write_table("train.parquet", 1 + (trial["id"] > 1))

    run_search(lambda design: sum_table("train.parquet"), 3, callback=edit_data)
    with expect_rejection(r"train\.parquet"):
        run_search(lambda design: sum_table("train.parquet"), 4)


@pytest.mark.parametrize(
    "objective",
    [
        lambda design: len(os.environ["TARGET"]),
        lambda design: len(os.getenv("tegrat"[::-1].upper())),
        lambda design: len(os.environ.copy()["TARGET"]),
        lambda design: len(os.path.expandvars("$TARGET")) + len({**os.environ}),
    ],
)
def test_a_named_variable_is_compared_and_not_stored(run_search, monkeypatch, objective):
    monkeypatch.setenv("TARGET", "first-password")
    monkeypatch.setenv("UNRELATED", "1")
    run_search(objective, 1)
    monkeypatch.setenv("UNRELATED", "2")
    run_search(objective, 2)
    monkeypatch.setenv("TARGET", "second-password")
    with expect_rejection("the environment variable TARGET") as error:
        run_search(objective, 3)
    run_search(objective, 3, ignore_edits=["TARGET"])
    stored = b"".join(path.read_bytes() for path in Path("output").rglob("*") if path.is_file())
    assert b"password" not in stored and "password" not in str(error.value)


def test_a_path_from_a_variable_is_not_stored(run_search, monkeypatch):
    monkeypatch.setenv("DATA_PATH", "private-customer")
    write_file("private-customer/data.txt", "1")
    run_search(lambda design: float(Path(os.environ["DATA_PATH"], "data.txt").read_text()), 1)
    files = [path for path in Path("output").rglob("*") if path.is_file()]
    assert not [path for path in files if b"private-customer" in path.read_bytes()]


def test_a_variable_that_the_function_sets_is_no_change(run_search, monkeypatch):
    def compute_loss(design):
        os.environ["RATE"] = str(design["x"])
        return float(os.environ["RATE"])

    monkeypatch.setenv("RATE", "0")
    for count in (2, 3, 4):
        run_search(compute_loss, count)


@pytest.mark.parametrize(
    "create_value",
    [
        time.time,
        time.time_ns,
        time.perf_counter,
        datetime.datetime.now,
        lambda: f"runs/{datetime.datetime.now():%Y-%m-%d_%H-%M-%S.%f}",
        tempfile.TemporaryDirectory,
        lambda: f"run-{os.environ['SLURM_JOB_ID']}",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_value_that_differs_at_each_start_is_no_change(run_search, monkeypatch, create_value):
    def build_objective(start):
        return lambda design: bool(start) + len(os.environ["SLURM_JOB_ID"])

    for count in (1, 2):
        monkeypatch.setenv("SLURM_JOB_ID", f"4711{count}")
        run_search(build_objective(create_value()), count)


@pytest.mark.parametrize("job_id", [1, "local"])
def test_a_value_that_is_only_named_like_a_job_id_is_compared(run_search, job_id):
    run_search(functools.partial(lambda design, job_id: len(str(job_id)), job_id=job_id), 1)
    with expect_rejection("job_id"):
        run_search(functools.partial(lambda design, job_id: len(str(job_id)), job_id=2), 2)


def test_data_in_a_new_temporary_directory_is_compared_by_content(run_search):
    def run_on_staged_data(value, count):
        with tempfile.TemporaryDirectory() as directory:
            write_file(f"{directory}/data.txt", value)
            run_search(lambda design: float(Path(directory, "data.txt").read_text()), count)

    run_on_staged_data("1", 1)
    run_on_staged_data("1", 2)
    with expect_rejection(r"data\.txt"):
        run_on_staged_data("2", 3)


def test_a_copied_project_is_compared_with_its_own_data(run_search, monkeypatch):
    def compute_loss(design):
        return float(Path("data.txt").read_text())

    write_file("first/data.txt", "1")
    monkeypatch.chdir("first")
    run_search(compute_loss, 1)
    monkeypatch.chdir(shutil.copytree(".", "../second"))
    run_search(compute_loss, 2)
    write_file("data.txt", "2")
    with expect_rejection(r"data\.txt"):
        run_search(compute_loss, 3)


@pytest.mark.parametrize("max_hashed_bytes", [0, 2**31])
def test_a_huge_file_may_be_touched_but_not_changed(run_search, monkeypatch, max_hashed_bytes):
    monkeypatch.setattr(file_states, "MAX_HASHED_BYTES", max_hashed_bytes)
    data = np.memmap("huge.bin", np.uint8, "w+", shape=10**11)
    data[: 2**16] = 1
    data.flush()
    run_search(lambda design: int(data[1]), 1)
    os.utime("huge.bin")
    run_search(lambda design: int(data[1]), 2)
    with Path("huge.bin").open("r+b") as file:
        file.seek(5 * 10**10 + 1 if max_hashed_bytes else 1)
        file.write(b"\2")
    with expect_rejection(r"huge\.bin"):
        run_search(lambda design: int(data[1]), 3)
    Path("huge.bin").unlink()


@pytest.fixture
def run_script(monkeypatch):
    """Run a program as `__main__` in this process, as a script or as a notebook's cell."""

    def run_script(source, count, has_file=True):
        source = textwrap.dedent(source) + (
            f"\nimport evoarch\nevoarch.search(compute_loss, {{'x': evoarch.Float(-10, 10)}},"
            f" budget={{'evaluations': {count}}}, quiet=True, **{SETTINGS})"
        )
        for name in ("model", "settings", "evoarch_train"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        if has_file:
            write_file("train.py", source)
            runpy.run_path("train.py", run_name="__main__")
            return
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
            exec(source, vars(sys.modules["__main__"]))

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield run_script
    for name in ("model", "settings", "evoarch_train"):
        sys.modules.pop(name, None)


SCRIPTS = {
    "dynamic import": """
        import importlib, pathlib
        pathlib.Path("model.py").write_text("OFFSET = TARGET")
        def compute_loss(design): return importlib.import_module("model").OFFSET""",
    "evoarch prefix": """
        import pathlib
        pathlib.Path("evoarch_train.py").write_text("def compute_loss(design): return TARGET")
        from evoarch_train import compute_loss""",
    "singledispatch": """
        import functools
        @functools.singledispatch
        def compute_error(value): raise TypeError(value)
        @compute_error.register
        def _(value: float): return value - TARGET
        @compute_error.register
        def _(value: str): return 0
        def compute_loss(design): return compute_error(design["x"])""",
    "property setter": """
        OFFSET = TARGET
        class Model:
            @property
            def x(self): return self._x
            @x.setter
            def x(self, value): self._x = value - OFFSET
        def compute_loss(design):
            (model := Model()).x = design["x"]
            return model.x""",
    "subclass": """
        class Base: pass
        class Model(Base):
            def predict(self): return TARGET
        def compute_loss(design): return Base.__subclasses__()[0]().predict()""",
    "globals": """
        OFFSET_a = TARGET
        def compute_loss(design, kind="a"): return globals()[f"OFFSET_{kind}"]""",
    "shuffled list": """
        import random
        samples = [TARGET + index / 10 for index in range(6)]
        def compute_loss(design):
            random.shuffle(samples)
            return sum(samples)""",
    "module-level data": """
        import pathlib
        pathlib.Path("data.txt").write_text("TARGET")
        data = pathlib.Path("data.txt").read_text()
        def compute_loss(design): return float(data)""",
}


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize("kind", SCRIPTS)
def test_an_edit_is_found_however_the_code_is_reached(run_script, kind, has_file):
    source = textwrap.dedent(SCRIPTS[kind])
    for count in (3, 4):
        unused_code = f"\ndef plot(): return {count}" if kind != "globals" else ""
        run_script(source.replace("TARGET", "5") + unused_code, count, has_file)
    with pytest.raises(evoarch.UserError, match="changed:"):
        run_script(source.replace("TARGET", "-5"), 5, has_file)


def test_a_budget_may_be_raised_in_an_imported_module(run_script):
    source = "import settings\ndef compute_loss(design): return settings.RATE"
    for count in (2, 3):
        write_file("settings.py", f"TRIAL_COUNT = {count}\nRATE = 2")
        run_script(source, "settings.TRIAL_COUNT")
    write_file("settings.py", "TRIAL_COUNT = 4\nRATE = 3")
    with expect_rejection(r"settings\.py"):
        run_script(source, "settings.TRIAL_COUNT")


KILLED_SCRIPT = """
import os, signal, time, evoarch, polars as pl
start_time, scale, calls = time.time(), SCALE, []
def compute_loss(design, context):
    global scale
    scale *= 0.9
    calls.append(time.time() - start_time)
    pl.DataFrame({"x": [design["x"]]}).write_parquet("last.parquet")
    if calls[1:] and context.id == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return scale * float(open("txt.atad"[::-1]).read())
evoarch.search(compute_loss, {"x": evoarch.Float(0, 1)}, direction="minimize", output="output",
               algorithm="random_search", budget={"evaluations": 3})
"""


def test_a_killed_search_resumes_in_a_new_process_unless_it_was_edited():
    def start_script(scale, data):
        write_file("train.py", KILLED_SCRIPT.replace("SCALE", scale))
        write_file("data.txt", data)
        return subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)

    write_table("last.parquet", 0)
    assert start_script("1.0", "1").returncode == -9
    assert "changed:\n  scale\n  the file data.txt\nTo" in start_script("2.0", "2").stderr
    assert start_script("1.0", "1").returncode == 0
    assert len(evoarch.load("output", "history")) == 3


COMMAND_SCRIPT = """
import importlib, os
offset = importlib.import_module("model").OFFSET + len(os.getenv("tegrat"[::-1].upper(), ""))
open("progress.txt", "a").write("done")
print("score =", offset + float(open("txt.atad"[::-1]).read()))
"""


def test_a_python_command_s_modules_files_and_variables_are_compared(run_command, monkeypatch):
    write_file("train.py", COMMAND_SCRIPT)
    write_file("model.py", "OFFSET = 1")
    write_file("data.txt", "1")
    for count in (1, 2):
        run_command([sys.executable, "train.py", "{x}"], count)
    write_file("model.py", "OFFSET = 20")
    write_file("data.txt", "2")
    monkeypatch.setenv("TARGET", "1")
    with expect_rejection(r"TARGET\n  the source of model\.py\n  the file data\.txt\nTo"):
        run_command([sys.executable, "train.py", "{x}"], 3)


def test_a_shell_command_s_files_and_variables_are_compared(run_command, monkeypatch):
    write_file("train.sh", 'echo $1 >> log.txt; echo "score=$(cat data.txt $2/*)$DIGITS"')
    for name, text in (("log.txt", "old"), ("data.txt", "1"), ("parts/a.txt", "1")):
        write_file(name, text)
    for count in (1, 2):
        run_command("sh train.sh {x} parts", count)
    write_file("data.txt", "2")
    write_file("parts/b.txt", "2")
    monkeypatch.setenv("DIGITS", "1")
    with expect_rejection(r"DIGITS\n  the file parts/b\.txt \(new\)\n  the file data\.txt\nTo"):
        run_command("sh train.sh {x} parts", 3)


SHELL_PROJECTS = {
    "nested script": {"train.sh": "sh inner.sh", "inner.sh": "echo score=$(cat data.txt)"},
    "sourced script": {"train.sh": '. "$(dirname "$0")/inner.sh"', "inner.sh": "echo score=TARGET"},
    "working directory": {"train.sh": "cd sub; cat out.txt", "sub/out.txt": "score=TARGET"},
    "variable": {"train.sh": "D=sub; cat $D/out.txt", "sub/out.txt": "score=TARGET"},
    "config": {"train.sh": "cat config.yaml", "config.yaml": "score: TARGET"},
    "replaced import path": {
        "train.sh": f"PYTHONPATH=src {sys.executable} -SB -m main",
        "src/main.py": "import model",
        "src/model.py": "print('score=TARGET')",
    },
}


@pytest.mark.parametrize("kind", SHELL_PROJECTS)
def test_what_a_shell_script_reaches_indirectly_is_compared(run_command, kind):
    def run_project(target, count):
        for name, text in (SHELL_PROJECTS[kind] | {"data.txt": "TARGET"}).items():
            write_file(name, text.replace("TARGET", target))
        run_command("sh train.sh {x}", count)

    run_project("1", 1)
    run_project("1", 2)
    with expect_rejection("data.txt" if kind == "nested script" else [*SHELL_PROJECTS[kind]][-1]):
        run_project("2", 3)


def test_a_config_names_compared_data_and_may_hold_the_budget(run_search):
    def compute_loss(design):
        config = json.loads(Path("config.json").read_text())
        return sum_table(config["data"]) * config["epochs"]

    def run_with_config(count, epochs=1):
        config = {"data": "train.parquet", "trials": count, "epochs": epochs, "save_path": "a.txt"}
        write_file("config.json", json.dumps(config))
        run_search(compute_loss, count)
        write_file("a.txt", str(count))

    write_table("train.parquet", 1)
    write_file("a.txt", "from an earlier search")
    run_with_config(1)
    with expect_rejection(r"config\.json"):
        run_with_config(2, epochs=2)
    run_with_config(2)
    write_table("train.parquet", 2)
    with expect_rejection(r"train\.parquet"):
        run_with_config(3)


def read_after_testing(design):
    return float(Path("offset.txt").read_text()) if Path("offset.txt").exists() else 0


def read_or_ignore(design):
    try:
        return float(get_hidden_path("txt.tesffo").read_text())
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize("objective", [read_after_testing, read_or_ignore])
def test_an_optional_file_that_appears_is_rejected(run_search, objective):
    run_search(objective, 1)
    run_search(objective, 2)
    write_file("offset.txt", "1")
    with expect_rejection(r"offset\.txt \(new\)"):
        run_search(objective, 3)
    run_search(objective, 3, ignore_edits=["offset.txt"])
    run_search(objective, 4)


def test_data_in_the_output_directory_is_compared(run_search):
    write_file("output/data.txt", "1")
    for count in (1, 2):
        run_search(lambda design: float(Path("output/data.txt").read_text()), count)
    write_file("output/data.txt", "2")
    with expect_rejection(r"data\.txt"):
        run_search(lambda design: float(Path("output/data.txt").read_text()), 3)


@pytest.mark.parametrize("name", ["txt.atad", "data.txt"])
def test_a_file_that_is_edited_during_the_first_trial_is_rejected(run_search, name):
    def compute_loss(design):
        path = Path(name if name.endswith("txt") else name[::-1])
        value = float(path.read_text())
        pl.DataFrame({"y": [22]}).write_csv(path, include_header=False)  # raises no audit event
        return value

    write_file("data.txt", "1")
    os.utime("data.txt", (1, 1))
    run_search(compute_loss, 1)
    with expect_rejection(r"data\.txt"):
        run_search(compute_loss, 2)


def test_a_checkpoint_that_native_code_writes_and_python_reads_is_no_change(run_search):
    def compute_loss(design):
        write_table("best.parquet", design["x"])
        return len(Path("best.parquet").read_bytes())

    write_table("best.parquet", 0)
    for count in (2, 3, 4):
        run_search(compute_loss, count)


def test_variables_that_are_selected_by_a_prefix_are_compared(run_search, monkeypatch):
    def compute_loss(design):
        return sum(len(value) for name, value in os.environ.items() if name.startswith("MODEL_"))

    monkeypatch.setenv("MODEL_KIND", "a")
    run_search(compute_loss, 1)
    monkeypatch.setenv("MODEL_KIND", "b")
    with expect_rejection("MODEL_KIND"):
        run_search(compute_loss, 2)


def test_a_moved_project_may_capture_absolute_paths(run_search, monkeypatch):
    def build_objective():
        path = Path("data.txt").absolute()
        return lambda design: float(path.read_text())

    write_file("first/data.txt", "1")
    monkeypatch.chdir("first")
    run_search(build_objective(), 1)
    monkeypatch.chdir(shutil.copytree(".", "../second"))
    run_search(build_objective(), 2)
    monkeypatch.chdir(shutil.copytree(".", "../third"))
    write_file("data.txt", "2")
    with expect_rejection(r"data\.txt"):
        run_search(build_objective(), 3)


@pytest.mark.parametrize(
    "expression",
    [
        "uuid.uuid4()",
        "uuid.uuid4().hex[:8]",
        "Path('runs') / str(uuid.uuid4())",
        "time.time() + 60",
        "''.join(random.choices('abcdefgh', k=12))",
    ],
)
def test_a_generated_id_or_deadline_is_no_change(run_script, expression):
    source = f"""
        import random, time, uuid
        seed = random.randrange(10**9)
        random.seed(seed)
        from pathlib import Path
        run_id = {expression}
        def compute_loss(design): return bool(run_id)"""
    for count in (1, 2):
        run_script(source, count)


def test_an_id_that_is_not_generated_is_compared(run_script):
    source = """
        import uuid
        run_name = f"{uuid.uuid4()}"
        revision = "REVISION"
        def compute_loss(design): return len(run_name) + int(revision, 16)"""
    run_script(source.replace("REVISION", "0123abcd"), 1)
    with pytest.raises(evoarch.UserError, match="changed:\n  revision\nTo"):
        run_script(source.replace("REVISION", "4567abcd"), 2)


def test_a_budget_may_be_raised_if_the_function_only_prints_it(run_script):
    source = """
        COUNT, EPOCHS = {}, {}
        def compute_loss(design):
            print(f"one of {{COUNT}} trials, with {{EPOCHS}} epochs")
            return 1 / EPOCHS"""
    run_script(source.format(2, 2), "COUNT")
    with pytest.raises(evoarch.UserError, match="changed:\n  EPOCHS\nTo"):
        run_script(source.format(3, 3), "COUNT")
    run_script(source.format(3, 2), "COUNT")


def test_a_budget_may_be_raised_in_flags_that_the_function_parses(run_search, monkeypatch):
    def compute_loss(design):
        parser = argparse.ArgumentParser()
        parser.add_argument("--trials")
        parser.add_argument("--epochs", type=int)
        return parser.parse_args().epochs

    def run_with_flags(count, epochs):
        monkeypatch.setattr(sys, "argv", f"train.py --trials {count} --epochs {epochs}".split())
        run_search(compute_loss, count)

    run_with_flags(1, 1)
    with expect_rejection(r"sys\.argv"):
        run_with_flags(2, 2)
    run_with_flags(2, 1)


def test_a_budget_that_the_function_computes_with_is_compared(run_search):
    def compute_loss(design):
        return json.loads(Path("config.json").read_text())["trials"]

    write_file("config.json", '{"trials": 1}')
    run_search(compute_loss, 1)
    write_file("config.json", '{"trials": 2}')
    with expect_rejection(r"config\.json"):
        run_search(compute_loss, 2)


def test_a_shell_script_s_messages_and_generated_files_are_no_inputs(run_command):
    write_file("train.sh", 'echo "see the docs"; echo "RATE=$1" > settings.py; echo score=$1')
    write_file("settings.py", "RATE = 0")
    for count in (1, 2):
        write_file("docs/index.md", str(count))
        run_command("sh train.sh {x}", count)


def test_a_seed_that_the_script_sets_is_compared(run_script):
    source = "import random\nSEED = {}\nrandom.seed(SEED)\ndef compute_loss(design): return 0"
    run_script(source.format(7), 1)
    run_script(source.format(7), 2)
    with expect_rejection(r"random\.seed"):
        run_script(source.format(8), 3)


def test_a_child_process_keeps_its_sitecustomize_and_import_path(monkeypatch):
    write_file("site/sitecustomize.py", "MARKER = 7")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    command = [
        sys.executable,
        "-c",
        "import sys, sitecustomize; print(sitecustomize.MARKER, sys.path)",
    ]
    expected, environment = subprocess.check_output(command), dict(os.environ)
    with record_dependencies(write_file, Path("output")) as recorder:
        assert subprocess.check_output(command) == expected
        assert str(Path("site/sitecustomize.py").absolute()) in recorder.collect()["files"]
        assert recorder.collect() == {}
    assert dict(os.environ) == environment


HYDRA_APPLICATION = """
import hydra
@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    name = hydra.utils.to_absolute_path("txt.atad"[::-1])
    return config.x * float(open(name).read()) * float(config.scale)
main()
"""


@pytest.mark.slow
def test_a_hydra_application_s_files_and_variables_are_compared(monkeypatch):
    def start_sweep(count):
        config = (
            "x: 0\nscale: ${oc.env:SCALE,1}\nhydra: {job: {chdir: true}, sweeper: {n_trials: %d}}"
        )
        write_file("config.yaml", config % count)
        overrides = ["hydra/sweeper=evoarch", "x=interval(0,1)", "hydra.sweeper.output=output"]
        command = [sys.executable, "app.py", "-m", *overrides]
        return subprocess.run(command, capture_output=True, text=True).stderr

    write_file("app.py", HYDRA_APPLICATION)
    write_file("data.txt", "1")
    start_sweep(2)
    start_sweep(3)
    assert evoarch.load("output", "history")["objective"].count() == 3
    write_file("data.txt", "2")
    monkeypatch.setenv("SCALE", "2")
    assert "variable SCALE\n  the file data.txt\nTo" in start_sweep(4)


def test_a_variable_that_only_the_worker_has_is_not_recorded(monkeypatch):
    monkeypatch.setattr(variables, "_worker_variables", set())
    search_checksums = variables.compute_variable_checksums()
    monkeypatch.setenv("NODE_DATA", "1")
    variables.ignore_worker_variables(search_checksums)
    with record_dependencies(write_table, Path("output")) as recorder:
        os.getenv("NODE_DATA"), os.getenv("TARGET")
    assert recorder.collect()["variables"].keys() == {"TARGET"}
