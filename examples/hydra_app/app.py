"""A PyTorch application on Hydra. `python app.py` trains once, and `python app.py -m` searches."""

import hydra
import torch
from sklearn.datasets import load_digits
from torch import nn


@hydra.main(".", "config", version_base=None)
def main(config) -> float:
    torch.manual_seed(0)
    inputs, labels = map(torch.tensor, load_digits(return_X_y=True))
    inputs, loss = inputs.float() / 16, nn.CrossEntropyLoss()
    model = nn.Sequential(nn.Linear(64, config.width), nn.ReLU(), nn.Linear(config.width, 10))
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    for _ in range(config.epochs):
        for rows in torch.randperm(1200).split(200):
            optimizer.zero_grad()
            loss(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    value = loss(model(inputs[1200:]), labels[1200:]).item()
    print(f"validation loss: {value:.4f}")
    return value


if __name__ == "__main__":
    main()
