"""Three small architecture searches, each with separate training, validation and test data."""

import functools
import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import evoarch_torch
from evoarch import Float, Int, Repeat

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
WIKITEXT = Path(os.environ.get("WIKITEXT", "wikitext-2"))
CACHE = Path(os.environ.get("WEIGHT_REUSE_CACHE", "outputs/weight-reuse"))
EPOCHS = 10
CONTEXT_LENGTH, VOCABULARY_SIZE = 16, 64


@functools.cache
def load_images():
    """Return 12,000 of Fashion-MNIST's training images, averaged to 14 x 14 pixels."""
    if not (path := CACHE / "images.npz").exists():
        images, labels = (
            np.frombuffer(
                gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=offset
            )
            for name, offset in (
                ("train-images-idx3-ubyte.gz", 16),
                ("train-labels-idx1-ubyte.gz", 8),
            )
        )
        images = images.reshape(-1, 1, 14, 2, 14, 2)[:12_000].mean((3, 5)).astype(np.uint8)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, images=images, labels=labels[:12_000])
    arrays = np.load(path)
    return torch.tensor(arrays["images"]) / 80 - 1, torch.tensor(arrays["labels"]).long()


def split_images(training_count, validation_count):
    images, labels = load_images()
    parts = (slice(training_count), slice(5000, 5000 + validation_count), slice(7000, None))
    return [(images[part], labels[part]) for part in parts]


def split_text():
    """Predict characters: 60,000 sequences for training, 128 for validation, 1,000 for testing."""
    codes = np.frombuffer((WIKITEXT / "valid.txt").read_bytes().lower(), np.uint8)
    ranks = (-np.bincount(codes)).argsort(kind="stable").argsort().clip(max=VOCABULARY_SIZE - 1)
    rows = torch.tensor(ranks[codes]).unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH + 1)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return [(part[:, :-1], part[:, 1:]) for part in rows[:61_128].split([60_000, 128, 1000])]


def build_perceptron(design):
    layers, size = [nn.Flatten()], 14 * 14
    for width in design["layers"]:
        layers += [nn.Linear(size, width), nn.ReLU(), nn.Dropout(design["dropout"])]
        size = width
    return nn.Sequential(*layers, nn.Linear(size, 10))


def build_convolutional(design):
    layers, size = [], 1
    for index, width in enumerate([design["stem"], *design["layers"]]):
        convolution = nn.Conv2d(size, width, 3, 2 if index < 2 else 1, 1, bias=False)
        layers.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
        size = width
    head = nn.Flatten(), nn.Dropout(design["dropout"]), nn.Linear(16 * size, 10)
    return nn.Sequential(*layers, *head)


class Transformer(nn.Module):
    def __init__(self, design):
        super().__init__()
        width, options = design["width"], {"dropout": 0, "batch_first": True, "norm_first": True}
        self.tokens = nn.Embedding(VOCABULARY_SIZE, width)
        self.positions = nn.Embedding(CONTEXT_LENGTH, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, size, **options) for size in design["layers"]
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY_SIZE)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT_LENGTH))

    def forward(self, tokens):
        hidden = self.tokens(tokens) + self.positions.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return self.head(self.norm(hidden)).transpose(1, 2)


@dataclass
class Task:
    """Its score is the error in percent for images, and the loss in nats for text."""

    build_model: Callable
    load_data: Callable
    space: dict
    reference_design: dict
    """A reasonable design, chosen before any search."""

    batch_size: int
    batch_count: int

    @functools.cached_property
    def data(self):
        return self.load_data()

    def create_training(self, design, seed, epochs=EPOCHS):
        """Return the model, and AdamW with a cosine schedule."""
        torch.manual_seed(seed)
        model = self.build_model(design)
        optimizer = torch.optim.AdamW(
            model.parameters(), design["rate"], weight_decay=design["decay"], fused=True
        )
        return model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)

    def train_epoch(self, model, optimizer):
        """Train for one epoch, and return the validation score."""
        inputs, targets = self.data[0]
        model.train()
        for rows in torch.randperm(len(inputs)).split(self.batch_size)[: self.batch_count]:
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        return self.compute_score(model, 1)

    @torch.no_grad()
    def compute_score(self, model, split_index=2):
        inputs, targets = self.data[split_index]
        logits = model.eval()(inputs)
        if inputs.is_floating_point():
            return 100 * (logits.argmax(1) != targets).float().mean().item()
        return functional.cross_entropy(logits, targets).item()

    def train_trial(self, design, context, inherit=False):
        """The search reads only `score`."""
        model, optimizer, scheduler = self.create_training(design, context.seed)
        objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        for _ in evoarch_torch.iterate_epochs(
            context, EPOCHS, inherit=inherit, keep_best=True, **objects
        ):
            yield self.train_epoch(model, optimizer)
            scheduler.step()
        return {"test": self.compute_score(model)}


SETTINGS = {"rate": Float(3e-4, 3e-2, log=True), "decay": Float(1e-3, 1, log=True)}
REFERENCE_SETTINGS = {"rate": 3e-3, "decay": 0.05, "dropout": 0.2}
TASKS = {
    "perceptron": Task(
        build_perceptron,
        functools.partial(split_images, 2500, 1000),
        {"layers": Repeat(Int(16, 128, log=True), 1, 4), "dropout": Float(0, 0.5), **SETTINGS},
        {"layers": [96, 96], **REFERENCE_SETTINGS},
        batch_size=250,
        batch_count=10,
    ),
    "convolutional": Task(
        build_convolutional,
        functools.partial(split_images, 1000, 500),
        {
            "stem": Int(4, 16, log=True),
            "layers": Repeat(Int(4, 24, log=True), 1, 3),
            "dropout": Float(0, 0.5),
            **SETTINGS,
        },
        {"stem": 12, "layers": [20, 20], **REFERENCE_SETTINGS},
        batch_size=125,
        batch_count=8,
    ),
    "transformer": Task(
        Transformer,
        split_text,
        {"width": Int(16, 48, step=8), "layers": Repeat(Int(16, 96, log=True), 1, 3), **SETTINGS},
        {"width": 40, "layers": [80, 80], **REFERENCE_SETTINGS},
        batch_size=24,
        batch_count=5,
    ),
}
