import json
import os
import pickle
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import evoarch
from evoarch.config.settings import build_component
from evoarch.support import secrets

SECRET, OTHER_SECRET = "dummy_token_value", "another_dummy_token"
TOKEN = "${oc.env:API_TOKEN}"
COMMAND_PROBLEM = ["problem=command", "problem.space={x: [1, 2, 3]}", "problem.key=loss"]
COMMAND_PROBLEM += ["problem.direction=minimize", "algorithm=random_search"]
SEARCH = [*COMMAND_PROBLEM, "budget.evaluations=3", "output=out"]
COMMAND = f"problem.command=sh train.sh {{x}} --token={TOKEN}"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """The script fails for x=2, after printing its arguments."""
    monkeypatch.setenv("API_TOKEN", SECRET)
    monkeypatch.setenv("OTHER_TOKEN", OTHER_SECRET)
    monkeypatch.setenv(secrets.REGISTRY_VARIABLE, "")
    Path("train.sh").write_text('echo "$@" | tee -a arguments; test $1 != 2 && echo loss=$1')


def find_leaks(*processes, directory="out"):
    """List the terminal outputs, file names and files that contain a secret."""
    texts = {str(process.args): process.stdout + process.stderr for process in processes}
    for path in Path(directory).rglob("*"):
        content = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if path.suffix == ".parquet":
            content = str(pl.read_parquet(path).rows())
        texts[str(path)] = f"{path.relative_to(directory)} {content}"
    return [name for name, text in texts.items() if SECRET in text or OTHER_SECRET in text]


def test_secret_reaches_the_command_but_not_results_reports_or_the_terminal(cli):
    search = cli(*SEARCH, COMMAND, "hydra.output_subdir=.hydra")
    report = cli("report", "out")
    assert search.returncode == report.returncode == 0
    assert Path("arguments").read_text().count(f"--token={SECRET}") == 3
    assert find_leaks(search, report) == []
    assert TOKEN in evoarch.result("out").settings["problem.command"]


def test_a_value_that_the_caller_resolved_is_not_stored(search):
    config = OmegaConf.create({"command": f"sh train.sh {{x}} {TOKEN}"})
    problem = {"name": "command", "command": config.command, "space": {"x": [1, 3]}, "key": "loss"}
    problem |= {"direction": "minimize", "executor": "inline"}
    for count in (1, 2):
        search(problem=problem, budget={"evaluations": count}, output="out")
    assert Path("arguments").read_text().count(SECRET) == 2 and find_leaks() == []


def test_a_secret_in_a_url_is_redacted(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "dummy/token+value=")
    secrets.register_secret_variable("API_TOKEN")
    assert secrets.redact_secrets("?key=dummy%2Ftoken%2Bvalue%3D") == f"?key={TOKEN}"


def test_changed_secret_is_detected_on_resuming(cli, monkeypatch):
    cli(*SEARCH, COMMAND, "budget.evaluations=1")
    assert cli(*SEARCH, COMMAND, "budget.evaluations=2").returncode == 0
    monkeypatch.setenv("API_TOKEN", OTHER_SECRET)
    process = cli(*SEARCH, COMMAND)
    assert process.returncode == 1 and "problem.command" in process.stderr
    assert find_leaks(process) == []


def test_directory_that_stores_the_value_itself_resumes(cli, monkeypatch):
    cli(*SEARCH, COMMAND.replace(TOKEN, SECRET), "budget.evaluations=2")
    monkeypatch.setenv("API_TOKEN", OTHER_SECRET)
    changed = cli(*SEARCH, COMMAND)
    assert changed.returncode == 1 and SECRET not in changed.stderr
    monkeypatch.setenv("API_TOKEN", SECRET)
    assert cli(*SEARCH, COMMAND).returncode == 0
    assert len(Path("arguments").read_text().splitlines()) == 3


def test_sweep_over_secrets_in_a_config_file(cli):
    commands = [f"'sh train.sh {{x}} {token}'" for token in (TOKEN, "${oc.env:OTHER_TOKEN}")]
    sweeps = {"problem.command": ",".join([*commands, f"'{TOKEN} {{x}}'"])}
    config = {"hydra": {"sweeper": {"params": sweeps}}}
    OmegaConf.save(config, "sweep.yaml")
    process = cli(*SEARCH, "--config-name", "sweep")
    assert "1 of 3 jobs failed" in process.stderr and TOKEN in process.stderr
    assert {SECRET, OTHER_SECRET} < set(Path("arguments").read_text().split())
    assert Path("out/report/index.html").exists() and find_leaks(process) == []


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_directory_from_the_environment_is_not_stored(cli, mode):
    Path(SECRET).mkdir()
    Path(SECRET, "table.csv").write_text("x,y\n1,5\n2,6\n")
    arguments = ["problem=table", f"problem.path={TOKEN}/table.csv", "problem.genes=[x]"]
    arguments += ["problem.objective=y", "problem.direction=maximize", "budget.evaluations=2"]
    process = cli(*mode, *arguments, "algorithm=random_search", f"output={TOKEN}/out")
    assert process.returncode == 0
    assert find_leaks(process, directory=f"{SECRET}/out") == []
    (manifest,) = Path(SECRET).rglob("job.json")
    settings = json.loads(manifest.read_text())["settings"]["problem"]
    settings = {f"problem.{key}": value for key, value in settings.items()}
    assert build_component("problem", settings).path == f"{SECRET}/table.csv"


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_cfg_shows_expressions_also_for_indirect_interpolations(cli, mode, monkeypatch):
    monkeypatch.setenv("PIN", "x9")
    arguments = ["hydra.job.name=${oc.env:PIN}", "+hydra.job.env_set.KEY=a${oc.env:PIN}"]
    arguments += ["problem.command=sh train.sh {x} ${output}", "output=${hydra:job.name}"]
    process = cli(*mode, *COMMAND_PROBLEM, "budget.cost=1", *arguments, "--cfg=all", "--resolve")
    assert "sh train.sh {x} ${output}" in process.stdout and "x9" not in process.stdout


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (f"seed={TOKEN}", "seed must be"),
        (f"problem.command={TOKEN} {{x}}", "is missing"),
        (f"problem.space={{x: ['{TOKEN}', b]}}", "every design is stored"),
    ],
)
def test_error_message_names_the_expression(cli, argument, message):
    arguments = [
        item for item in (*SEARCH, COMMAND) if item.split("=")[0] != argument.split("=")[0]
    ]
    process = cli(*arguments, argument)
    assert message in process.stderr and TOKEN in process.stderr and find_leaks(process) == []


def test_numbers_of_built_in_components_stay_numbers(cli, monkeypatch):
    monkeypatch.setenv("COUNT", "3")
    keys = ("seed", "repeats", "budget.evaluations", "algorithm.population")
    cli("algorithm=regularized_evolution", "output=out", *(f"{k}=${{oc.env:COUNT}}" for k in keys))
    settings = json.loads(Path("out/job.json").read_text())["settings"]
    assert settings["seed"] == settings["repeats"] == settings["algorithm"]["population"] == 3


def test_python_api_conceals_an_omegaconf_config_also_when_retraining():
    problem = {"name": "command", "command": "sh train.sh {x} ${token}", "space": {"x": [1, 3]}}
    config = OmegaConf.create({"token": TOKEN, "problem": problem | {"key": "loss"}})
    config.problem.direction = "minimize"
    result = evoarch.search(problem=config.problem, budget={"evaluations": 2}, output="out")
    assert result.retrain(top=1, seeds=1)["mean"].to_list() == [1]
    assert Path("arguments").read_text().count(SECRET) == 3 and find_leaks() == []


@given(st.binary(), st.text())
def test_encoded_pickle_has_no_secret_and_decodes_exactly(data, text):
    secrets.register_secret_variable("API_TOKEN")
    original = pickle.dumps([data, f"{text}{SECRET}{text}", TOKEN])
    encoded = secrets.encode_secrets(original)
    assert SECRET.encode() not in encoded and secrets.decode_secrets(encoded) == original


def test_escaped_and_short_values_are_redacted(monkeypatch):
    for name, value in {"QUOTED": 'pass"\\wörd', "SHORT": "cuda"}.items():
        monkeypatch.setenv(name, value)
        secrets.register_secret_variable(name)
    text = f"{os.environ['QUOTED']!r} {json.dumps(os.environ['QUOTED'])} cuda:0 barracuda"
    expected = "'${oc.env:QUOTED}' \"${oc.env:QUOTED}\" ${oc.env:SHORT}:0 barracuda"
    assert secrets.redact_secrets(text) == secrets.redact_secrets(expected) == expected
