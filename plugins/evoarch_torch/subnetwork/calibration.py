"""Calibration data: reading it, and dividing it into batches of a bounded size."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from evoarch import UserError
from evoarch_torch.model_inputs import ModelInputs, get_device, list_tensors, to_model_inputs
from evoarch_torch.subnetwork.models import copy_shared_parameters, copy_structure
from evoarch_torch.subnetwork.verification import describe_error

TOKENS_PER_SAMPLE = 32
"""A sequence of token IDs counts as one sample for each this many tokens."""

BATCH_SIZE = 16


class Calibration:
    """The example inputs and the calibration batches, on the model's device."""

    def __init__(self, model: nn.Module, example_inputs: Any) -> None:
        self._model = model
        self.example = to_model_inputs(example_inputs).map_tensors(
            lambda tensor: tensor.detach().to(get_device(model), copy=True)
        )
        self.batches: list[ModelInputs] = []
        if not list_tensors(self.example):
            raise UserError(
                "example_inputs must be a tensor, or a tuple or dict of the model's arguments "
                f"with a tensor in it, not a {type(example_inputs).__name__}."
            )
        if not list_tensors(outputs := self._check_inputs(self.example, "example_inputs")):
            raise UserError("The model must return a tensor, or a tuple or dict with tensors.")
        self.has_token_outputs = _has_tokens(self.example) and get_main_output(outputs).ndim == 3
        self._is_batch_first = self._detect_batch_first(self.example)

    @property
    def trace_inputs(self) -> ModelInputs:
        """The smallest part of the example inputs that still has a batch dimension."""
        return _slice_rows(self.example, 0, 2) if self._is_batch_first else self.example

    def read_batches(self, data: Any, sample_count: int) -> None:
        """Read up to `sample_count` samples. A shuffling loader gives the same ones each time."""
        if isinstance(data, Tensor | Mapping | ModelInputs):
            data = [data]
        if not isinstance(data, Iterable) or isinstance(data, str):
            raise UserError(f"calibration_data must be an iterable of batches, not {data!r:.80}.")
        with _fix_random_seed():
            batches = (self._select_inputs(batch) for batch in data)
            chunks = (chunk for batch in batches for chunk in self._split_batch(batch, BATCH_SIZE))
            self.batches = [
                chunk.map_tensors(self._copy_like_example)
                for chunk in _take_samples(chunks, sample_count)
            ]
        if not self.batches:
            raise UserError("calibration_data is empty. If it is an iterator, it may be exhausted.")
        by_signature = {
            tuple((tensor.dtype, tensor.ndim) for tensor in list_tensors(batch)): batch
            for batch in self.batches
        }
        for batch in by_signature.values():
            self._check_inputs(batch, "calibration_data")
        self.batches = list(self._merge_batches(self.batches, BATCH_SIZE))

    def record_batches(self, evaluate: Callable[[nn.Module], Any], sample_count: int) -> None:
        """Read the batches that `evaluate` passes to the model, or else the example inputs."""
        recorded: list[ModelInputs] = []

        def record_inputs(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            is_cached = any(hasattr(value, "get_seq_length") for value in kwargs.values())
            if not is_cached:
                recorded.append(ModelInputs(args, kwargs))
            if sum(map(count_samples, recorded)) >= sample_count:
                raise _EnoughSamples

        model = copy_structure(self._model)
        copy_shared_parameters(model, self._model)
        model.register_forward_pre_hook(record_inputs, with_kwargs=True)
        with _fix_random_seed(), suppress(_EnoughSamples):
            evaluate(model)
        self.read_batches(recorded or [self.example], sample_count)

    def take_batches(self, sample_count: int, batch_size: int) -> list[ModelInputs]:
        """Return the first `sample_count` samples, in batches of about `batch_size`."""
        chunks = (chunk for batch in self.batches for chunk in self._split_batch(batch, batch_size))
        return list(self._merge_batches(_take_samples(chunks, sample_count), batch_size))

    def _select_inputs(self, batch: Any) -> ModelInputs:
        """Take what the example inputs have from a batch, which may also hold labels."""
        if isinstance(batch, ModelInputs):
            kwargs = {key: value for key, value in batch.kwargs.items() if key != "labels"}
            return ModelInputs(batch.args, kwargs)
        args, kwargs = self.example
        if isinstance(batch, Mapping):
            if kwargs:
                return ModelInputs((), {key: batch[key] for key in kwargs if key in batch})
            if isinstance(args[0], Mapping):
                return ModelInputs((batch,), {})
            main_input = getattr(self._model, "main_input_name", None)
            batch = [batch[main_input]] if main_input in batch else list(batch.values())
        values = to_model_inputs(batch).args
        if kwargs:
            return ModelInputs((), dict(zip(kwargs, values, strict=False)))
        return ModelInputs(values[: len(args)], {})

    def _split_batch(self, batch: ModelInputs, batch_size: int) -> Iterator[ModelInputs]:
        if not self._is_batch_first or not (row_count := _count_rows(batch)):
            yield batch
            return
        step = max(1, int(batch_size * row_count / count_samples(batch)))
        for start in range(0, row_count, step):
            yield _slice_rows(batch, start, start + step)

    def _merge_batches(
        self, batches: Iterable[ModelInputs], batch_size: int
    ) -> Iterator[ModelInputs]:
        """Concatenate consecutive batches of equal shapes, up to `batch_size` samples."""
        if not self._is_batch_first:
            yield from batches
            return
        for _, similar in itertools.groupby(batches, _get_row_shapes):
            while pending := list(_take_samples(similar, batch_size)):
                columns = zip(*map(list_tensors, pending), strict=True)
                yield pending[0].map_tensors(lambda _, rest=columns: torch.cat(next(rest)))  # type: ignore[misc]

    def _detect_batch_first(self, inputs: ModelInputs) -> bool:
        """Return whether doubling the inputs' first dimension repeats the output."""
        if not _count_rows(inputs):
            return False
        try:
            inputs = _slice_rows(inputs, 0, 2)
            doubled = inputs.map_tensors(lambda tensor: torch.cat([tensor, tensor]))
            single, double = (get_main_output(self._run_model(x)) for x in (inputs, doubled))
            return bool((torch.cat([single, single]) - double).norm() <= 0.05 * double.norm())
        except Exception:
            return False

    def _copy_like_example(self, tensor: Tensor) -> Tensor:
        """Copy to the model's device, and to the example's floating-point type if it has one."""
        dtypes = {x.dtype for x in list_tensors(self.example) if x.is_floating_point()}
        dtype = dtypes.pop() if len(dtypes) == 1 and tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(get_device(self._model), dtype, copy=True)

    @torch.no_grad()
    def _run_model(self, inputs: ModelInputs) -> Any:
        return inputs.map_tensors(torch.clone).run_model(self._model)

    def _check_inputs(self, inputs: ModelInputs, parameter_name: str) -> Any:
        try:
            return self._run_model(inputs)
        except Exception as error:
            shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in list_tensors(inputs))
            raise UserError(
                f"The model fails on {parameter_name} ({shapes}): {describe_error(error)}\n"
                "A batch is a tensor, a tuple of positional arguments or a dict of keyword "
                "arguments, with the batch dimension. example_inputs must not include labels."
            ) from error


class _EnoughSamples(BaseException):
    """Ends the user's evaluation early."""


def get_main_output(outputs: Any) -> Tensor:
    """Return the logits of a Hugging Face model, or else the largest output, as float32."""
    logits = getattr(outputs, "logits", None)
    tensors = list_tensors(outputs if logits is None else logits)
    return max(tensors, key=lambda tensor: (tensor.is_floating_point(), tensor.numel())).float()


def count_samples(batch: ModelInputs) -> float:
    """Count the rows of a batch, with long token sequences counting as several."""
    first = next((tensor for tensor in list_tensors(batch) if tensor.ndim), torch.zeros(1))
    return max(len(first), first.numel() / TOKENS_PER_SAMPLE * _has_tokens(batch))


def _has_tokens(batch: ModelInputs) -> bool:
    return any(
        first.ndim == 2 and not first.is_floating_point() for first in list_tensors(batch)[:1]
    )


def _take_samples(batches: Iterable[ModelInputs], sample_count: float) -> Iterator[ModelInputs]:
    for batch in batches:
        yield batch
        if (sample_count := sample_count - count_samples(batch)) <= 0:
            return


def _count_rows(batch: ModelInputs) -> int:
    """Return the first dimension that all tensors have in common, or else 0."""
    lengths = {len(tensor) if tensor.ndim else 0 for tensor in list_tensors(batch)}
    return lengths.pop() if len(lengths) == 1 else 0


def _get_row_shapes(batch: ModelInputs) -> Any:
    return [tensor.shape[1:] for tensor in list_tensors(batch)] if _count_rows(batch) else object()


def _slice_rows(batch: ModelInputs, start: int, end: int) -> ModelInputs:
    return batch.map_tensors(lambda tensor: tensor[start:end])


@contextmanager
def _fix_random_seed() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
