"""Properties of the models that are built, over random designs of each kind of architecture."""

import copy
import io

import numpy as np
import pytest

import evoarch_torch

# The numbers of widths and of removable blocks.
GENE_COUNTS = {
    "cnn": (8, 2),
    "unet": (3, 0),
    "mlp": (2, 0),
    "custom_transformer": (2, 1),
    "torch_transformer": (3, 2),
    "gpt2": (4, 3),
    "llama": (4, 3),
    "multi_query_llama": (4, 3),
    "bert": (5, 4),
    "vit": (4, 4),
}


@pytest.fixture(scope="module", params=GENE_COUNTS)
def searched(request, create_model, search_model):
    model, inputs = create_model(request.param)
    state = copy.deepcopy(model.state_dict())
    return request.param, model, inputs, state, search_model(model, inputs)


def list_random_designs(result, count):
    """Include the smallest design, and designs beyond the limit."""
    space, rng = result.job.problem.space, np.random.default_rng(0)
    genotypes = [
        space.smallest_genotype,
        *rng.integers(space.sizes, size=(count, len(space.sizes))),
    ]
    return [(space.design(row), space.descriptors(row[None])) for row in genotypes]


def test_every_expected_part_has_a_gene(searched):
    name, *_, result = searched
    block_count = sum(gene.endswith("(block)") for gene in result.best)
    assert (len(result.best) - block_count - 1, block_count) == GENE_COUNTS[name]


def test_random_designs_have_the_full_output_shape_and_the_predicted_size(searched, zoo):
    _, model, inputs, _, result = searched
    for design, sizes in list_random_designs(result, 3):
        subnetwork = result.build_model(design)
        output = zoo.compute_output(subnetwork, inputs)
        assert output.shape == zoo.compute_output(model, inputs).shape and output.isfinite().all()
        assert evoarch_torch.count_macs(subnetwork, inputs) == sizes["macs"][0]
        assert sum(value.numel() for value in subnetwork.parameters()) == sizes["params"][0]


def test_the_best_model_is_the_evaluated_one_and_the_full_design_is_the_model(searched, zoo):
    _, model, inputs, _, result = searched
    evaluate = zoo.create_evaluation(model, inputs)
    assert evaluate(result.build_model()) == pytest.approx(result.objective, rel=1e-4)
    assert evaluate(result.build_model({})) < 1e-10
    assert (
        0.5 < result.history["macs_fraction"].min() <= result.history["macs_fraction"].max() <= 0.6
    )


def test_fine_tuning_changes_the_subnetwork_but_not_the_model(searched, torch):
    _, model, inputs, state, result = searched
    for design, _ in list_random_designs(result, 1):
        subnetwork = result.build_model(design).train()
        outputs = subnetwork(**inputs) if isinstance(inputs, dict) else subnetwork(inputs)
        getattr(outputs, "logits", outputs).square().mean().backward()
        assert any(value.grad is not None and value.grad.any() for value in subnetwork.parameters())
        with torch.no_grad():
            for value in subnetwork.parameters():
                value += 1
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_a_saved_model_needs_no_evoarch_class_or_hook(searched, torch, zoo):
    _, _, inputs, _, result = searched
    subnetwork = result.build_model(list_random_designs(result, 0)[0][0])
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in subnetwork.modules())
    torch.save(subnetwork, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    assert b"evoarch" not in buffer.getvalue()
    loaded = torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    assert torch.equal(zoo.compute_output(loaded, inputs), zoo.compute_output(subnetwork, inputs))


@pytest.mark.parametrize("searched", ["cnn", "llama"], indirect=True)
def test_the_smallest_design_passes_torch_export(searched, torch, zoo):
    _, _, inputs, _, result = searched
    subnetwork = result.build_model(list_random_designs(result, 0)[0][0])
    if isinstance(inputs, dict):
        inputs = inputs | {"use_cache": False}
        program = torch.export.export(subnetwork, (), inputs)
    else:
        program = torch.export.export(subnetwork, (inputs,))
    expected = zoo.compute_output(subnetwork, inputs)
    torch.testing.assert_close(zoo.compute_output(program.module(), inputs), expected)


@pytest.mark.parametrize("searched", ["gpt2", "llama"], indirect=True)
def test_generation_gives_the_same_tokens_with_and_without_the_cache(searched):
    _, _, inputs, _, result = searched
    settings = {"max_new_tokens": 3, "num_beams": 2, "pad_token_id": 0, "do_sample": False}
    prompt = inputs["input_ids"][:1].clamp(min=3)
    for design, _ in list_random_designs(result, 1):
        subnetwork = result.build_model(design)
        cached = subnetwork.generate(prompt, use_cache=True, **settings)
        assert cached.tolist() == subnetwork.generate(prompt, use_cache=False, **settings).tolist()


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_config_compatible_designs_load_with_from_pretrained(
    name, create_model, search_model, zoo, torch
):
    model, inputs = create_model(name)
    result = search_model(model, inputs, config_compatible=True, limits={"macs": "80%"})
    for index, (design, _) in enumerate(list_random_designs(result, 1)):
        subnetwork = result.build_model(design)
        subnetwork.save_pretrained(f"saved-{index}")
        loaded = type(model).from_pretrained(f"saved-{index}")
        assert loaded.num_parameters() == subnetwork.num_parameters()
        expected = zoo.compute_output(subnetwork, inputs)
        torch.testing.assert_close(zoo.compute_output(loaded, inputs), expected)
        if index == 0:
            assert loaded.config.num_hidden_layers == 1
    assert model.config.num_hidden_layers == 2


def test_a_bfloat16_model_has_the_same_genes_and_keeps_its_dtype(create_model, search_model, torch):
    model, inputs = create_model("custom_transformer")
    result = search_model(model.bfloat16(), inputs.bfloat16())
    assert len(result.best) - 1 == sum(GENE_COUNTS["custom_transformer"])
    assert {value.dtype for value in result.build_model().parameters()} == {torch.bfloat16}
