"""One run of regularized evolution on NAS-Bench-101, beside a plain loop with a dict."""

import functools
import itertools
import random
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

import evoarch
from benchmarks.harness import Measured
from benchmarks.nasbench101_speed import REFERENCE
from evoarch_algorithms.regularized_evolution import RegularizedEvolution
from evoarch_nasbench101.official_form import compute_official_hash

EDGES = list(itertools.combinations(range(7), 2))
SEEDS, BUDGET, POPULATION, TOURNAMENT = range(3), 6_000_000, 100, 20


def compute_cell_hash(genotype: tuple[int, ...]) -> str | None:
    edges = [edge for edge, bit in zip(EDGES, genotype, strict=False) if bit]
    reached, reaching = {0}, {6}
    for tail, head in edges:
        if tail in reached:
            reached.add(head)
    for tail, head in reversed(edges):
        if head in reaching:
            reaching.add(tail)
    kept = sorted(reached & reaching)
    matrix = tuple(tuple(int((tail, head) in edges) for head in kept) for tail in kept)
    if not 0 < sum(map(sum, matrix)) <= 9:
        return None
    return compute_cached_hash(matrix, tuple(genotype[20 + vertex] for vertex in kept[1:-1]))


compute_cached_hash = functools.cache(compute_official_hash)


def run_reference_loop(table: dict, rng: random.Random) -> int:
    """Run one search, and return its number of queries. Hashes and results are cached."""
    compute_cached_hash.cache_clear()
    get_hash = functools.cache(compute_cell_hash)
    results = {}
    members = deque(maxlen=POPULATION)
    spent = 0.0
    query = 0
    while True:
        if query >= POPULATION:  # a tie goes to the older member
            drawn = sorted(rng.choices(range(POPULATION), k=TOURNAMENT))
            parent = max([members[index] for index in drawn], key=lambda member: member[0])[1]
        while True:
            if query < POPULATION:
                child = (*rng.choices((0, 1), k=21), *rng.choices((0, 1, 2), k=5))
            else:
                child = (
                    *[bit ^ (rng.random() < 1 / 21) for bit in parent[:21]],
                    *[
                        (x + rng.randint(1, 2)) % 3 if rng.random() < 0.2 else x
                        for x in parent[21:]
                    ],
                )
            if key := get_hash(child):
                break
        if key not in results:
            results[key], seconds = rng.choice(table[key])
            if (spent := spent + seconds) > BUDGET:
                return query
        members.append((results[key], child))
        query += 1


_asks = itertools.count()


@dataclass
class CountingEvolution(RegularizedEvolution):
    """How many queries the cache answers varies severalfold with the seed."""

    population: int = POPULATION

    def ask(self, lanes):
        next(_asks)
        return super().ask(lanes)


def measure() -> Iterator[Measured]:
    rows, table = pl.read_parquet(REFERENCE / "nasbench101_standin.parquet"), {}
    for key, *training in rows.select("hash", "valid_acc", "train_time").iter_rows():
        table.setdefault(key, []).append(training)
    settings = {"problem": "nasbench101", "output": False, "quiet": True}
    evoarch.search(**settings, budget={"evaluations": 1})
    start = time.process_time()
    queries = sum(run_reference_loop(table, random.Random(seed)) for seed in SEEDS)
    reference_seconds, start = time.process_time() - start, time.process_time()
    for seed in SEEDS:
        evoarch.search(**settings, algorithm=CountingEvolution, seed=seed)
    evoarch_seconds, asked = time.process_time() - start, next(_asks)
    detail = f"{evoarch_seconds / 3:.1f} s for {asked // 3:,} queries; "
    detail += f"{reference_seconds / 3:.1f} s for {queries // 3:,}"
    ratio = evoarch_seconds / asked / (reference_seconds / queries)
    yield Measured("time per query ÷ a plain loop's", ratio, at_most=1, detail=detail)
