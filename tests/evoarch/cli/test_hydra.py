import subprocess
from pathlib import Path

import pytest
import yaml

import evoarch

SHORT_SEARCH = ["algorithm=random_search", "budget.evaluations=3"]


@pytest.fixture
def show_settings(cli):
    """Return a function that writes files to `conf`, and returns the output of `--cfg job`."""

    def get_settings(*arguments, **files):
        Path("conf").mkdir(exist_ok=True)
        for name, text in files.items():
            file = Path("conf", name.replace("__", "/") + ".yaml")
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        process = cli(*arguments, "--config-dir", "conf", "--cfg", "job")
        return yaml.safe_load(process.stdout) if process.returncode == 0 else process.stderr

    return get_settings


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    monkeypatch.setattr("evoarch.cli.sweep.build_report", lambda *_: None)


def test_hydra_directory_keys_set_the_output(cli):
    cli(
        *SHORT_SEARCH,
        "hydra.run.dir=${hydra.job.name}/${problem.dataset}",
        "hydra.output_subdir=.hydra",
    )
    assert len(evoarch.load("evoarch/cifar10-valid")) == 1
    assert "evaluations: 3" in Path("evoarch/cifar10-valid/.hydra/config.yaml").read_text()
    cli(*SHORT_SEARCH, "hydra.mode=MULTIRUN", "seed=0,1", "hydra.sweep.dir=s_${budget.evaluations}")
    assert len(evoarch.load("s_3")) == 2 and not Path("outputs").exists()


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_callbacks_and_the_environment(cli, mode):
    Path("watcher.py").write_text(
        "import os\nclass Watcher:\n    def __getattr__(self, name):\n"
        "        return lambda **_: print('called', name, os.getenv('MARK'))"
    )
    arguments = ["+hydra.callbacks.mine._target_=watcher.Watcher", "+hydra.job.env_set.MARK=x"]
    lines = cli(*mode, *SHORT_SEARCH, *arguments).stdout.splitlines()
    event = "multirun" if mode else "run"
    assert [line[10:] for line in lines if line.startswith("called")] == [
        f"{event}_start None",
        "job_start x",
        "job_end None",
        f"{event}_end None",
    ]


def test_glob_excludes_the_preset_entry(cli):
    cli("-m", "algorithm=glob([*re*],exclude=[neural*])", "budget.evaluations=3", "output=s")
    assert evoarch.load("s")["algorithm"].to_list() == ["regularized_evolution", "reinforce"]


def test_interpolations_resolve_defaults_presets_and_each_other(show_settings):
    arguments = [
        "problem=uniform",
        "algorithm=regularized_evolution",
        "repeats=${budget.generations}",
    ]
    arguments += ["selection.size=${algorithm.population}", "problem.n=${seed}", "seed=20"]
    settings = show_settings(*arguments)
    assert (settings["selection"]["size"], settings["repeats"]) == (10, 2000)
    assert "has no value here" in show_settings("repeats=${budget.steps}")
    assert show_settings("--package", "budget", "--resolve")["cost"] == 200_000


@pytest.mark.parametrize("prefix", ["", "# My study\n", "---\n", "\ufeff", "\n\n#"])
@pytest.mark.parametrize("header", ["# @package _global_\n", "\n"])
def test_package_header_is_optional_and_can_be_on_any_line(show_settings, prefix, header):
    text = f"{prefix}{header}defaults:\n  - override /problem: uniform\nrepeats: 30\n"
    settings = show_settings("experiment=mine", experiment__mine=text)
    assert (settings["problem"]["name"], settings["repeats"]) == ("uniform", 30)


def test_user_config_files_work_in_any_group(show_settings):
    settings = show_settings(
        "algorithm=large",
        "budget=small",
        "site=home",
        "selection=tournament",
        algorithm__large="defaults: [regularized_evolution]\npopulation: 25",
        budget__small="evaluations: 7",
        site__home="# @package _global_\nworkers: 3",
        selection__tournament="size: 4",
    )
    assert settings["algorithm"] == {"name": "regularized_evolution", "population": 25}
    assert settings["selection"]["size"] == 4
    assert (settings["budget"]["evaluations"], settings["workers"]) == (7, 3)


@pytest.mark.parametrize(
    "defaults",
    [
        "[{algorithm: one_plus_one}, {site: a}]",
        "[config, {site: a}, {override /algorithm: one_plus_one}, _self_]",
    ],
)
def test_user_primary_config_extends_the_root(show_settings, defaults):
    files = {f"site__{name}": f"# @package _global_\nworkers: {n}" for name, n in ("a2", "b3")}
    settings = show_settings(
        "--config-name", "mine", mine=f"defaults: {defaults}\nseed: 5", **files
    )
    assert (settings["algorithm"]["name"], settings["seed"]) == ("one_plus_one", 5)
    settings = show_settings("-cn", "mine.yaml", "algorithm=nsga2", "site=b")
    assert (settings["algorithm"]["name"], settings["workers"]) == ("nsga2", 3)


def test_choice_that_a_config_file_overrides_is_rejected(show_settings):
    text = "algorithm: {name: one_plus_one}"
    assert "would be ignored" in show_settings(
        "experiment=e", "algorithm=nsga2", experiment__e=text
    )


@pytest.mark.parametrize("arguments", [["--config-name", "mine"], ["experiment=mine"]])
def test_component_name_in_a_file_is_kept_when_an_option_is_set(show_settings, arguments):
    files = dict.fromkeys(("mine", "experiment__mine"), "algorithm: regularized_evolution")
    algorithm = show_settings(*arguments, "algorithm.population=4", **files)["algorithm"]
    assert algorithm == {"name": "regularized_evolution", "population": 4}
    assert show_settings("-cn", "mine", "algorithm=nsga2")["algorithm"]["name"] == "nsga2"


def test_worker_uses_hydra_job_logging(command):
    Path("train.py").write_text(
        "import logging\ndef f(_):\n    logging.info('hello')\n    return 1"
    )
    arguments = [
        "problem=function",
        "problem.objective=train:f",
        "problem.space={x:[1]}",
        "output=o",
    ]
    arguments += ["problem.direction=minimize", "budget.evaluations=1", "hydra/job_logging=default"]
    subprocess.run([*command, *arguments], check=True)
    assert "[INFO] - hello" in Path("o/evoarch.log").read_text()


@pytest.mark.parametrize("name", ["report", "plugins", "data"])
def test_each_subcommand_has_help(cli, name):
    assert f"usage: evoarch {name}" in cli(name, "--help").stdout


def test_info_and_cfg_all_show_hydra_settings(cli, command):
    assert "algorithm/preset" in subprocess.check_output(
        [*command, "--info", "defaults"], text=True
    )
    config = yaml.safe_load(cli("output=o", "--cfg", "all", "--resolve").stdout)
    assert config["hydra"]["run"]["dir"] == config["output"] == "o"


def test_report_keys_make_a_report_of_one_job(cli):
    cli(*SHORT_SEARCH, "report.at=[2]", "output=o")
    assert "regret at 2" in Path("o/report/tables/budgets.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hydra.run.dir=a output=b", "different directories"),
        ("hydra.sweep.dir=a", "add -m"),
        ("hydra/launcher=joblib", "add -m"),
        ("-m hydra.run.dir=a", "use hydra.sweep.dir"),
        ("-m hydra.sweep.subdir=a", "named by its settings"),
        ("-m hydra/sweeper=evoarch", "must be basic"),
        ("-m seed=0,1 output=o_${seed}", "the swept seed"),
        ("-m algorithm=glob(zz*)", "matches none"),
        ("hydra.job.chdir=true", "context.folder"),
        ("hydra.verbose=true", "job_logging"),
        ("+hydra.callbacks.mine._target_=no.such.Class", "no.such.Class"),
        ("+hydra.job.env_set.A=${seed}", "cannot interpolate"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=${workers}", "Set workers itself"),
        ("--config-name nothing", "Unknown config"),
        ("--resolve", "go with --cfg"),
        ("--experimental-rerun a.pickle", "same output"),
    ],
)
def test_unsupported_hydra_keys_are_rejected(get_cli_error, arguments, message):
    assert message in get_cli_error(*arguments.split())
