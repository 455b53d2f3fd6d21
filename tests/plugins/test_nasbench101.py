import base64
import hashlib
import itertools
import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch.config.registry import get_registry
from evoarch.data import data_dir
from evoarch_nasbench101 import CellSpace, NasBench101, graphs, source, table, tfrecord
from evoarch_nasbench101.official_form import from_cells, official_hashes

SPACE = CellSpace()
UPPER = list(itertools.combinations(range(7), 2))


@pytest.fixture(scope="module")
def standin(reference_data):
    rows = pl.read_parquet(reference_data / "nasbench101_standin.parquet").filter(trial=0)
    return rows, from_cells(rows["adjacency"].to_list(), rows["ops"].to_list())


@pytest.fixture(scope="module")
def sample(reference_data):
    return reference_data / "samples" / "epochs_4_spec_3V9E.tfrecord"


def prune_by_traversal(genotype):
    """Return the edges and operations that remain after pruning."""
    edges = {edge for edge, bit in zip(UPPER, genotype, strict=False) if bit}

    def has_path(start, end):
        return start == end or any(has_path(head, end) for tail, head in edges if tail == start)

    kept = [vertex for vertex in range(7) if has_path(0, vertex) and has_path(vertex, 6)]
    kept_edges = {
        (kept.index(tail), kept.index(head))
        for tail, head in edges
        if tail in kept and head in kept
    }
    return kept_edges, [genotype[20 + vertex] for vertex in kept[1:-1]]


def encode_cell(edges, ops):
    return [v < len(ops) and ops[v] == op for v in range(5) for op in range(3)] + [
        edge in edges for edge in UPPER
    ]


def test_validity_encoding_and_isomorphs_agree_with_brute_force():
    genotypes = evoarch.Space.sample(SPACE, 600, np.random.default_rng(0))
    cells = [prune_by_traversal(genotype) for genotype in genotypes.tolist()]
    valid = SPACE.valid(genotypes)
    assert valid.tolist() == [0 < len(edges) <= 9 for edges, _ in cells]
    genotypes, cells = genotypes[valid], list(itertools.compress(cells, valid))
    assert SPACE.encode(genotypes).tolist() == [encode_cell(*cell) for cell in cells]
    isomorphs, source_rows = SPACE.isomorphs(genotypes)
    for row, (edges, ops) in enumerate(cells):
        expected = set()
        for order in itertools.permutations(range(1, len(ops) + 1)):
            names = (0, *order, len(ops) + 1)
            if all(names[tail] < names[head] for tail, head in edges):
                moved = [op for _, op in sorted(zip(order, ops, strict=True))]
                expected.add(tuple(encode_cell({(names[t], names[h]) for t, h in edges}, moved)))
        assert sorted(map(tuple, SPACE.encode(isomorphs[source_rows == row]).tolist())) == sorted(
            expected
        )
    assert np.array_equal(SPACE.keys(isomorphs), SPACE.keys(genotypes)[source_rows])
    assert official_hashes(isomorphs) == np.array(official_hashes(genotypes))[source_rows].tolist()


def test_enumeration_gives_the_official_classes(standin):
    keys, (rows, genotypes) = graphs.list_all_keys(), standin
    inner = graphs.compact_cells(graphs.from_keys(keys))[2]
    assert np.bincount(inner).tolist() == [1, 6, 84, 2441, 62_010, 359_082]
    assert np.array_equal(np.sort(SPACE.keys(genotypes)), keys)
    assert rows["hash"].n_unique() == len(keys)
    assert (
        official_hashes(graphs.from_keys(SPACE.keys(genotypes[::200])))
        == rows["hash"][::200].to_list()
    )


def test_parameter_counts(standin):
    rows, genotypes = standin
    ratios = SPACE.descriptors(genotypes)["params"] / rows["params"].to_numpy()
    assert (ratios == 1).mean() == pytest.approx(0.965, abs=0.001)
    assert np.abs(ratios - 1).max() < 0.015


def test_sampling_is_uniform_over_valid_genotypes():
    rng = np.random.default_rng(0)
    uniform = evoarch.Space.sample(SPACE, 200_000, rng)
    expected = uniform[SPACE.valid(uniform)].mean(axis=0)
    assert SPACE.sample(200_000, rng).mean(axis=0) == pytest.approx(expected, abs=0.012)


def test_mutation_has_two_rates_and_redraws_from_the_parent(create_toolbox):
    parent = from_cells(["0110000001000000010000000100000001000000010000000"], ["00000"])
    parents, rng = parent.repeat(200_000, axis=0), np.random.default_rng(1)
    offspring = create_toolbox(problem="nasbench101", algorithm="nas_ea_fa").mutate(parents)
    flipped = parents.copy()
    flipped[:, :21] ^= rng.random((200_000, 21)) < 1 / 21
    expected = (flipped[SPACE.valid(flipped)] != parent)[:, :21].mean(axis=0)
    assert SPACE.valid(offspring).all()
    assert (offspring != parent).mean(axis=0) == pytest.approx([*expected, *[0.2] * 5], abs=0.004)


def test_the_table_has_the_published_values(full_data, standin):
    problem, (rows, genotypes) = NasBench101(), standin
    tests = problem.held_out_metrics(genotypes)["test_acc"]
    assert (rows["hash"][int(tests.argmax())], round(tests.max(), 4)) == (
        "02e5a0247bbdcf2860b7e96f74961594",
        94.3176,
    )
    classes = problem.architectures(measured=True)
    means = problem.true_values(classes)["valid_acc"]
    assert len(classes) == 151_644 and round(means.max(), 4) == 95.0554
    assert official_hashes(classes[[means.argmax()]]) == ["0da48e9f9faecf504244c65b82e0ba71"]
    drawn = problem.evaluate(genotypes[[0] * 40], np.random.default_rng(0))
    pairs = set(zip(drawn.values["valid_acc"].round(4), drawn.cost.round(2), strict=True))
    assert len(pairs) == 3 and (92.4179, 1769.13) in pairs


@pytest.mark.parametrize(
    "algorithm", sorted(get_registry().entries["algorithm"].keys() - {"population_based_training"})
)
def test_every_algorithm_runs_and_names_the_source(search, full_data, algorithm):
    result = search(problem="nasbench101", algorithm=algorithm, budget={"evaluations": 60})
    assert len(set(SPACE.keys(SPACE.parse(result.history["genotype"].to_list())))) == 60
    assert "partly modelled" in str(result) and "modelled for 64% of the cells" in str(result)


def test_reads_records_written_by_tensorflow(sample):
    trainings = tfrecord.read_trainings(sample)
    records = [json.loads(payload) for _, payload in tfrecord.read_payloads(sample)]
    genotypes = from_cells(trainings["adjacency"].to_list(), trainings["ops"].to_list())
    assert len(records) == 21 and official_hashes(genotypes) == [record[0] for record in records]
    # Each of the three points is a two-byte header and five tagged doubles.
    ends = [
        struct.unpack_from("<" + "xd" * 5, base64.b64decode(record[4]), 2 * 47 + 2)
        for record in records
    ]
    assert trainings.select("train_time", "valid_acc", "test_acc").rows() == [
        (e[1], 100 * e[3], 100 * e[4]) for e in ends
    ]


def build_record(payload):
    length = struct.pack("<Q", len(payload))
    return length + tfrecord.compute_checksum(length) + payload + tfrecord.compute_checksum(payload)


def relabel_as_108_epochs(sample):
    return b"".join(
        build_record(payload.replace(b", 4, ", b", 108, "))
        for _, payload in tfrecord.read_payloads(sample)
    )


def test_fetch_checks_and_converts_the_file(cli, mirror, sample, monkeypatch):
    served = Path(source.OFFICIAL_PATH)
    served.parent.mkdir()
    served.write_bytes(sample.read_bytes() + relabel_as_108_epochs(sample))
    mirror(Path.cwd())
    assert "wrong checksum" in cli("data", "fetch", "nasbench101").stderr
    monkeypatch.setattr(source, "SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
    monkeypatch.setattr(table, "ARCHITECTURE_COUNT", 7)
    assert "ready (the official" in cli("data", "fetch", "nasbench101").stdout
    assert table.open_table().trainings.counts.tolist() == [3] * 7
    kept = sorted(path.name for path in data_dir().rglob("[!.]*.*"))
    assert kept == [
        "nasbench101.parquet",
        "nasbench101_4_epochs.parquet",
        "nasbench101_cells.parquet",
    ]
    problem, trainings = NasBench101(fidelities=[4, 108]), tfrecord.read_trainings(sample)
    cell = from_cells(trainings["adjacency"][:1], trainings["ops"][:1])[0]
    short = problem.learning_curve(cell, 4, np.random.default_rng(0))
    assert short.cost[0] in trainings.filter(adjacency=trainings["adjacency"][0])["train_time"]
    assert "no 12-epoch results" in cli("problem=nasbench101", "problem.fidelities=[12,108]").stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:400], "byte 318 is cut short"),
        (lambda data: data[:322], "byte 318 is cut short"),
        (lambda data: data[:400] + b"!" + data[401:], "byte 318 has the wrong checksum"),
        (lambda data: data[:319] + b"\xff" + data[320:], "byte 318 has a corrupt length"),
        (lambda data: data[:318] + build_record(b"[1, 2]"), "byte 318 is no training"),
        (lambda data: b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (lambda data: b"hash,epochs,accuracy\n", "neither"),
        (lambda data: b"", "empty"),
        (lambda data: data, "no 108-epoch records: only ones of 4"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_name(get_cli_error, sample, damage, cause):
    Path("bad.tfrecord").write_bytes(damage(sample.read_bytes()))
    message = get_cli_error("data", "import", "nasbench101", "bad.tfrecord")
    assert "bad.tfrecord" in message and cause in message


@pytest.mark.slow
def test_concurrent_and_failed_imports_leave_the_store_intact(
    command, reference_data, filled_store, sample, get_cli_error
):
    arguments = [
        *command,
        "data",
        "import",
        "nasbench101",
        reference_data / "nasbench101_standin.parquet",
    ]
    assert [process.wait() for process in [subprocess.Popen(arguments) for _ in range(2)]] == [0, 0]
    Path("few.tfrecord").write_bytes(relabel_as_108_epochs(sample))
    assert "7 of the 423,624 cells" in get_cli_error(
        "data", "import", "nasbench101", "few.tfrecord"
    )
    assert pl.read_parquet(table.get_table_path()).equals(
        pl.read_parquet(filled_store / "nasbench101.parquet")
    )
