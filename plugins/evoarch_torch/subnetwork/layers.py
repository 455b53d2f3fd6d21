"""Reading, writing and slicing the weights of each supported layer type."""

from typing import Any

import torch
from torch import Tensor, nn

CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
CHANNELWISE_LAYERS = (
    *BATCH_NORMS,
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.LayerNorm, nn.GroupNorm, nn.PReLU),
)


def is_transposed_linear(module: Any) -> bool:
    """Return whether it is Hugging Face's `Conv1D`: a linear layer that stores (input, output)."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_linear(module: Any) -> bool:
    """Return whether it multiplies the last dimension of its input by a matrix."""
    return isinstance(module, nn.Linear) or is_transposed_linear(module)


def is_depthwise(module: Any) -> bool:
    """Return whether it is a convolution with one filter for each channel."""
    return (
        isinstance(module, CONVOLUTIONS)
        and 1 < module.groups == module.in_channels == module.out_channels
    )


def is_projection(module: Any) -> bool:
    """Return whether it is a linear or convolutional layer that mixes channels."""
    return is_linear(module) or (isinstance(module, CONVOLUTIONS) and not is_depthwise(module))


def is_weight_layer(module: Any) -> bool:
    """Return whether it is a layer that performs MACs with its weights."""
    return is_linear(module) or isinstance(
        module, (*CONVOLUTIONS, nn.MultiheadAttention, nn.RNNBase)
    )


def get_channel_dim(layer: Any) -> int:
    """Return the channel dimension of a weight layer's input and output, counted from the end."""
    return -1 - len(layer.kernel_size) if isinstance(layer, CONVOLUTIONS) else -1


def get_axis_size(layer: Any, axis: str) -> int:
    """Return the number of "input" or "output" channels of a linear or convolutional layer."""
    if isinstance(layer, CONVOLUTIONS):
        return layer.in_channels if axis == "input" else layer.out_channels
    return layer.weight.shape[(axis == "input") != is_transposed_linear(layer)]


def get_dense_weight(layer: Any) -> Tensor:
    """Return a projection's weight as (outputs, inputs, kernel positions).

    The result for a grouped convolution is block-diagonal.
    """
    weight = layer.weight.detach()
    weight = weight.reshape(*weight.shape[:2], -1)
    if (group_count := getattr(layer, "groups", 1)) > 1:
        blocks = weight.unflatten(0, (group_count, -1)).permute(1, 2, 3, 0)
        weight = torch.diag_embed(blocks).permute(3, 0, 4, 1, 2).flatten(2, 3).flatten(0, 1)
    return weight.transpose(0, 1) if _stores_inputs_first(layer) else weight


def set_dense_weight(layer: Any, weight: Tensor) -> None:
    """Set a projection's weight from the form of `get_dense_weight`, and update its sizes."""
    output_count, input_count = weight.shape[:2]
    if _stores_inputs_first(layer):
        weight = weight.transpose(0, 1)
    if (group_count := getattr(layer, "groups", 1)) > 1:
        blocks = weight.unflatten(1, (group_count, -1)).unflatten(0, (group_count, -1))
        weight = blocks.diagonal(dim1=0, dim2=2).permute(3, 0, 1, 2).flatten(0, 1)
    weight = weight.reshape(*weight.shape[:2], *layer.weight.shape[2:])
    set_tensor(layer, "weight", weight)
    if isinstance(layer, CONVOLUTIONS):
        layer.in_channels, layer.out_channels = input_count, output_count
    elif is_transposed_linear(layer):
        layer.nx, layer.nf = input_count, output_count
    else:
        layer.in_features, layer.out_features = input_count, output_count


def set_tensor(module: nn.Module, name: str, values: Tensor) -> None:
    """Replace a parameter or buffer without writing to its memory, which may be shared."""
    previous = getattr(module, name)
    values = values.to(previous.device, previous.dtype).contiguous()
    if isinstance(previous, nn.Parameter):
        values = nn.Parameter(values, previous.requires_grad)
    setattr(module, name, values)


def move_indices(indices: Tensor, target: Tensor) -> Tensor:
    """Copy CPU indices to the device of `target`, without waiting for its queued work."""
    return indices.to(target.device, non_blocking=True)


def slice_tensor(module: nn.Module, name: str, dim: int, indices: Tensor) -> None:
    """Keep `indices` along `dim` of a parameter or buffer, if the module has it."""
    if (tensor := getattr(module, name, None)) is not None:
        set_tensor(module, name, tensor.detach().index_select(dim, move_indices(indices, tensor)))


def slice_layer(layer: Any, axis: str, indices: Tensor) -> None:
    """Keep `indices` of a layer's "input" or "output" channels."""
    if is_projection(layer):
        weight, dim = get_dense_weight(layer), int(axis == "input")
        set_dense_weight(layer, weight.index_select(dim, move_indices(indices, weight)))
        if axis == "output":
            slice_tensor(layer, "bias", 0, indices)
    elif isinstance(layer, nn.Embedding):
        slice_tensor(layer, "weight", 1, indices)
        layer.embedding_dim = len(indices)
    else:
        for name in ("weight", "bias", "running_mean", "running_var"):
            slice_tensor(layer, name, 0, indices)
        _set_channel_count(layer, len(indices))


def _set_channel_count(layer: Any, count: int) -> None:
    if isinstance(layer, CONVOLUTIONS):
        layer.in_channels = layer.out_channels = layer.groups = count
    elif isinstance(layer, nn.LayerNorm):
        layer.normalized_shape = (count, *layer.normalized_shape[1:])
    elif isinstance(layer, nn.GroupNorm):
        if has_removable_norm_groups(layer):
            layer.num_groups = count * layer.num_groups // layer.num_channels
        layer.num_channels = count
    elif isinstance(layer, nn.PReLU):
        layer.num_parameters = count
    else:
        layer.num_features = count


def has_removable_norm_groups(layer: Any) -> bool:
    """Return whether it is a `GroupNorm` with enough groups to be cut by entire groups."""
    return isinstance(layer, nn.GroupNorm) and layer.num_groups >= 4


def _stores_inputs_first(layer: Any) -> bool:
    return is_transposed_linear(layer) or getattr(layer, "transposed", False)
