"""Evolves a convolutional network for Fashion-MNIST under a MAC limit, and saves it as a file.

It needs the `torch` extra, and a directory with the data set's four `.gz` files, from
https://github.com/zalandoresearch/fashion-mnist or Debian's `dataset-fashion-mnist`:

    python fashion_mnist.py /usr/share/datasets/fashion-mnist

After an interruption, the same command resumes the search.
"""

import argparse
import functools
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import evoarch
import evoarch_torch
from evoarch import Float, Int, Repeat

EPOCHS, BATCH_SIZE, MAX_MACS = 4, 128, 1e6
SPACE = {
    "stages": [Repeat(Int(8, 64, log=True), 1, 3), Repeat(Int(8, 96, log=True), 1, 3)],
    "dropout": Float(0, 0.5),
    "rate": Float(1e-3, 3e-2, log=True),
}


@functools.cache
def load_images(directory: Path, prefix: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read_array(name: str, header_length: int) -> torch.Tensor:
        data = gzip.decompress((directory / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header_length))

    images = read_array("images-idx3", 16).reshape(-1, 1, 28, 28) / 127.5 - 1
    return images, read_array("labels-idx1", 8).long()


def build_model(design: dict[str, Any]) -> nn.Module:
    """Each stage halves the resolution in its first layer."""
    stages, channels = [], 1
    for widths in design["stages"]:
        stages.append(stage := nn.Sequential())
        for index, width in enumerate(widths):
            convolution = nn.Conv2d(channels, width, 3, 1 if index else 2, 1, bias=False)
            stage.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
            channels = width
    head = nn.Flatten(), nn.Dropout(design["dropout"]), nn.Linear(7 * 7 * channels, 10)
    return nn.Sequential(*stages, *head)


@torch.no_grad()
def compute_accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    predictions = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(1000)])
    return 100 * (predictions == labels).float().mean().item()


def train(
    design: dict[str, Any], context: evoarch.Context, directory: Path, image_count: int
) -> Iterator[float]:
    """Train on `image_count` images, and validate on a fifth as many others."""
    data = load_images(directory, "train")
    images, labels = (tensor[:image_count].to(context.device) for tensor in data)
    validation = [tensor[-image_count // 5 :].to(context.device) for tensor in data]
    torch.manual_seed(context.seed)
    model = build_model(design).to(context.device)
    optimizer = torch.optim.AdamW(model.parameters(), design["rate"])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in evoarch_torch.iterate_epochs(
        context,
        EPOCHS,
        model=model,
        optimizer=optimizer,
        scheduler=scheduler,
        inherit=True,
        keep_best=True,
    ):
        model.train()
        for rows in torch.randperm(image_count).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
        scheduler.step()
        yield compute_accuracy(model, *validation)


def main() -> None:
    parser = argparse.ArgumentParser(description="Evolve a network for Fashion-MNIST.")
    parser.add_argument("directory", type=Path, help="the directory of the data set")
    parser.add_argument("--images", type=int, default=50_000, help="training images, up to 50,000")
    parser.add_argument("--epochs", type=int, default=80, help="the budget of all trials together")
    arguments = parser.parse_args()
    if not 5 <= arguments.images <= 50_000:
        parser.error(f"--images must be from 5 to 50,000, not {arguments.images}.")
    test_images, test_labels = load_images(arguments.directory, "t10k")

    result = evoarch.search(
        functools.partial(train, directory=arguments.directory, image_count=arguments.images),
        SPACE,
        key="accuracy",
        direction="maximize",
        describe=evoarch_torch.describe_model(build_model, test_images[:1]),
        limits={"macs": MAX_MACS},
        budget={"steps": arguments.epochs},
        output="outputs/fashion_mnist",
    )
    print(result)
    model = evoarch_torch.load_model(build_model(result.best), result)
    print(f"test accuracy: {compute_accuracy(model, test_images, test_labels):.2f}%")
    torch.save(model, "fashion_mnist.pt")
    print("saved fashion_mnist.pt; load it with torch.load(path, weights_only=False)")


if __name__ == "__main__":
    main()
