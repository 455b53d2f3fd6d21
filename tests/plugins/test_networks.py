import runpy
from pathlib import Path

import polars as pl
import pytest

from evoarch_nasbench201 import CellSpace


@pytest.fixture(autouse=True)
def torch(needs):
    torch = needs("torch")
    torch.set_num_threads(1)
    return torch


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_trains(module, torch, connected=True):
    scores = module(torch.randn(2, 3, 8, 8))
    scores.square().sum().backward()
    assert scores.shape == (2, 10)
    assert all(p.grad is not None and p.grad.isfinite().all() for p in module.parameters())
    assert next(module.parameters()).grad.any() == connected


def test_nasbench201_modules_have_the_recorded_size(reference_data, torch):
    from evoarch_nasbench201.network import network

    rows = pl.read_parquet(reference_data / "nasbench201.parquet").sample(60, seed=0)
    space = CellSpace()
    genotypes = space.parse(rows["arch"].to_list())
    simplified_rows = rows.filter((space.simplify_genotypes(genotypes) == genotypes).all(axis=1))
    for arch, dataset, params in simplified_rows.select("arch", "dataset", "params").rows():
        assert (
            count_parameters(
                network(arch, {"cifar10-valid": 10, "cifar100": 100}.get(dataset, 120))
            )
            == params
        )
    for genotype in [*genotypes[:10], genotypes[0] * 0]:
        module = network(space.design(genotype))
        assert count_parameters(module) == space.descriptors(genotype[None])["params"][0]
        assert_trains(module, torch, space.simplify_genotypes(genotype).any())


def test_nasbench101_modules_have_the_recorded_size(reference_data, torch):
    from evoarch_nasbench101.network import network

    rows = pl.read_parquet(reference_data / "nasbench101_standin.parquet")
    rows = pl.concat([rows.sample(60, seed=0), rows.unique("vertices", keep="first")])
    cells = (rows["adjacency"] + ":" + rows["ops"]).to_list()
    with torch.device("meta"):
        ratios = [
            count_parameters(network(cell)) / params
            for cell, params in zip(cells, rows["params"], strict=True)
        ]
    assert ratios.count(1) > 0.9 * len(ratios)
    assert ratios == pytest.approx([1] * len(ratios), abs=0.015)
    for cell in cells[-16:]:
        assert_trains(network(cell, channels=16, cells_per_stage=1), torch)


def test_the_digits_example_trains_and_keeps_the_winner():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "digits.py"))
    assert example["main"](evaluations=3, workers=1) > 0.7
