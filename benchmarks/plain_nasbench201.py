"""The published methods as DEAP's tutorials and `XGBRegressor` invite: an individual at a time.

These are the peers of `published_speed`. Look-ups are dictionaries built once, outside the timing,
and every method keeps the history that ours keeps.
"""

import itertools
import random
from collections import defaultdict, deque

import numpy as np
from deap import base, creator, tools
from xgboost import XGBRegressor

from evoarch_nasbench201.cells import get_cell_indices, get_cells
from evoarch_nasbench201.table import load_installed_table

BUDGET = 200_000
CELLS = list(itertools.product(range(5), repeat=6))
CLASS = dict(zip(CELLS, get_cells().keys.tolist(), strict=True))
ENCODING = dict(zip(CELLS, get_cells().encodings.tolist(), strict=True))
ISOMORPHS = {
    cell: {CELLS[one], CELLS[other]}
    for cell, one, other in zip(CELLS, get_cells().simplified, get_cells().mirrored, strict=True)
}
TRAININGS = defaultdict(list)
for arch, *training in (
    load_installed_table("cifar10-valid").select("arch", "valid_acc", "train_time").rows()
):
    TRAININGS[CLASS[CELLS[get_cell_indices()[arch]]]].append(training)


def mutate_individual(individual):
    for edge, operation in enumerate(individual):
        if random.random() < 1 / 6:
            individual[edge] = random.choice([other for other in range(5) if other != operation])
    return (individual,)


creator.create("FitnessMax", base.Fitness, weights=(1.0,))
creator.create("Individual", list, fitness=creator.FitnessMax)
toolbox = base.Toolbox()
toolbox.register("operation", random.randint, 0, 4)
toolbox.register("individual", tools.initRepeat, creator.Individual, toolbox.operation, 6)
toolbox.register("population", tools.initRepeat, list, toolbox.individual)
toolbox.register("mutate", mutate_individual)


class BudgetExhausted(Exception):
    pass


class Run:
    def __init__(self):
        self.cache, self.cost, self.history = {}, 0.0, []
        self.rows, self.targets = [], []

    def evaluate(self, individual):
        key = CLASS[tuple(individual)]
        if key not in self.cache:
            accuracy, time = random.choice(TRAININGS[key])
            if self.cost + time > BUDGET:
                raise BudgetExhausted
            self.cache[key], self.cost = accuracy, self.cost + time
            self.history.append((tuple(individual), accuracy, self.cost))
        individual.fitness.values = (self.cache[key],)
        return individual

    def evaluate_new(self, ranked, count, augment=False):
        new = (member for member in ranked if CLASS[tuple(member)] not in self.cache)
        chosen = [self.evaluate(member) for member in itertools.islice(new, count)]
        for member in chosen:
            for cell in ISOMORPHS[tuple(member)] if augment else [tuple(member)]:
                self.rows.append(ENCODING[cell])
                self.targets.append(member.fitness.values[0])
        return chosen

    def fit(self):
        self.model = XGBRegressor(n_estimators=100, max_depth=6, learning_rate=0.1, n_jobs=1)
        self.model.fit(np.array(self.rows), np.array(self.targets))

    def predict(self, individuals):
        predictions = self.model.predict(np.array([ENCODING[tuple(i)] for i in individuals]))
        for individual, prediction in zip(individuals, predictions, strict=True):
            individual.fitness.values = (float(prediction),)
        return individuals


class UnbatchedRun(Run):
    """Predicts one individual at a time, as mapping a toolbox's `evaluate` does."""

    def predict(self, individuals):
        return [Run.predict(self, [individual])[0] for individual in individuals]


def breed_offspring(population, count):
    parents = tools.selTournament(population, count, max(1, len(population) // 5))
    return [toolbox.mutate(toolbox.clone(parent))[0] for parent in parents]


def run_random_search(run):
    while True:
        run.evaluate(toolbox.individual())


def run_regularized_evolution(run):
    population = deque(map(run.evaluate, toolbox.population(10)), maxlen=10)
    while True:
        population.append(run.evaluate(breed_offspring(population, 1)[0]))


def run_neural_predictor(run):
    ranked = toolbox.population(1000)
    while True:
        run.evaluate_new(ranked, 5)
        run.fit()
        ranked = tools.selBest(run.predict(toolbox.population(1000)), 1000)


def run_nas_ea_fa(run, top_k=5, diverse=0):
    pool = toolbox.population(10)
    while True:
        generation = run.evaluate_new(pool, top_k, augment=diverse > 0)
        if diverse:
            rows = np.array(run.rows)
            far = sorted(pool, key=lambda i: -(rows != ENCODING[tuple(i)]).sum(axis=1).min())
            generation += run.evaluate_new(far, diverse, augment=True)
        run.fit()
        generation, pool = generation or pool, []
        for _ in range(10):
            generation = run.predict(breed_offspring(generation, 10))
            pool += generation
        pool = tools.selBest(pool, len(pool))


def run_nas_ea_fa_v2(run):
    run_nas_ea_fa(run, top_k=3, diverse=2)


ALGORITHMS = {
    "random_search": run_random_search,
    "regularized_evolution": run_regularized_evolution,
    "neural_predictor": run_neural_predictor,
    "nas_ea_fa": run_nas_ea_fa,
    "nas_ea_fa_v2": run_nas_ea_fa_v2,
}


def find_best_accuracy(method, seed, run_class=UnbatchedRun):
    random.seed(seed)
    run = run_class()
    try:
        method(run)
    except BudgetExhausted:
        return max(run.cache.values())
