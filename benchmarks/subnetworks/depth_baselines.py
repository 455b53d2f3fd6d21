"""Depth-only baselines for language models: greedy and cosine-similarity removal, and EvoPress.

They skip sub-blocks with hooks, and so share no code with the search.
"""

from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.nn import functional

from benchmarks.subnetworks.tasks import DATA_SCALE, SEQUENCE_LENGTH, compute_logits

ATTENTION, MLP = 0, 1
SMALL_TOKEN_COUNT, LARGE_TOKEN_COUNT = 128 * DATA_SCALE**2, 2048 * DATA_SCALE**2
"""On a GPU these are the paper's 2,048 and 32,768."""

OFFSPRING_COUNT, SURVIVOR_COUNT = 32, 2


def list_layers(model):
    return model.transformer.h if hasattr(model, "transformer") else model.model.layers


@contextmanager
def skip_sub_blocks(model, is_dropped):
    """Zero the outputs of the sub-blocks in a (2, layers) mask of attentions and MLPs."""
    with ExitStack() as stack:
        for kind, index in np.argwhere(is_dropped):
            layer = list_layers(model)[index]
            if kind == MLP:
                handle = layer.mlp.register_forward_hook(lambda _, __, output: output * 0)
            else:
                attention = layer.attn if hasattr(layer, "attn") else layer.self_attn
                handle = attention.register_forward_hook(lambda _, __, out: (out[0] * 0, *out[1:]))
            stack.enter_context(handle)
        yield model


def create_layer_mask(model, indices):
    is_dropped = np.zeros((2, len(list_layers(model))), bool)
    is_dropped[:, list(indices)] = True
    return is_dropped


def select_layers_greedily(task, count):
    """Repeatedly drop the layer whose removal leaves the lowest validation loss."""
    dropped = []

    def measure_loss(index):
        with skip_sub_blocks(task.model, create_layer_mask(task.model, [*dropped, index])) as model:
            return task.measure_quality(model, task.validation, task.search_sample_count)["loss"]

    for _ in range(count):
        remaining = set(range(len(list_layers(task.model)))) - set(dropped)
        dropped.append(min(remaining, key=measure_loss))
    return create_layer_mask(task.model, dropped)


def select_layers_by_cosine(task, count):
    """Drop the layers whose output is most similar to their input."""
    similarities = torch.zeros(len(list_layers(task.model)))
    with ExitStack() as stack:
        for index, layer in enumerate(list_layers(task.model)):

            def add_similarity(_, args, output, index=index):
                similarities[index] += (
                    functional.cosine_similarity(args[0], output, -1).mean().cpu()
                )

            stack.enter_context(layer.register_forward_hook(add_similarity))
        task.measure_quality(task.model, task.validation, task.search_sample_count)
    return create_layer_mask(task.model, similarities.topk(count).indices.tolist())


class DivergenceObjective:
    """The KL divergence from the full model on validation tokens."""

    @torch.no_grad()
    def __init__(self, task):
        self._inputs = task.validation[0][: 2 * LARGE_TOKEN_COUNT // SEQUENCE_LENGTH]
        self._references = torch.cat(
            [
                compute_logits(task.model, rows).log_softmax(-1).half()
                for rows in self._inputs.split(8)
            ]
        ).unflatten(0, self._inputs.shape)

    @torch.no_grad()
    def measure_divergence(self, model, token_count, rng=None):
        """Use the first sequences, or with `rng` random ones."""
        order = rng.permutation(len(self._inputs)) if rng else np.arange(len(self._inputs))
        total = 0.0
        for rows in torch.from_numpy(order[: token_count // SEQUENCE_LENGTH]).split(32):
            predicted = compute_logits(model, self._inputs[rows]).log_softmax(-1)
            expected = self._references[rows].flatten(0, 1).float()
            total += float(functional.kl_div(predicted, expected, reduction="sum", log_target=True))
        return total / token_count


def run_evopress(model, objective, count, generation_count):
    """Drop `count` attentions and `count` MLPs by EvoPress's (1 + 32) evolution.

    Returns:
        The best mask, the tokens evaluated in all, and those until its last improvement.
    """
    rng, layer_count = np.random.default_rng(0), len(list_layers(model))
    token_total = tokens_at_best = 0

    def select_survivors(masks, survivor_count, token_count):
        nonlocal token_total
        seed, scores = rng.integers(2**31), []
        for mask in masks:
            with skip_sub_blocks(model, mask):
                batch_rng = np.random.default_rng(seed)
                scores.append(objective.measure_divergence(model, token_count, batch_rng))
        token_total += token_count * len(masks)
        return [masks[index] for index in np.argsort(scores)[:survivor_count]]

    def mutate_mask(parent):
        child = parent.copy()
        for _ in range(rng.integers(1, 4, 2).min()):
            row = child[rng.integers(2)]
            pair = [rng.choice(np.flatnonzero(row)), rng.choice(np.flatnonzero(~row))]
            row[pair] = ~row[pair]
        return child

    template = np.tile(np.arange(layer_count) < count, (2, 1))
    initial = [rng.permuted(template, axis=1) for _ in range(OFFSPRING_COUNT)]
    (parent,) = select_survivors(initial, 1, SMALL_TOKEN_COUNT)
    tokens_at_best = token_total
    for _ in range(generation_count):
        offspring = {
            (child := mutate_mask(parent)).tobytes(): child for _ in range(OFFSPRING_COUNT)
        }
        survivors = select_survivors(list(offspring.values()), SURVIVOR_COUNT, SMALL_TOKEN_COUNT)
        (best,) = select_survivors([parent, *survivors], 1, LARGE_TOKEN_COUNT)
        if not np.array_equal(best, parent):
            parent, tokens_at_best = best, token_total
    return parent, token_total, tokens_at_best
