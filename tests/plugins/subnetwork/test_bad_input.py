"""Unusual models get the right result, and invalid arguments a clear error."""

import logging
import re

import pytest

import evoarch_torch
from evoarch import UserError


@pytest.fixture
def mlp(create_model):
    return create_model("mlp")


@pytest.fixture
def messages(caplog):
    """The log. The framework's logger need not propagate to the root logger."""
    logger = logging.getLogger("evoarch.torch")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger.name):
        yield caplog
    logger.removeHandler(caplog.handler)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": {}}, "needs a limit"),
        ({"limits": {"macs": "half"}}, "limits.macs must be a positive number"),
        ({"limits": {"macs": 0.3}}, "For a fraction, write '30%'"),
        ({"limits": {"flops": "30%"}}, "Unknown limit 'flops'"),
        ({"limits": {"latency": "50%"}, "workers": 2}, "workers=2 must be 1"),
        ({"exclude": ["head"]}, "Unknown module in exclude 'head'"),
        ({"exclude": ["*"]}, "Nothing in this Sequential can be cut"),
        ({"dimensions": ["depth"]}, "Nothing in this Sequential can be cut"),
        ({"calibration_data": []}, "calibration_data is empty"),
        ({"calibration_data": ["text"]}, "fails on calibration_data"),
        ({"fidelities": [1, 2]}, "must take a context"),
        ({"config_compatible": True}, "needs a Hugging Face model"),
        ({"evaluate": lambda: 0}, r"must take \(model\)"),
        ({"evaluate": lambda model: float("nan")}, "nan"),
    ],
)
def test_invalid_settings_are_rejected(settings, message, mlp, search_model):
    with pytest.raises(UserError, match=message):
        search_model(*mlp, **settings)


def test_an_impossible_limit_names_the_smallest_size_which_is_then_possible(mlp, search_model):
    with pytest.raises(UserError, match=r"No sub-network meets limits.macs=1%") as caught:
        search_model(*mlp, limits={"macs": "1%"})
    count, percentage = re.search(r"has ([\d,]+) macs, ([\d.]+%)", str(caught.value)).groups()
    model = search_model(*mlp, limits={"macs": percentage}).build_model()
    assert evoarch_torch.count_macs(model, mlp[1]) == int(count.replace(",", ""))


def test_inputs_that_do_not_fit_or_are_not_finite_are_named(mlp, search_model):
    model, inputs = mlp
    with pytest.raises(UserError, match=r"fails on example_inputs \(torch.float32\[128, 3\]\)"):
        search_model(model, inputs[:, :3], lambda model: 0)
    with pytest.raises(UserError, match="NaN or infinite on calibration_data"):
        search_model(model, inputs, calibration_data=inputs.log())


def test_a_path_that_the_example_does_not_take_still_runs(torch, search_model, messages):
    nn = torch.nn

    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Linear(6, 40), nn.ReLU(), nn.Linear(40, 16))
            self.positive, self.negative = nn.Linear(16, 2), nn.Linear(16, 2)

        def forward(self, inputs):
            return (self.positive if inputs.sum() > 0 else self.negative)(self.stem(inputs))

    inputs = torch.rand(64, 6)
    result = search_model(Branching(), inputs)
    assert list(result.best) == ["stem.0 (40 channels)", "refined"]
    assert result.build_model()(-inputs).shape == (64, 2)
    assert "channels of stem.2, because negative has the same width" in messages.text


def test_tied_and_reordered_channels_are_not_cut(torch, search_model, messages):
    nn = torch.nn

    class Reversal(nn.Module):
        def forward(self, inputs):
            return inputs.flip(1)

    layers = [nn.Linear(4, 12), nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(12, 10), Reversal()]
    model = nn.Sequential(*layers, nn.Linear(10, 80), nn.ReLU(), nn.Linear(80, 2))
    model[2].weight = model[1].weight
    result = search_model(model, torch.randn(64, 4))
    subnetwork = result.build_model()
    assert list(result.best) == ["5 (80 channels)", "refined"]
    assert subnetwork[1].weight is subnetwork[2].weight
    assert "has tied weights" in messages.text
    assert "channels of 3, because the smaller model computes a different" in messages.text


@pytest.mark.parametrize("wrapper", ["compile", "parallel", "training", "frozen"])
def test_a_wrapped_model_gives_the_result_of_the_bare_one(wrapper, mlp, search_model, zoo, torch):
    model, inputs = mlp
    expected = search_model(model, inputs).best
    evaluate = zoo.create_evaluation(model, inputs)
    wrapped = {
        "compile": lambda: torch.compile(model),
        "parallel": lambda: torch.nn.DataParallel(model),
        "training": model.train,
        "frozen": lambda: model.requires_grad_(False),
    }[wrapper]()
    with torch.inference_mode():
        result = search_model(wrapped, inputs, evaluate)
    assert result.best == expected and type(result.build_model()) is torch.nn.Sequential
    assert model.training == (wrapper == "training")


def test_an_evaluation_may_change_its_candidate_but_not_the_model(mlp, search_model, zoo, torch):
    model, inputs = mlp
    evaluate = zoo.create_evaluation(model, inputs)

    def evaluate_and_erase(candidate):
        error = evaluate(candidate)
        for parameter in candidate.parameters():
            torch.nn.init.zeros_(parameter)
        return error

    expected = search_model(model, inputs).history["objective"].to_list()
    assert (
        search_model(model, inputs, evaluate_and_erase).history["objective"].to_list() == expected
    )
    with pytest.raises(UserError, match="changed the weights of the full model"):
        search_model(model, inputs, lambda _: evaluate_and_erase(model), calibration_data=inputs)


def test_changed_weights_are_rejected_everywhere(mlp, search_model):
    model, inputs = mlp
    result = search_model(model, inputs, output="search")
    model[2].weight.data[0, 0] += 1e-3
    with pytest.raises(UserError, match="state_dict has changed"):
        search_model(model, inputs, output="search")
    with pytest.raises(UserError, match="other weights"):
        evoarch_torch.load_subnetwork(model, "search")
    with pytest.raises(UserError, match="changed since the search"):
        result.build_model()
    with pytest.raises(UserError, match="holds no sub-network"):
        evoarch_torch.load_subnetwork(model, "elsewhere")
