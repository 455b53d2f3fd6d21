"""Torch-Pruning's own pruner at the same MACs, in each of its usual settings."""

import copy
import itertools
import sys
import warnings

import torch
import torch_pruning
from torch import nn
from torch.nn import functional

from benchmarks.subnetworks.tasks import compute_logits
from evoarch_torch import count_macs

IMPORTANCES = {
    "L2": torch_pruning.importance.GroupMagnitudeImportance,
    "Taylor": torch_pruning.importance.GroupTaylorImportance,
    "LAMP": torch_pruning.importance.LAMPImportance,
}
CALIBRATION_BATCH_COUNT = 8
MAC_TOLERANCE = 0.005
MLP_INPUT_NAMES = ("fc1", "intermediate.dense", "c_fc", "gate_proj", "up_proj")
ATTENTION_INPUT_NAMES = ("q_proj", "k_proj", "v_proj", "query", "key", "value")


def iterate_pruned_models(task, fraction):
    """Yield each setting's name and model. No model has fewer MACs than the limit allows."""
    model = convert_transposed_linears(copy.deepcopy(task.model))
    batches = task.list_batches(task.training)[:CALIBRATION_BATCH_COUNT]
    for inputs, targets in batches:
        functional.cross_entropy(compute_logits(model, inputs), targets.flatten()).backward()
    scopes = ["uniform", "global"]
    if any(name.endswith(ATTENTION_INPUT_NAMES) for name, _ in model.named_modules()):
        scopes += ["uniform with heads"] + ["global with heads"] * (not task.is_language)
    for importance, scope in itertools.product(IMPORTANCES, scopes):
        name = f"{importance}, {scope}"
        try:
            pruned = prune_to_fraction(task, model, fraction, importance, scope)
        except RuntimeError as error:
            print(f"Torch-Pruning ({name}) gives a model that fails: {error}", file=sys.stderr)
            continue
        if pruned is None:
            continue
        yield name, pruned
        if any(isinstance(module, nn.BatchNorm2d) for module in pruned.modules()):
            pruned = copy.deepcopy(pruned)
            torch.optim.swa_utils.update_bn(batches, pruned)
            yield f"{name}, batch norm re-estimated", pruned.eval()


def prune_to_fraction(task, model, fraction, importance, scope):
    """Find the pruning ratio by the secant method. Ties and errors favor Torch-Pruning."""
    full_macs = count_macs(model, task.example)
    low, high, best = (0.0, 1.0), None, None
    ratio = 1 - fraction
    for _ in range(8):
        pruned = prune_model(task, model, ratio, importance, scope)
        achieved = count_macs(pruned, task.example) / full_macs
        if achieved >= fraction:
            low, best = (ratio, achieved), pruned
            if achieved <= fraction + MAC_TOLERANCE:
                break
        else:
            high = (ratio, achieved)
        first, second = (low, high) if high else ((0.0, 1.0), low)
        slope = (second[1] - first[1]) / (second[0] - first[0])
        target = fraction + MAC_TOLERANCE / 2
        ratio = min(0.95, first[0] + (target - first[1]) / min(slope, -1e-3))
    return best if low[1] <= fraction + 0.08 else None


def prune_model(task, model, ratio, importance, scope):
    pruned = copy.deepcopy(model)
    for parameter, source in zip(pruned.parameters(), model.parameters(), strict=True):
        parameter.grad = source.grad
    layers = {n: m for n, m in pruned.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    ignored, settings = [list(layers.values())[-1]], {}
    if hasattr(pruned, "config"):
        # Transformers keep their residual width. Heads are pruned where Torch-Pruning can.
        inner = MLP_INPUT_NAMES
        if scope.endswith("heads"):
            inner += ATTENTION_INPUT_NAMES
            head_size = pruned.config.hidden_size // pruned.config.num_attention_heads
            projections = [
                layer for name, layer in layers.items() if name.endswith(ATTENTION_INPUT_NAMES)
            ]
            settings = {
                "num_heads": {layer: layer.out_features // head_size for layer in projections},
                "prune_num_heads": True,
                "prune_head_dims": False,
                "head_pruning_ratio": ratio,
            }
        ignored = [layer for name, layer in layers.items() if not name.endswith(inner)]
    with warnings.catch_warnings(action="ignore"):
        torch_pruning.pruner.BasePruner(
            pruned,
            task.example if task.example.is_floating_point() else task.example[:, :8],
            IMPORTANCES[importance](),
            global_pruning=scope.startswith("global"),
            pruning_ratio=ratio,
            ignored_layers=ignored,
            forward_fn=compute_logits,
            **settings,
        ).step()
    for module in pruned.modules():
        if hasattr(module, "all_head_size"):  # ViT in older versions of Transformers
            module.all_head_size = module.query.out_features
    pruned.zero_grad()
    return pruned.eval()


def convert_transposed_linears(model):
    """Replace GPT-2's `Conv1D`, which Torch-Pruning does not know, by `nn.Linear`."""
    for name, module in list(model.named_modules()):
        if type(module).__name__ == "Conv1D":
            linear = nn.Linear(*module.weight.shape, device=module.weight.device)
            linear.load_state_dict({"weight": module.weight.T, "bias": module.bias})
            model.set_submodule(name, linear)
    return model
