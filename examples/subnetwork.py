"""Cut a trained CNN to 30% of its MACs without training it again. Needs the extra `torch`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import evoarch_torch


def create_conv_unit(input_count, output_count, stride=1):
    convolution = nn.Conv2d(input_count, output_count, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU())


class ResidualBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(create_conv_unit(width, width), create_conv_unit(width, width))

    def forward(self, features):
        return features + self.body(features)


def measure_accuracy(model, rows):
    with torch.no_grad():
        return (model(images[rows]).argmax(1) == labels[rows]).float().mean().item()


# Train a model. Normally you would load yours.
torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
labels = torch.tensor(digits.target)
training, validation, test = torch.randperm(len(images)).split([1000, 300, 497])
model = nn.Sequential(
    *(create_conv_unit(1, 16), ResidualBlock(16)),
    *(create_conv_unit(16, 32, stride=2), ResidualBlock(32), ResidualBlock(32)),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
)
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
for rows in training.split(50) * 8:
    optimizer.zero_grad()
    cross_entropy(model(images[rows]), labels[rows]).backward()
    optimizer.step()
optimizer.zero_grad()
model.eval()


@torch.no_grad()
def evaluate(candidate):
    return cross_entropy(candidate(images[validation]), labels[validation])


result = evoarch_torch.search_subnetwork(
    model,
    evaluate,
    example_inputs=images[:1],
    calibration_data=images[training],
    direction="minimize",
    limits={"macs": "30%"},
    output="outputs/digits-subnetwork",
)
for name, network in [("full", model), ("small", result.build_model())]:
    macs = evoarch_torch.count_macs(network, images[:1])
    print(f"{name}: {macs:,} MACs, test accuracy {measure_accuracy(network, test):.1%}")
