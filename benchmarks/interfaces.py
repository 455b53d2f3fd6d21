"""Each feature through each interface, small and ten times as large, on a function that is free."""

import functools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from deap import algorithms

import evoarch
from benchmarks.harness import Measured, run_command, run_evoarch_command

SIZES = (30, 300)
FILES = {
    "space.yaml": "x: {float: [0, 1]}\ndepth: {int: [1, 9]}\nkind: [a, b, c]\n",
    "train.py": "def loss(design):\n    return (design['x'] - 0.3) ** 2 + 1 / design['depth']\n",
    "app.py": """
import hydra, train
hydra.main(None, None, "1.3")(lambda config: train.loss(config))()
""",
    "study.py": """
import sys, optuna, train, evoarch_optuna
def objective(trial):
    trial.suggest_categorical("kind", list("abc"))
    x, depth = trial.suggest_float("x", 0, 1), trial.suggest_int("depth", 1, 9)
    return train.loss({"x": x, "depth": depth})
sampler = evoarch_optuna.Sampler() if sys.argv[2] == "ours" else optuna.samplers.TPESampler()
optuna.create_study(sampler=sampler).optimize(objective, int(sys.argv[1]))
""",
}


def measure_marginal_time(
    description: str, seconds: Callable[[int], float], sizes: tuple[int, int] = SIZES
) -> Measured:
    small, large = map(seconds, sizes)
    detail = f"{small:.2f} s for {sizes[0]:,}, and {large:.2f} s for {sizes[1]:,}"
    milliseconds_each = 1e3 * (large - small) / (sizes[1] - sizes[0])
    return Measured(f"{description}: ms for each further one", milliseconds_each, detail=detail)


def measure_programs(directory: Path) -> Iterator[Measured]:
    for name, text in FILES.items():
        (directory / name).write_text(text)
    common_arguments = [f"problem.space={directory}/space.yaml", "problem.direction=minimize"]
    function = ["problem=function", f"problem.objective={directory}/train.py:loss"]
    program = ["problem=command", "problem.command=echo {kind} {depth} score={x}"]
    for description, arguments in (("command line", function), ("problem=command", program)):
        yield measure_marginal_time(
            f"trials, {description}",
            lambda n, w=arguments: (
                run_evoarch_command(*w, *common_arguments, f"budget.evaluations={n}").seconds
            ),
        )
    sweeper = ["-m", "hydra/sweeper=evoarch", "hydra.sweeper.direction=minimize"]
    sweeper += ["+x=interval(0,1)", "+depth=range(1,10)", "+kind=a,b,c"]
    yield measure_marginal_time(
        "trials, sweeper",
        lambda n: (
            run_command(
                sys.executable, directory / "app.py", *sweeper, f"hydra.sweeper.n_trials={n}"
            ).seconds
        ),
    )
    for sampler in ("ours", "TPE"):
        yield measure_marginal_time(
            f"trials, Optuna with the sampler {sampler}",
            lambda n, s=sampler: run_command(sys.executable, directory / "study.py", n, s).seconds,
        )


def time_call(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run_deap_loop(toolbox):
    algorithms.eaSimple(toolbox.population(20), toolbox, 0.5, 0.9, 10**6, verbose=False)


def iterate_losses(design):
    for epoch in range(1, 21):
        yield sum(layer["width"] for layer in design["layers"]) * design["rate"] + 1 / epoch


def measure_features(directory: Path) -> Iterator[Measured]:
    search = functools.partial(evoarch.search, quiet=True, output=False)
    layers = evoarch.Repeat({"width": evoarch.Int(8, 128), "skip": bool}, 1, 6)
    space = {"layers": layers, "rate": evoarch.Float(1e-4, 1, log=True)}
    yield measure_marginal_time(
        "trials with curves and a list of layers, Python",
        lambda n: time_call(
            lambda: search(iterate_losses, space, direction="minimize", budget={"evaluations": n})
        ),
    )
    evolution = {"algorithm": "regularized_evolution"}
    for settings in (
        {},
        *({"algorithm": name} for name in ("local_search", "reinforce", "bananas", run_deap_loop)),
        {"encoding": "paths"},
        evolution,
        evolution | {"lineage": True},
        *(
            evolution | {"mutation": m}
            for m in ("heavy_tailed", "self_adjusting", "guided_bitwise")
        ),
    ):
        name = " ".join(f"{k}={getattr(value, '__name__', value)}" for k, value in settings.items())
        run = functools.partial(search, problem="nasbench_graph", **settings)
        yield measure_marginal_time(
            f"evaluations on NAS-Bench-Graph, {name or 'the default'}",
            lambda n, run=run: time_call(lambda: run(budget={"evaluations": n})),
            (100, 1000),
        )

    def time_report(repeats: int) -> float:
        for name in ("random_search", "regularized_evolution"):
            search(algorithm=name, repeats=repeats, output=directory / str(repeats) / name)
        return run_evoarch_command("report", directory / str(repeats)).seconds

    yield measure_marginal_time("repeats in a report of two groups", time_report, (300, 3000))
    for name in ("nasbench201", "nasbench101"):
        bench = evoarch.benchmark(name)
        cells = bench.table["cell"].sample(1000, seed=0).to_list()
        bench.query(cells[0])
        yield measure_marginal_time(
            f"look-ups in {name}",
            lambda n, b=bench, c=cells: time_call(lambda: list(map(b.query, c[:n]))),
            (100, 1000),
        )


def measure() -> Iterator[Measured]:
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_programs(Path(directory))
        yield from measure_features(Path(directory))
