"""An argparse script without evoarch: a two-layer perceptron separates a disc from a ring."""

import argparse

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--width", type=int, default=8)
arguments = parser.parse_args()

rng = np.random.default_rng(0)
inputs = np.column_stack([rng.normal(size=(600, 2)), np.ones(600)])
labels = np.hypot(inputs[:, 0], inputs[:, 1]) > 1.2
hidden_weights, output_weights = rng.normal(size=(3, arguments.width)), np.zeros(arguments.width)
for epoch in range(10):
    for rows in np.split(rng.permutation(400), 20):
        hidden = np.tanh(inputs[rows] @ hidden_weights)
        errors = ((1 + np.tanh(hidden @ output_weights)) / 2 - labels[rows]) / len(rows)
        hidden_weights -= (
            arguments.lr * inputs[rows].T @ (np.outer(errors, output_weights) * (1 - hidden**2))
        )
        output_weights -= arguments.lr * hidden.T @ errors
    error = np.mean((np.tanh(inputs[400:] @ hidden_weights) @ output_weights > 0) != labels[400:])
    print(f"epoch {epoch}, val_error: {error:.4f}")
