import polars as pl
import pytest

import evoarch

BEST_CELL = "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"  # noqa: E501


def test_nasbench201_records_match_the_reference_data(full_data, reference_data):
    rows = pl.read_parquet(reference_data / "nasbench201.parquet").filter(dataset="cifar10-valid")
    cells = rows.group_by("arch").agg(pl.mean("valid_acc", "test_acc_mean", "params", "arch_index"))
    benchmark = evoarch.benchmark("nasbench201")
    assert len(benchmark.table) == 15_625
    assert benchmark.optimum["cell"] == BEST_CELL  # the paper's optimum, with 94.37%
    assert benchmark.optimum["test_acc"] == pytest.approx(94.37, abs=0.005)
    for text, valid, test, params, index in cells.sort("arch").sample(60, seed=0).rows():
        record = benchmark.query(text)
        assert (record["valid_acc"], record["params"]) == pytest.approx((valid, params))
        assert record["architecture_params"] <= params and benchmark.query(int(index)) == record
        assert benchmark.rank(text) == 1 + (cells["test_acc_mean"] > test + 1e-9).sum()
    with pytest.raises(evoarch.UserError, match="is no cell of NAS-Bench-201"):
        benchmark.query("|conv~0|")


def test_nasbench101_cell_is_found_by_its_matrix(full_data, reference_data):
    rows = pl.read_parquet(reference_data / "nasbench101_standin.parquet")
    trainings = rows.filter(hash=rows["hash"][0])
    bits, names = trainings["adjacency"][0], ("conv3x3-bn-relu", "conv1x1-bn-relu", "maxpool3x3")
    matrix = [list(map(int, bits[start : start + 7])) for start in range(0, 49, 7)]
    ops = ["input", *(names[int(digit)] for digit in trainings["ops"][0]), "output"]
    record = evoarch.benchmark("nasbench101").query(matrix, ops)
    assert record["test_acc"] == pytest.approx(trainings["test_acc"].mean())
    assert len(record["trainings"]) == len(trainings)
