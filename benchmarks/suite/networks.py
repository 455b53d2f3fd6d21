"""Perceptrons and convolutional networks of variable depth, really trained with PyTorch."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import nn

from benchmarks.suite.data import load_split
from benchmarks.suite.task import Design, Task, log_scale

EPOCHS = 12
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "sigmoid": nn.Sigmoid}
ADAM = {"rate": log_scale(1e-4, 0.3), "decay": log_scale(1e-6, 0.1)}
SGD_OR_ADAM = {
    "one_of": {
        "adam": {"rate": log_scale(1e-5, 0.3)},
        "sgd": {"rate": log_scale(1e-3, 3.0), "momentum": {"float": [0, 0.99]}},
    }
}


def train_model(
    model: nn.Module, data: str, design: Design, shape: tuple = (-1,)
) -> Iterator[float]:
    """The validation loss after each epoch: cross-entropy, or the squared error."""
    inputs, targets, valid_inputs, valid_targets = map(torch.tensor, load_split(data))
    inputs, valid_inputs = (x.float().reshape(len(x), *shape) for x in (inputs, valid_inputs))
    loss = nn.CrossEntropyLoss()
    if targets.is_floating_point():
        loss = nn.MSELoss()
        targets = targets[:, None].float()
        valid_targets = valid_targets[:, None]
    settings = design["optimizer"]
    common = {"lr": settings["rate"], "weight_decay": settings.get("decay", 0), "fused": True}
    if settings.get("type") == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), momentum=settings["momentum"], **common)
    else:
        optimizer = torch.optim.Adam(model.parameters(), **common)
    for _ in range(EPOCHS):
        model.train()
        for rows in torch.randperm(len(inputs)).split(design.get("batch", 100)):
            optimizer.zero_grad()
            loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            value = loss(model.eval()(valid_inputs), valid_targets).item()
        yield value if math.isfinite(value) else math.nan
        if not math.isfinite(value):
            return


def get_layer_widths(data: str, design: Design) -> list[int]:
    inputs, targets, *_ = load_split(data)
    outputs = 1 if targets.dtype.kind == "f" else int(targets.max()) + 1
    return [inputs.shape[1], *(layer["width"] for layer in design["layers"]), outputs]


def count_perceptron_parameters(data: str, design: Design) -> int:
    return sum((ins + 1) * outs for ins, outs in itertools.pairwise(get_layer_widths(data, design)))


def train_perceptron(data: str, design: Design, seed: int) -> Iterator[float]:
    torch.manual_seed(seed)
    *hidden, last = (
        nn.Linear(*ends) for ends in itertools.pairwise(get_layer_widths(data, design))
    )
    layers = []
    for linear, layer in zip(hidden, design["layers"], strict=True):
        activation = ACTIVATIONS[layer.get("activation") or design["activation"]]
        layers += [linear, activation(), nn.Dropout(design.get("dropout", 0))]
    return train_model(nn.Sequential(*layers, last), data, design)


def train_perceptron_with_memory_limit(design: Design, seed: int) -> Iterator[float]:
    """Two in five designs fail: the activations of one batch must fit a fixed memory."""
    if design["batch"] * sum(get_layer_widths("clusters", design)) > 16_000:
        return iter([math.nan])
    return train_perceptron("clusters", design, seed)


def build_convolutional_network(design: Design) -> nn.Module:
    layers, channels, side = [], 1, 8
    for block in design["blocks"]:
        layers.append(nn.Conv2d(channels, block["channels"], block["kernel"], padding="same"))
        channels = block["channels"]
        layers += [nn.BatchNorm2d(channels), nn.ReLU()] if design["norm"] else [nn.ReLU()]
        if block["pool"]:
            layers.append(nn.MaxPool2d(2))
            side //= 2
    head, features = design["head"], channels * side * side
    if head["type"] == "average":
        layers, features = [*layers, nn.AdaptiveAvgPool2d(1)], channels
    layers.append(nn.Flatten())
    if head["type"] == "hidden":
        layers += [nn.Linear(features, features := head["width"]), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(features, 10))


def count_convolutional_parameters(design: Design) -> int:
    count, channels, side = 0, 1, 8
    for block in design["blocks"]:
        count += (channels * block["kernel"] ** 2 + 1 + 2 * design["norm"]) * block["channels"]
        channels, side = block["channels"], side // (1 + block["pool"])
    head = design["head"]
    features = channels if head["type"] == "average" else channels * side * side
    if head["type"] == "hidden":
        count, features = count + (features + 1) * head["width"], head["width"]
    return count + (features + 1) * 10


def train_convolutional_network(design: Design, seed: int) -> Iterator[float]:
    torch.manual_seed(seed)
    return train_model(build_convolutional_network(design), "digits", design, (1, 8, 8))


def iterate_tasks() -> Iterator[Task]:
    torch.set_num_threads(1)
    width, dropout = log_scale(4, 128), {"float": [0, 0.6]}
    mixed = {"repeat": [1, 4], "of": {"width": width, "activation": list(ACTIVATIONS)}}
    shared_activation = {
        "layers": {"repeat": [1, 5], "of": {"width": width}},
        "activation": list(ACTIVATIONS),
    }
    yield Task(
        "perceptrons",
        "digits, at most 6,000 parameters",
        {"layers": mixed, "optimizer": ADAM, "dropout": dropout},
        functools.partial(train_perceptron, "digits"),
        size=functools.partial(count_perceptron_parameters, "digits"),
        largest=6000,
    )
    yield Task(
        "perceptrons",
        "friedman, SGD or Adam",
        shared_activation | {"optimizer": SGD_OR_ADAM},
        functools.partial(train_perceptron, "friedman"),
    )
    yield Task(
        "perceptrons",
        "clusters, running out of memory",
        shared_activation | {"optimizer": ADAM, "batch": log_scale(32, 256), "dropout": dropout},
        train_perceptron_with_memory_limit,
    )
    block = {"channels": log_scale(2, 16), "kernel": [1, 3], "pool": "bool"}
    space = {
        "blocks": {"repeat": [1, 3], "of": block},
        "norm": "bool",
        "head": {"one_of": {"flat": {}, "average": {}, "hidden": {"width": log_scale(8, 64)}}},
    }
    yield Task(
        "convolutional nets",
        "SGD or Adam",
        space | {"optimizer": SGD_OR_ADAM},
        train_convolutional_network,
    )
    yield Task(
        "convolutional nets",
        "at most 1,500 parameters",
        space | {"optimizer": ADAM},
        train_convolutional_network,
        size=count_convolutional_parameters,
        largest=1500,
    )
