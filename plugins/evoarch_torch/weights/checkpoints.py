"""Saves and restores the optimizer, the scheduler and the other objects of a training."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from evoarch import UserError


class TrainingObjects:
    """Objects with a `state_dict`, and random number generators, by name."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects = {name: value for name, value in objects.items() if value is not None}
        self._initial_states = {
            name: copy.deepcopy(_get_state(name, value))
            for name, value in self._objects.items()
            if not isinstance(value, nn.Module)
        }
        """As the training function built them, from the design."""

    def capture_states(self) -> dict[str, Any]:
        return {
            name: (type(value).__name__, self._initial_states.get(name), _get_state(name, value))
            for name, value in self._objects.items()
        }

    def restore_states(self, saved: Mapping[str, Any], has_same_shapes: bool = True) -> None:
        """Restore what `capture_states` returned, in this trial or in one with other settings.

        Args:
            saved: The captured states.
            has_same_shapes: Whether the model's tensors have the shapes that they had then. If
                not, modules and the optimizers' moments keep their initial state.
        """
        for name, value in self._objects.items():
            type_name, initial_state, state = saved.get(name, (None, None, None))
            if type_name != type(value).__name__:
                continue
            if not has_same_shapes and isinstance(value, torch.optim.Optimizer):
                state = state | {"state": {}}
            if has_same_shapes or not isinstance(value, nn.Module):
                _set_state(
                    value, merge_states(initial_state, state, self._initial_states.get(name))
                )


def merge_states(old_initial: Any, current: Any, new_initial: Any) -> Any:
    """Combine the progress of a training with new settings, as a three-way merge.

    What the new design sets differently takes its new value. A float that training has changed
    too, such as a learning rate under a scheduler, is scaled by the ratio of the initial values.
    """
    values = (old_initial, current, new_initial)
    if all(isinstance(value, dict) for value in values):
        if old_initial.keys() != new_initial.keys():
            return new_initial
        merged = copy.copy(current)
        for key in old_initial.keys() & current.keys():
            merged[key] = merge_states(*(value[key] for value in values))
        return merged
    if all(type(value) in (list, tuple) for value in values) and len(set(map(len, values))) == 1:
        return type(current)(map(merge_states, *values))
    if isinstance(new_initial, list):
        return new_initial if current == old_initial else current
    if not isinstance(new_initial, int | float | str) or old_initial == new_initial:
        return current
    if current == old_initial:
        return new_initial
    is_scalable = old_initial and all(isinstance(value, float) for value in values)
    return current * new_initial / old_initial if is_scalable else current


def _get_state(name: str, value: Any) -> Any:
    """A NumPy generator's state is wrapped in an array, so that it is never merged."""
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return np.array(value.bit_generator.state, object)
    if not (hasattr(value, "state_dict") and hasattr(value, "load_state_dict")):
        raise UserError(
            f"iterate_epochs cannot save {name}={value!r}. Pass objects that have state_dict and "
            "load_state_dict, or random number generators of PyTorch or NumPy."
        )
    return value.state_dict()


def _set_state(value: Any, state: Any) -> None:
    if isinstance(value, torch.Generator):
        value.set_state(state)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = state.item()
    else:
        value.load_state_dict(state)
