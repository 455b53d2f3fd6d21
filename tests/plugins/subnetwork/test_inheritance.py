"""The inherited weights and the size counts, against independent calculations."""

import json

import pytest

import evoarch_torch


@pytest.mark.parametrize("kind", ["linear", "convolution", "flattened"])
def test_duplicated_channels_are_removed_first_and_at_no_loss(kind, torch, search_model):
    """Half of the channels are multiples of the others, so half of the width is exact."""
    torch.manual_seed(0)
    nn = torch.nn
    if kind == "linear":
        model, inputs = [nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 4)], torch.randn(1024, 12)
    else:
        last = (
            [nn.Conv2d(16, 4, 3, 2, 1)]
            if kind == "convolution"
            else [nn.Flatten(), nn.Linear(144, 4)]
        )
        model, inputs = [nn.Conv2d(3, 16, 3), nn.ReLU(), *last], torch.randn(1024, 3, 5, 5)
    model = nn.Sequential(*model).requires_grad_(False)
    model[0].weight[8:], model[0].bias[8:] = 3 * model[0].weight[:8], 3 * model[0].bias[:8]
    result = search_model(model, inputs, limits={"macs": "50%"}, evaluations=1)
    assert result.best == {"0 (16 channels)": 8, "refined": False}
    assert result.objective < 1e-3 * model(inputs).var()


def test_the_refit_reaches_the_error_of_least_squares(torch, search_model):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(6, 20), nn.Tanh(), nn.Linear(20, 3)).requires_grad_(False)
    inputs = 2 * torch.randn(1024, 6) + 1
    result = search_model(model, inputs, limits={"macs": "30%"}, evaluations=1)
    hidden = torch.cat([result.build_model()[:2](inputs), torch.ones(1024, 1)], dim=1).double()
    targets = model(inputs).double()
    residuals = hidden @ torch.linalg.lstsq(hidden, targets).solution - targets
    assert result.objective == pytest.approx(float(residuals.square().mean()), rel=0.02)


def test_batch_norm_statistics_match_the_subnetwork(torch, zoo, search_model):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        *(zoo.create_conv_unit(inputs, 12) for inputs in (3, 12, 12)), torch.nn.Conv2d(12, 2, 1)
    )
    inputs = torch.randn(256, 3, 6, 6)
    torch.optim.swa_utils.update_bn([inputs], model)
    subnetwork = search_model(model.eval(), inputs, None, 2, limits={"macs": "30%"}).build_model()
    norm = subnetwork[2][1]
    mean, variance = norm.running_mean.clone(), norm.running_var.clone()
    torch.optim.swa_utils.update_bn([inputs], subnetwork)
    assert ((mean - norm.running_mean).abs() < 0.1 * variance.sqrt()).all()
    torch.testing.assert_close(variance, norm.running_var, rtol=0.15, atol=0)


def test_a_removed_branch_leaves_its_mean_output(create_model, search_model, torch):
    model, inputs = create_model("cnn")
    subnetwork = search_model(model, inputs).build_model({"branch (block)": False})
    features = model.block(model.stem(inputs))
    expected = model.branch(features).mean((0, 2, 3), keepdim=True).expand_as(features)
    torch.testing.assert_close(subnetwork.branch(features), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_macs_equal_the_textbook_formulas(device, torch):
    nn = torch.nn
    with torch.device(device):
        convolution, encoder = (
            nn.Conv2d(4, 6, 3, groups=2),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        )
        recurrent, tokens = nn.LSTM(8, 3), torch.zeros(2, 5, 8)
        images = torch.zeros(2, 4, 7, 7)
    assert evoarch_torch.count_macs(convolution, images) == 2 * 25 * 6 * 2 * 9
    assert evoarch_torch.count_macs(encoder, tokens) == 10 * (4 * 64 + 2 * 5 * 8 + 2 * 8 * 16)
    assert evoarch_torch.count_macs(recurrent, tokens) == 10 * 4 * 3 * (8 + 3)
    assert evoarch_torch.count_parameters(convolution) == 6 * 2 * 9 + 6
    assert encoder.training and all(value.requires_grad for value in encoder.parameters())


@pytest.mark.parametrize("name", ["cnn", "llama"])
def test_the_last_trial_refines_the_best_design_and_lowers_its_error(
    name, create_model, search_model
):
    model, inputs = create_model(name)
    result = search_model(model, inputs, evaluations=3)
    unrefined = result.history[:2].sort("objective").row(0, named=True)
    assert result.best == json.loads(unrefined["genotype"]) | {"refined": True}
    assert result.objective < 0.8 * unrefined["objective"]


def test_the_sequential_refit_leaves_excluded_and_tied_weights(create_model, search_model, torch):
    model, inputs = create_model("multi_query_llama")
    result = search_model(model, inputs, exclude="*.1.mlp", limits={"macs": "80%"})
    refined = result.build_model(result.best | {"refined": True})
    assert refined.lm_head.weight is refined.model.embed_tokens.weight
    for name in ("lm_head", "model.layers.1.mlp"):
        expected = model.get_submodule(name).state_dict()
        torch.testing.assert_close(
            refined.get_submodule(name).state_dict(), expected, rtol=0, atol=0
        )
