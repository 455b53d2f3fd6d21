"""The search against Torch-Pruning, uniform widths, random search and block removal."""

import copy
import json
import time

import evoarch_torch
from benchmarks.subnetworks import depth_baselines
from benchmarks.subnetworks.tasks import DATA_SCALE
from benchmarks.subnetworks.torch_pruning_baseline import iterate_pruned_models
from evoarch_torch.complexity import count_macs_by_module

IMAGE_FRACTIONS = (0.5, 0.3)
DROPPED_LAYER_FRACTIONS = (1 / 3, 1 / 2)
MAX_GENERATION_COUNT = 40


def print_row(**values):
    print(json.dumps(values), flush=True)


def get_dropped_layer_count(task, limit_index):
    return round(
        len(depth_baselines.list_layers(task.model)) * DROPPED_LAYER_FRACTIONS[limit_index]
    )


def get_mac_fraction(task, limit_index):
    """For a language model, the limit is what remains without a third or half of its layers."""
    if not task.is_language:
        return IMAGE_FRACTIONS[limit_index]
    layer_name = next(
        name
        for name, module in task.model.named_modules()
        if module is depth_baselines.list_layers(task.model)[0]
    )
    macs = count_macs_by_module(task.model, task.example)
    layer_macs = sum(count for name, count in macs.items() if name.startswith(f"{layer_name}."))
    return 1 - get_dropped_layer_count(task, limit_index) * layer_macs / sum(macs.values()) + 1e-9


def search_task(task, limit_index, evaluate=None, **settings):
    """Search for the lowest validation loss."""

    def measure_loss(model):
        return task.measure_quality(model, task.validation, task.search_sample_count)["loss"]

    result = evoarch_torch.search_subnetwork(
        task.model,
        evaluate or measure_loss,
        example_inputs=task.example,
        calibration_data=task.list_batches(task.training),
        calibration_samples=task.calibration_sample_count,
        direction="minimize",
        limits={"macs": f"{100 * get_mac_fraction(task, limit_index)}%"},
        output=False,
        quiet=True,
        **{"budget": {"evaluations": task.evaluation_count}} | settings,
    )
    task.latest_result = result  # lets the next search reuse the analysis
    return result


def report_model(task, method, model, fine_tunes=True, **values):
    macs = evoarch_torch.count_macs(model, task.example)
    values["macs"] = macs / evoarch_torch.count_macs(task.model, task.example)
    values["test"] = task.measure_quality(model, task.test)
    if fine_tunes:
        values["fine_tuned"] = task.measure_quality(task.train_model(model), task.test)
    print_row(method=method, **values)


def measure_search(task, limit_index):
    """Measure the default search, its first design, and both with the other kind of refit."""
    start = time.process_time()
    result = search_task(task, limit_index)
    seconds = time.process_time() - start
    report_model(task, "search", result.build_model(), cpu_seconds=seconds, design=result.best)
    report_model(task, "uniform", result.build_model(result.history[0]), False)
    uniform = json.loads(result.history["genotype"][0])
    report_model(task, "unrefined", result.build_model(result.best | {"refined": False}), False)
    if not task.is_language or DATA_SCALE > 1:  # takes minutes on a CPU
        refined = result.build_model(uniform | {"refined": True})
        report_model(task, "uniform, refined", refined, False)


def measure_random_search(task, limit_index):
    """Measure the best random design, without the two designs that every search starts with."""
    result = search_task(task, limit_index, algorithm="random_search")
    best = result.history[2:].sort("objective")[0]
    report_model(task, "random search", result.build_model(best), False)


def measure_baselines(task, limit_index):
    """Measure the full model and the other methods."""
    fraction = get_mac_fraction(task, limit_index)
    if task.is_language:
        count = get_dropped_layer_count(task, limit_index)
        for method, select_layers in [
            ("greedy removal", depth_baselines.select_layers_greedily),
            ("cosine removal", depth_baselines.select_layers_by_cosine),
        ]:
            with depth_baselines.skip_sub_blocks(task.model, select_layers(task, count)) as model:
                print_row(method=method, macs=fraction, test=task.measure_quality(model, task.test))
    if limit_index == 0:
        report_model(task, "full", copy.deepcopy(task.model))
    # Torch-Pruning's settings are selected on the test data, which favors it.
    best_accuracy = -1
    for setting, model in iterate_pruned_models(task, fraction):
        quality = task.measure_quality(model, task.test)
        print_row(method="Torch-Pruning setting", setting=setting, test=quality)
        if quality["accuracy"] > best_accuracy:
            best_accuracy, best_setting, best_model = quality["accuracy"], setting, model
    report_model(task, "Torch-Pruning", best_model, setting=best_setting)


def measure_depth_search(task, limit_index):
    """Give the depth-only search half the tokens that EvoPress needed to reach its result."""
    objective = depth_baselines.DivergenceObjective(task)
    count, layer_count = (
        get_dropped_layer_count(task, limit_index),
        len(depth_baselines.list_layers(task.model)),
    )
    generation_count = min(MAX_GENERATION_COUNT, int(count * (layer_count - count) / 1.5))
    mask, total, at_best = depth_baselines.run_evopress(
        task.model, objective, count, generation_count
    )
    with depth_baselines.skip_sub_blocks(task.model, mask) as model:
        test = task.measure_quality(model, task.test)
    print_row(method="EvoPress", test=test, tokens=total, tokens_at_best=at_best)

    token_counts = []  # of every forward pass, including the calibration's
    handle = task.model.register_forward_pre_hook(
        lambda _, args: token_counts.append(args[0].numel())
    )
    fidelities = [depth_baselines.SMALL_TOKEN_COUNT, depth_baselines.LARGE_TOKEN_COUNT]
    result = search_task(
        task,
        limit_index,
        lambda model, context: objective.measure_divergence(model, context.fidelity),
        dimensions=["depth"],
        fidelities=fidelities,
        budget={"evaluations": 200},
        callback=lambda _: sum(token_counts) + fidelities[-1] > total / 2,
    )
    handle.remove()
    tokens = sum(token_counts)
    report_model(task, "depth search", result.build_model(), False, tokens=tokens)
