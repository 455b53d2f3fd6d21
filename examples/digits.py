"""Trains NAS-Bench-201 cells, in a small network, on scikit-learn's 8×8 digits.

It needs the `torch` extra. Run it from this directory: `python digits.py`. After an
interruption, the same command resumes the search.
"""

import functools

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch.nn.functional import cross_entropy

import evoarch
from evoarch_nasbench201.network import network

EPOCHS, BATCH_SIZE = 4, 64


@functools.cache
def load_splits() -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 8 - 1, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    train, rest = train_test_split(range(len(labels)), train_size=0.4, random_state=0)
    indices = {"train": train, "validation": rest[::2], "test": rest[1::2]}
    return {name: (images[rows], labels[rows]) for name, rows in indices.items()}


def build_model(design: dict[str, str]) -> torch.nn.Module:
    return network(design, in_channels=1, channels=8, cells_per_stage=1)


@torch.no_grad()
def compute_accuracy(model: torch.nn.Module, split: str, device: str = "cpu") -> float:
    images, labels = load_splits()[split]
    return (model.eval()(images.to(device)).argmax(dim=1).cpu() == labels).float().mean().item()


def train(design: dict[str, str], context: evoarch.Context) -> float:
    torch.manual_seed(context.seed)
    model = build_model(design).to(context.device)
    images, labels = (tensor.to(context.device) for tensor in load_splits()["train"])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH_SIZE):
            optimizer.zero_grad()
            cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    torch.save(model.state_dict(), context.folder / "weights.pt")
    return compute_accuracy(model, "validation", context.device)


def main(evaluations: int = 40, workers: int = 2) -> float:
    budget = {"evaluations": evaluations}
    result = evoarch.search(
        train,
        "nasbench201",
        direction="maximize",
        budget=budget,
        workers=workers,
        output="outputs/digits",
    )
    print(result)
    assert result.best_folder
    best_model = build_model(result.best)
    best_model.load_state_dict(torch.load(result.best_folder / "weights.pt", map_location="cpu"))
    return compute_accuracy(best_model, "test")


if __name__ == "__main__":
    print(f"The winner's test accuracy: {main():.1%}")
