import itertools

import numpy as np
import pytest

from evoarch_algorithms.surrogates.neural_ensemble import NeuralEnsemble
from evoarch_algorithms.surrogates.perceptrons import BatchPass, Parameters


def test_local_search_moves_to_the_first_better_neighbour(search):
    settings = {"problem": {"name": "onemax", "n": 30}, "algorithm": "local_search"}
    history = search(**settings, history="all", lineage=True).history
    rows = history.select("genotype", "objective", "parent").rows()
    for index, (text, _, parent) in itertools.islice(enumerate(rows), 10, None):
        assert parent == max(rows[:index], key=lambda row: row[1])[0]
        assert sum(a != b for a, b in zip(text, parent, strict=True)) == 1
    assert rows[-1][1] == 30


@pytest.mark.parametrize(
    ("algorithm", "repeats"), [({"name": "reinforce", "learning_rate": 0.1}, 10), ("bananas", 3)]
)
def test_a_learning_baseline_beats_random_search(search, algorithm, repeats):
    settings = {"problem": {"name": "onemax", "n": 30}, "budget": {"evaluations": 100}}
    learned = search(**settings, algorithm=algorithm, repeats=repeats).runs["objective"]
    random = search(**settings, algorithm="random_search", repeats=100).runs["objective"]
    assert learned.mean() > random.mean() + 4 * random.std() / repeats**0.5


def test_ensemble_gradient_matches_torch(needs):
    torch, rng = needs("torch"), np.random.default_rng(0)
    features, targets = rng.random((8, 3)).astype(np.float32), rng.random(8).astype(np.float32)
    model = NeuralEnsemble(members=2, layers=3, width=4, epochs=1)
    model.rng = rng
    model.fit(features, targets)
    parameters, gradient = model._parameters, Parameters.create_zeros(2, 3, 3, 4)
    batch = np.stack([features] * 2), np.stack([targets[:, None]] * 2)
    BatchPass(parameters, 8).compute_gradient(*batch, gradient)

    def list_layers(arrays):
        return zip(arrays.weights, [*arrays.hidden_biases, arrays.output_biases], strict=True)

    layers = [
        [torch.tensor(array, requires_grad=True) for array in layer]
        for layer in list_layers(parameters)
    ]
    values = torch.tensor(features)
    for index, (weights, biases) in enumerate(layers):
        values = (values.relu() if index else values) @ weights + biases
    (values[..., 0] - torch.tensor(targets)).abs().mean(dim=1).sum().backward()
    for actual, expected in zip(
        itertools.chain(*list_layers(gradient)), itertools.chain(*layers), strict=True
    ):
        assert actual.any() and actual == pytest.approx(expected.grad.numpy(), abs=1e-6)


def test_the_path_encoding_has_a_bit_for_each_sequence_of_operations(create_toolbox, full_data):
    settings = {"problem": "nasbench101", "algorithm": "bananas", "encoding.longest": 5}
    toolbox = create_toolbox(**settings)
    cells = toolbox.sample(100)
    bits = toolbox.encode(cells)

    def list_operation_sequences(matrix, ops, vertex=0):
        successors = [head for head, edge in enumerate(matrix[vertex]) if edge]
        suffixes = {
            suffix for head in successors for suffix in list_operation_sequences(matrix, ops, head)
        } or {()}
        return {(ops[vertex], *suffix) for suffix in suffixes}

    path_sets = [list_operation_sequences(**toolbox.space.design(cell)) for cell in cells]
    assert bits.shape[1] == 364  # as in the BANANAS paper
    assert (bits @ bits.T).tolist() == [[len(a & b) for b in path_sets] for a in path_sets]
