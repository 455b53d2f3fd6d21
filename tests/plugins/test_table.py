from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch.config.registry import get_registry

CLEAN = """depth,rate,act,acc,secs,test,note
1,0.001,relu,0.5,1200.5,0.25,a
1,0.001,relu,0.75,1300,0.75,b
2,0.01,gelu,0.875,20,0.8,c
10,0.1,relu,,5,,d
"""
TABLE = {
    "name": "table",
    "path": "t.csv",
    "genes": ["depth", "rate", "act"],
    "objective": "acc",
    "direction": "maximize",
}


@pytest.fixture
def search_table(search):
    def run_search(text, **options):
        if text is not None:
            Path("t.csv").write_bytes(text.encode())
        problem = TABLE | {"cost": "secs", "held_out": "test"} | options
        return search(
            problem=problem, algorithm="random_search", budget={"evaluations": 9}, repeats=20
        )

    return run_search


def test_an_infinite_value_leaves_a_gene_numeric(search_table):
    result = search_table(CLEAN.replace("\n2,", "\ninf,"))
    assert result.best == {"depth": np.inf, "rate": 0.01, "act": "gelu"}
    assert result.job.problem.space.domains[0] == evoarch.Ordered([1, 10, np.inf])


@pytest.mark.parametrize(
    ("values", "best"),
    [
        (pl.Series(["10", "010"]), "010"),
        (pl.Series([str(10**19), str(10**19 + 1)]), str(10**19 + 1)),
        (pl.Series(["16", "32"]), 32),
        (pl.Series([[64], [64, 32]]), "[64, 32]"),
        (pl.Series([{"k": 1}, {"k": 2}]), '{"k": 2}'),
        (pl.Series([0.1, 0.3], dtype=pl.Float32), 0.3),
        (pl.Series([0, 1]).cast(pl.Date), "1970-01-02"),
        (pl.Series(["a", "b"], dtype=pl.Categorical), "b"),
    ],
)
def test_parquet_s_types_keep_designs_apart_and_durations_in_seconds(search, values, best):
    frame = pl.DataFrame({"x": values, "acc": [0.5, 0.75]})
    frame.with_columns(time=pl.duration(milliseconds=1500)).write_parquet("t.parquet")
    problem = TABLE | {"path": "t.parquet", "genes": "x", "cost": "time"}
    result = search(problem=problem, budget={"evaluations": 9})
    assert result.best == {"x": best} and result.history["cost"].to_list() == [1.5, 3]


def test_codes_that_differ_only_in_leading_zeros_are_not_merged(search_table):
    assert search_table(CLEAN.replace("\n2,", "\n02,")).best["depth"] == 2
    with pytest.raises(evoarch.UserError, match=r"row 4: '010' .* other leading zeros"):
        search_table(CLEAN.replace("\n2,", "\n010,"))


def test_a_table_becomes_a_noisy_benchmark(search_table):
    result = search_table(CLEAN)
    assert result.best == {"depth": 2, "rate": 0.01, "act": "gelu"}
    assert set(result.history.select("objective", "test").rows()) == {
        (0.5, 0.5),
        (0.75, 0.5),
        (0.875, 0.8),
        (None, None),
    }
    assert set(result.runs["cost"]) == {1225.5, 1325}
    assert "3 designs, with 1 to 2 trials each" in str(
        result
    ) and "vary within a design: note" in str(result)
    assert [gene.kind for gene in result.job.problem.space.genes] == [
        "ordered",
        "ordered",
        "categorical",
    ]


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        SEMICOLONS,
        SEMICOLONS.replace("1200,5", "1.200,5").replace("1300", "1.300"),
        CLEAN.replace("1200.5", '"1,200.5"').replace("1300", '"1,300"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Results of my sweep, by depth\n\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("\n", "\n\n,,,,,,\n"),
        CLEAN.replace("depth,rate,act,acc", "Depth, RATE ,act,Acc"),
        CLEAN.replace("0.001", "1e-3", 1).replace("10,", "10.0,").replace(",,5", ",NA,5"),
        CLEAN.replace("2,0.01", CLEAN.splitlines()[0] + "\n2,0.01"),
    ],
    ids=range(12),
)
def test_file_variants_give_the_clean_result(search_table, text):
    assert search_table(text).history.equals(search_table(CLEAN).history)


def test_parquet_gives_the_clean_result(search_table):
    expected = search_table(CLEAN).history
    pl.read_csv("t.csv").write_parquet("t.parquet")
    assert search_table(None, path="t.parquet").history.equals(expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            CLEAN,
            {"objective": "accuracy"},
            "Unknown column 'accuracy'.*Choices: acc, act, depth, note, rate, secs, test",
        ),
        (CLEAN, {"genes": ["depth", "acc"]}, "'acc' is named twice"),
        (CLEAN.replace("0.875", "good"), {}, "row 4: 'good' in the column 'acc' is not a number"),
        (CLEAN.replace("0.875", "87.5%"), {}, "no % sign"),
        (CLEAN.replace("0.875", "0,875"), {}, "row 4 has more cells"),
        (CLEAN.replace(",20,", ",-20,"), {}, "row 4.*is no cost"),
        (CLEAN.replace("gelu", "ReLU"), {}, "'ReLU'.*also written 'relu'"),
        (CLEAN.replace("0.01,", "#DIV/0!,"), {}, "row 4: '#DIV/0!'.*not a number"),
        (CLEAN.replace("note\n", "note\n-,-,,%,-,%,\n"), {}, "row 2.*no design"),
        (CLEAN + "Exported on Monday\n", {}, "row 6 is a note"),
        (CLEAN + "Total,,,2.125,2525.5,,\n", {}, "row 6 is a total"),
        (CLEAN.replace("note", "acc"), {}, "2 columns named 'acc'"),
        ("depth;rate;act;acc;secs;test\n1;1;a;1;1,250;1\n", {}, "'1,250'.*problem.decimal"),
        (CLEAN.splitlines()[0], {}, "rows under its header"),
        ("", {}, "rows under its header"),
        (CLEAN, {"path": "none.csv"}, "no file none.csv"),
    ],
    ids=range(16),
)
def test_a_bad_table_names_the_cause(search_table, text, options, message):
    with pytest.raises(evoarch.UserError, match=message):
        search_table(text, **options)


@pytest.mark.parametrize(
    "algorithm", sorted(get_registry().entries["algorithm"].keys() - {"population_based_training"})
)
def test_every_algorithm_proposes_only_listed_designs_of_a_sparse_table(search, algorithm):
    rows = pl.DataFrame(np.random.default_rng(0).random((200, 3)), ["a", "b", "c"]).with_columns(
        y=pl.col("a") + pl.col("b")
    )
    rows.write_csv("t.csv")
    problem = TABLE | {"genes": ["a", "b", "c"], "objective": "y"}
    history = search(problem=problem, algorithm=algorithm, budget={"evaluations": 25}).history
    designs = (
        history["genotype"]
        .str.json_decode(pl.Struct(dict.fromkeys("abc", pl.Float64)))
        .struct.unnest()
    )
    assert len(designs.join(rows, ["a", "b", "c"]).unique()) == 25


def search_curves(search, trainings, **options):
    """Search a table with one curve per (x, length). Accuracy falls with each epoch."""
    rows = [(x, step, 1 - step / 100) for x, length in trainings for step in range(length)]
    pl.DataFrame(rows, ["x", "epoch", "acc"], orient="row").write_csv("t.csv")
    problem = TABLE | {"genes": ["x"], "step": "epoch"} | options
    return search(problem=problem, stopping="none", budget={"evaluations": 9}, repeats=5)


def test_a_truncated_curve_is_not_a_result(search):
    trainings = [(1, 10), (2, 3), (3, 10), (3, 4)]
    result = search_curves(search, trainings)
    assert set(result.history.select("trial_state", "trial_steps", "objective").rows()) == {
        ("complete", 10, 0.91),
        ("failed", 3, None),
    }
    assert "2 shorter curves are truncated" in str(result)
    assert search_curves(search, trainings, min_steps=3).best == {"x": 2}


@pytest.mark.parametrize("trainings", [[(5, 5), (10, 10), (10, 2)], [(64, 5), (32, 10), (32, 2)]])
def test_a_gene_may_set_the_length_of_a_curve(search, trainings):
    result = search_curves(search, trainings)
    assert result.best == {"x": trainings[0][0]} and set(result.history["trial_steps"]) == {5, 10}
