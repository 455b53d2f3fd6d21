"""A model that grows by inherited weights computes what its parent did."""

import itertools

import pytest


@pytest.fixture
def inherit(torch):
    """Returns the child's output error as a fraction of the spread of its parent's outputs."""
    from evoarch_torch.weights.alignment import describe_structure
    from evoarch_torch.weights.transfer import transfer_weights

    def inherit(parent, child, inputs):
        for parameter in parent.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        for _ in range(50):  # for the batch norms' running statistics
            parent(inputs)
        assert transfer_weights(child, parent.state_dict(), describe_structure(parent))
        child(inputs).square().sum().backward()
        assert child.training and all(x.grad.any() for x in child.parameters() if x.ndim > 1)
        expected = parent(inputs)
        return ((child(inputs) - expected).std() / expected.std()).item()

    torch.manual_seed(0)
    return inherit


def build_perceptron(widths):
    from torch import nn

    pairs = itertools.pairwise([7, *widths])
    layers = [layer for sizes in pairs for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 3))


def build_convolutional(blocks):
    from torch import nn

    layers, channels = [], 2
    for width, kernel in blocks:
        convolution = nn.Conv2d(channels, width, kernel, padding="same")
        layers.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
        channels = width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * 25, 3))


def build_residual(activations):
    """The blocks differ only in their activations, and the sum is outside them."""
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(
                nn.Sequential(
                    nn.Linear(7, 9), getattr(nn, name)(), nn.Linear(9, 7), nn.BatchNorm1d(7)
                )
                for name in activations
            )

        def forward(self, inputs):
            for block in self.blocks:
                inputs = inputs + block(inputs)
            return inputs

    return Network()


def build_transformer(hidden_sizes):
    from torch import nn

    options = {"dropout": 0, "batch_first": True, "norm_first": True}
    layers = (nn.TransformerEncoderLayer(8, 2, size, **options) for size in hidden_sizes)
    return nn.Sequential(*layers, nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("build", "shape", "parent", "child", "max_error"),
    [
        (build_perceptron, [7], [12, 8], [20, 11], 1e-5),
        (build_perceptron, [7], [12, 8], [12, 12, 8], 0.03),
        (build_perceptron, [7], [12, 8], [18, 12, 8], 0.03),
        (build_perceptron, [7], [12, 8], [12, 8, 16], 0.03),
        (build_convolutional, [2, 5, 5], [(4, 3), (6, 1)], [(7, 5), (9, 3)], 1e-5),
        (build_convolutional, [2, 5, 5], [(4, 3), (6, 5)], [(4, 3), (4, 3), (6, 5)], 0.03),
        (build_residual, [7], ["ReLU", "Tanh"], ["GELU", "ReLU", "Tanh"], 0.03),
        (build_residual, [7], ["ReLU", "Tanh"], ["ReLU", "ELU", "ELU", "Tanh", "Tanh"], 0.03),
        (build_transformer, [4, 8], [16, 24], [12, 16, 24], 0.03),
        (build_transformer, [4, 8], [16, 24], [20, 32], 1e-5),
    ],
)
def test_growing_keeps_the_function(torch, inherit, build, shape, parent, child, max_error):
    assert inherit(build(parent), build(child), torch.randn(32, *shape)) < max_error


def test_shrinking_cuts_tensors_and_keeps_the_later_layers(torch, inherit):
    parent, child = build_perceptron([12, 30, 12, 8]), build_perceptron([10, 12, 8])
    inherit(parent, child, torch.randn(32, 7))
    assert torch.equal(child[0].weight, parent[0].weight[:10])
    assert torch.equal(child[4].weight, parent[6].weight)
    assert torch.equal(child[6].weight, parent[8].weight)


def test_attention_is_widened_head_by_head(torch):
    from evoarch_torch.weights.alignment import describe_structure
    from evoarch_torch.weights.transfer import transfer_weights

    parent, child = torch.nn.MultiheadAttention(4, 2), torch.nn.MultiheadAttention(6, 2)
    transfer_weights(child, parent.state_dict(), describe_structure(parent))
    rows = [row for row in range(18) if row % 3 < 2]
    assert torch.equal(child.in_proj_weight[rows, :4], parent.in_proj_weight)
    assert torch.equal(child.out_proj.weight[:4, [0, 1, 3, 4]], parent.out_proj.weight)
