import bz2
import itertools
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evoarch
from evoarch.data import data_dir
from evoarch_nasbench201 import CellSpace, NasBench201, official, table
from evoarch_nasbench201.cells import EDGES, get_cell_strings, get_cells

SPACE = CellSpace()
ALL_GENOTYPES = get_cells().genotypes


@pytest.fixture(scope="module")
def reference(reference_data):
    return pl.read_parquet(reference_data / "nasbench201.parquet")


def assert_equals_reference(frame, reference):
    order = ("dataset", "arch_index", "trial")
    assert_frame_equal(frame.sort(order), reference.select(frame.columns).sort(order), rel_tol=1e-9)


def find_live_edges(cell):
    edges = {edge: op for edge, op in zip(EDGES, cell, strict=True) if op}

    def has_path(start, end):
        return start == end or any(has_path(head, end) for tail, head in edges if tail == start)

    return {
        (tail, head, op)
        for (tail, head), op in edges.items()
        if has_path(0, tail) and has_path(head, 3)
    }


def test_classes_are_those_of_brute_force_isomorphism():
    simplified = [find_live_edges(cell) for cell in ALL_GENOTYPES.tolist()]
    forms = [
        min(
            tuple(sorted((names[t], names[h], op) for t, h, op in edges))
            for names in ((0, 1, 2, 3), (0, 2, 1, 3))
        )
        for edges in simplified
    ]
    keys = SPACE.keys(ALL_GENOTYPES).tolist()
    assert (
        len(set(forms))
        == len(set(keys))
        == len(set(zip(forms, keys, strict=True)))
        == len(SPACE.architectures)
        == 8765
    )
    assert forms.count(()) == 341
    assert (
        len(set(map(frozenset, simplified)))
        == len(np.unique(SPACE.encode(ALL_GENOTYPES), axis=0))
        == 9445
    )
    isomorphs, source_rows = SPACE.isomorphs(SPACE.architectures)
    assert len(isomorphs) == len(np.unique(isomorphs, axis=0)) == 9445
    assert np.array_equal(SPACE.keys(isomorphs), SPACE.keys(SPACE.architectures)[source_rows])


def test_the_installed_table_and_the_parameter_formula_equal_the_reference(reference):
    assert_equals_reference(
        pl.concat(map(table.load_installed_table, table.SHORT_NAMES)), reference
    )
    for (dataset,), rows in reference.group_by("dataset"):
        genotypes = SPACE.parse(rows["arch"].to_list())
        is_simplified = (SPACE.simplify_genotypes(genotypes) == genotypes).all(axis=1)
        actual = NasBench201(dataset=dataset).space.descriptors(genotypes[is_simplified])["params"]
        assert np.array_equal(actual, rows["params"].filter(is_simplified))


def test_a_class_pools_the_trainings_of_its_members(reference, full_data):
    problem, cell = NasBench201(dataset="cifar100"), np.array([[3, 0, 0, 1, 2, 0]])
    members = get_cell_strings()[SPACE.keys(ALL_GENOTYPES) == SPACE.keys(cell)].tolist()
    rows = reference.filter(pl.col("arch").is_in(members), dataset="cifar100")
    drawn = problem.evaluate(cell.repeat(30_000, axis=0), np.random.default_rng(0))
    assert set(zip(drawn.values["valid_acc"], drawn.cost, strict=True)) == set(
        rows.select("valid_acc", "train_time").rows()
    )
    assert drawn.cost.mean() == pytest.approx(rows["train_time"].mean(), rel=0.005)
    assert problem.held_out_metrics(cell)["ori_test_acc"][0] == pytest.approx(
        rows["ori_test_acc"].mean()
    )


@pytest.mark.parametrize(
    ("dataset", "budget"), [("cifar10", 2e5), ("cifar100", 4e5), ("ImageNet16-120", 2e6)]
)
def test_preset_budgets(search, dataset, budget):
    cost = search(problem={"dataset": dataset}, algorithm="random_search", repeats=300).runs["cost"]
    assert budget * 0.9999 < cost.max() <= budget


def test_fetching_adds_test_accuracies_even_to_earlier_results(
    cli, mirror, reference_data, reference, search
):
    settings = {"algorithm": "nsga2", "repeats": 2}
    assert "test_acc" not in search(output="before", **settings).runs.columns
    mirror(reference_data / "mirror")
    assert "with test accuracies" in cli("data", "fetch", "nasbench201").stdout
    assert_equals_reference(pl.read_parquet(table.get_table_path()), reference)
    after = search(**settings | {"repeats": 3})
    columns = after.history.columns
    assert (
        evoarch.load("before", "history")
        .select(columns)
        .equals(after.history.filter(pl.col("run") < 2))
    )
    assert (
        search(output="before", **settings | {"repeats": 3})
        .history.select(columns)
        .equals(after.history)
    )
    assert "data fetch" not in str(after)


def test_a_bad_download_is_not_kept(cli, mirror, reference_data):
    shutil.copytree(reference_data / "mirror", "served", copy_function=shutil.copyfile)
    next(Path("served").rglob("cifar10_avg.csv")).write_text("<html>Too many requests</html>")
    for directory, cause in ((Path("served").resolve(), "wrong checksum"), (Path.cwd(), "404")):
        mirror(directory)
        assert cause in cli("data", "fetch", "nasbench201").stderr
    assert [path.name[13:] for path in data_dir().rglob("[!.]*.*")] == ["metric_vals.pkl"]


@pytest.mark.parametrize(
    "algorithm", ["bayesian_evolution", "nas_ea_fa_v2", "neural_predictor", "regularized_evolution"]
)
def test_no_search_depends_on_test_accuracies_or_row_order(cli, search, reference, algorithm):
    before = search(algorithm=algorithm, budget={"evaluations": 30}).history
    shuffled = reference.with_columns(pl.col("^.*test_acc.*$").shuffle(0)).sample(
        fraction=1, shuffle=True, seed=0
    )
    shuffled.rename(str.upper).write_parquet("shuffled.parquet")
    assert cli("data", "import", "nasbench201", "shuffled.parquet").returncode == 0
    after = search(algorithm=algorithm, budget={"evaluations": 30}).history
    assert after.drop("test_acc", "ori_test_acc").equals(before)


def test_reads_real_samples_of_the_official_archive(reference_data, reference, get_cli_error):
    directory = reference_data / "samples" / official.NAME
    assert_equals_reference(
        official.read_archive(directory).full,
        reference.filter(pl.col("arch_index").is_in([0, 11, 284])),
    )
    assert "3 of 15,625 cells" in get_cli_error("data", "import", "nasbench201", directory)


@pytest.mark.slow
def test_imports_a_full_official_tar(cli, reference):
    Path(official.NAME).mkdir()
    for (index, arch), rows in itertools.groupby(
        reference.sort("arch_index").to_dicts(), lambda r: (r["arch_index"], r["arch"])
    ):
        results = {}
        for row in reversed(list(rows)):
            scores = {
                "x-valid@199": row["valid_acc"],
                "ori-test@199": row["ori_test_acc_mean"],
                "x-test@199": row["test_acc_mean"],
            }
            times = {0: row["train_time"] / 2, 1: row["train_time"] / 2}
            seed = 777 + 111 * row["trial"]
            results[row["dataset"], seed] = {
                "eval_acc1es": scores,
                "train_times": times,
                "latency": [row["latency"]],
            }
            if row["dataset"] == "cifar10-valid":
                results["cifar10", seed] = {"eval_acc1es": {"ori-test@199": row["test_acc_mean"]}}
        record = {
            "12": None,
            "200": {"arch_index": str(index), "arch_str": arch, "all_results": results},
        }
        Path(official.NAME, f"{index:06d}.pickle.pbz2").write_bytes(
            bz2.compress(pickle.dumps(record), 1)
        )
    with tarfile.open("archive.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(official.NAME)
    assert cli("data", "import", "nasbench201", "archive.tar").returncode == 0
    assert_equals_reference(pl.read_parquet(table.get_table_path()), reference)


class CodeExecutingPickle:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bz2.compress(pickle.dumps(CodeExecutingPickle())), "mkdir, which is not allowed"),
        (bz2.compress(pickle.dumps({"200": list(range(999))}))[:-30], "damaged"),
        (bz2.compress(pickle.dumps({"12": {}})), "damaged"),
        (b"text", "damaged"),
    ],
    ids=["code", "cut", "short training", "text"],
)
def test_a_bad_archive_member_is_named(get_cli_error, content, cause):
    Path("archive").mkdir()
    Path("archive/000007.pickle.pbz2").write_bytes(content)
    message = get_cli_error("data", "import", "nasbench201", "archive")
    assert "000007" in message and cause in message and not Path("ran").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda t: t.filter(pl.col("arch_index") != 5), "15,624 of 15,625"),
        (lambda t: t.drop("train_time"), "lacks the columns train_time"),
        (lambda t: t.with_columns(pl.col("valid_acc") / 100), "must be in percent"),
        (lambda t: t.with_columns(pl.col("valid_acc").shift()), "valid_acc lacks 1"),
        (lambda t: t.vstack(t.head(1)), "twice"),
    ],
)
def test_an_invalid_table_is_rejected(get_cli_error, reference, damage, cause):
    damage(reference).write_parquet("t.parquet")
    assert cause in get_cli_error("data", "import", "nasbench201", "t.parquet")


def test_a_corrupt_store_error_names_the_fix(get_cli_error):
    table.get_table_path().parent.mkdir()
    table.get_table_path().write_bytes(b"PAR1 and no more")
    assert "evoarch data fetch nasbench201" in get_cli_error()


@pytest.mark.parametrize(
    "name", ["NAS-Bench-201-v1_1-096897.pth", "NATS-tss-v1_0-3ffb9.pickle.pbz2"]
)
def test_official_single_files_are_rejected_with_an_alternative(get_cli_error, name):
    Path(name).write_bytes(b"\x80\x02")
    assert "Import NATS-tss-v1_0-3ffb9-simple.tar" in get_cli_error(
        "data", "import", "nasbench201", name
    )
