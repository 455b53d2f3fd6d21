"""The models of the benchmark, each with separate training, validation and test data."""

import gzip
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.subnetworks import networks

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
WIKITEXT = Path(os.environ.get("WIKITEXT", "wikitext-2"))
CACHE = Path(os.environ.get("SUBNETWORK_CACHE", "outputs/subnetwork-models"))
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

DATA_SCALE = 4 if DEVICE.type == "cuda" else 1
"""A GPU evaluates and fine-tunes on more data than a CPU."""

SEQUENCE_LENGTH = 128

IMAGE_MODELS = {
    "cnn": networks.create_sequential_cnn,
    "mobile": networks.create_mobile_cnn,
    "resnet18": networks.create_resnet,
    "vit": networks.create_vit,
}
LANGUAGE_MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_NAMES = [*IMAGE_MODELS, "minilm", *LANGUAGE_MODELS]


@dataclass
class Task:
    """Each data set is a pair of inputs and targets."""

    model: nn.Module
    training: tuple
    validation: tuple
    test: tuple
    batch_size: int
    learning_rate: float
    fine_tuning_steps: int
    search_sample_count: int
    calibration_sample_count: int = 1024
    evaluation_count: int = 200
    latest_result: object = None

    @property
    def is_language(self):
        return self.training[1].ndim == 2

    @property
    def example(self):
        return self.training[0][:1]

    def list_batches(self, data, count=None):
        inputs, targets = (tensor[:count].split(self.batch_size) for tensor in data)
        return list(zip(inputs, targets, strict=True))

    @torch.no_grad()
    def measure_quality(self, model, data, count=None):
        """Return the cross-entropy, and the accuracy in percent (of the next token, for text)."""
        totals = torch.zeros(3, device=DEVICE)
        for inputs, targets in self.list_batches(data, count):
            logits, targets = compute_logits(model.eval(), inputs), targets.flatten()
            totals[0] += functional.cross_entropy(logits, targets, reduction="sum")
            totals[1] += 100 * (logits.argmax(1) == targets).sum()
            totals[2] += len(targets)
        return {"loss": float(totals[0] / totals[2]), "accuracy": float(totals[1] / totals[2])}

    def train_model(self, model, step_count=None, learning_rate=None):
        """Train with AdamW and a one-cycle schedule. The batches are the same for every model."""
        step_count = step_count or self.fine_tuning_steps
        learning_rate = learning_rate or self.learning_rate
        torch.manual_seed(0)
        rows = torch.randint(len(self.training[0]), (step_count, self.batch_size)).to(DEVICE)
        optimizer = torch.optim.AdamW(model.train().parameters(), learning_rate)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, step_count)
        for batch in rows:
            inputs, targets = (tensor[batch] for tensor in self.training)
            optimizer.zero_grad()
            functional.cross_entropy(compute_logits(model, inputs), targets.flatten()).backward()
            optimizer.step()
            schedule.step()
        return model.eval()


def compute_logits(model, inputs):
    outputs = model(inputs)
    return getattr(outputs, "logits", outputs).flatten(0, -2).float()


def load_task(name):
    if name == "minilm":
        return load_article_task()
    return load_image_task(name) if name in IMAGE_MODELS else load_language_task(name)


def read_images(prefix):
    def read_array(suffix, header_length):
        data = gzip.decompress((FASHION_MNIST / f"{prefix}-{suffix}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header_length), device=DEVICE)

    images = read_array("images-idx3", 16).reshape(-1, 1, 28, 28) / 127.5 - 1
    return images, read_array("labels-idx1", 8).long()


def load_image_task(name):
    """Train on 55,000 images for three epochs, once. The validation images are among the others."""
    images, labels = read_images("train")
    torch.manual_seed(0)
    model = IMAGE_MODELS[name]().to(DEVICE)
    training, validation = (images[:55_000], labels[:55_000]), (images[-2000:], labels[-2000:])
    test = tuple(tensor[: 2500 * DATA_SCALE] for tensor in read_images("t10k"))
    task = Task(model, training, validation, test, 128, 5e-4, 50, 500 * DATA_SCALE)
    if not (path := CACHE / f"{name}.pt").exists():
        task.train_model(model, 3 * 55_000 // 128, 1e-3 if name == "vit" else 3e-3)
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.eval().load_state_dict(torch.load(path, map_location=DEVICE))
    return task


def load_language_task(name):
    """Split WikiText-2's validation text into training and validation; test on its test text."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    location = CACHE / name if (CACHE / name).exists() else LANGUAGE_MODELS[name]
    tokenizer = AutoTokenizer.from_pretrained(location)
    model = AutoModelForCausalLM.from_pretrained(location, dtype=torch.float32).to(DEVICE).eval()
    model.config.use_cache = False

    def read_sequences(file_name):
        tokens = torch.tensor(tokenizer((WIKITEXT / file_name).read_text())["input_ids"])
        rows = tokens.unfold(0, SEQUENCE_LENGTH + 1, SEQUENCE_LENGTH)
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
        return rows[:, :-1].contiguous().to(DEVICE), rows[:, 1:].contiguous().to(DEVICE)

    inputs, targets = read_sequences("valid.txt")
    training, validation = (inputs[256:], targets[256:]), (inputs[:256], targets[:256])
    test = tuple(tensor[: 16 * DATA_SCALE**2] for tensor in read_sequences("test.txt"))
    return Task(
        *(model, training, validation, test),
        batch_size=4 * DATA_SCALE,
        learning_rate=1e-4,
        fine_tuning_steps=5 * DATA_SCALE,
        search_sample_count=8 * DATA_SCALE,
        calibration_sample_count=256 * DATA_SCALE,
    )


def load_article_task():
    """Assign 32-token passages of WikiText-2's test text to their articles.

    The encoder is pretrained and untuned. Each class is its training passages' mean embedding.
    """
    from transformers import AutoModel, AutoTokenizer

    location = CACHE / "minilm" if (CACHE / "minilm").exists() else ENCODER_NAME
    tokenizer = AutoTokenizer.from_pretrained(location)
    articles = re.split(r"\n = [^=\n]+ = \n \n", (WIKITEXT / "test.txt").read_text())[1:]
    passages = [torch.tensor(ids).unfold(0, 32, 32) for ids in tokenizer(articles)["input_ids"]]
    inputs = torch.cat(passages).to(DEVICE)
    labels = torch.arange(len(passages)).repeat_interleave(torch.tensor(list(map(len, passages))))
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
    training, validation, test = (
        (inputs[rows], labels[rows].to(DEVICE)) for rows in order[:2560].split([1024, 512, 1024])
    )
    encoder = AutoModel.from_pretrained(location, add_pooling_layer=False)
    model = networks.CentroidClassifier(encoder, len(passages)).to(DEVICE).eval()
    model.fit_centroids(*training)
    return Task(model, training, validation, test, 32, 5e-5, 10 * DATA_SCALE, 96 * DATA_SCALE)
