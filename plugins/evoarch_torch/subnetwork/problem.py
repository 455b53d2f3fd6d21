"""The `subnetwork` problem."""

import copy
import importlib.util
import logging
import pkgutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from evoarch import About, Budget, Genotypes, Objective, Presets, Space, UserError, option
from evoarch.identity import digest, prefer_folder
from evoarch.options import REQUIRED
from evoarch.problem import NamedObjectives
from evoarch.training import TrainingProblem
from evoarch_torch.subnetwork.limits import SIZE_METRICS, parse_limits
from evoarch_torch.subnetwork.space import EXACT_METRICS, SubnetworkSpace

if TYPE_CHECKING:
    from evoarch_torch.subnetwork.task import Evaluator, SubnetworkTask

logger = logging.getLogger("evoarch.torch")

FRONT_POSITIONS = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1)
"""Where the first designs lie between the smallest and the largest, if a size is an objective."""


@dataclass
class SubnetworkProblem(NamedObjectives, TrainingProblem):
    """The best sub-network of a trained PyTorch model, with inherited weights."""

    model: Any = option(REQUIRED, "the model, or module:function that returns it")
    objective: Any = option(REQUIRED, "from a model to a number or a dict, as module:function")
    example_inputs: Any = option(REQUIRED, "one batch, or module:function that returns it")
    calibration_data: Any = option(
        None, "batches, or module:function that returns them; by default those of the objective"
    )
    calibration_samples: int = option(1024, "samples to read; 32 tokens count as one", low=1)
    limits: dict[str, Any] = option({}, "macs, params or latency: a number, or such as 30%")
    key: list[str] = option(["score"], "the objectives: returned metrics, macs, params or latency")
    dimensions: list[Literal["width", "depth"]] = option(["width", "depth"], "what may be cut")
    exclude: list[str] = option([], "names or glob patterns of modules that stay as they are")
    round_to: int = option(1, "channel counts are multiples of this", low=1)
    config_compatible: bool = option(False, "only designs that a Hugging Face config describes")

    def setup(self, spaces: Mapping[str, Callable[[], Space]]) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "torch_pruning"))):
            raise UserError(
                "problem=subnetwork needs PyTorch and Torch-Pruning: the extra `torch`."
            )
        from evoarch_torch.subnetwork.task import Evaluator, SubnetworkTask

        self.size_limits = parse_limits(self.limits)
        size_objectives = [name for name in SIZE_METRICS if name in self._get_base_metrics()]
        metric_names = [
            name for name in self.key if name.removesuffix("_fraction") not in SIZE_METRICS
        ]
        evaluator = Evaluator(_resolve_reference(self.objective, "objective"))
        self._validate_options(evaluator, metric_names, size_objectives)
        self._analyze_model(evaluator)
        self._space = SubnetworkSpace(
            self.builder.dimensions, copy.deepcopy(self.builder.cost_model)
        )
        self._space.size_objectives = size_objectives
        measures_latency = "latency" in (*self.size_limits, *size_objectives)
        self._task = SubnetworkTask(
            self.builder, evaluator, metric_names, measures_latency, self.size_limits.get("latency")
        )
        self._set_exact_limits()
        if measures_latency:
            from evoarch_torch.subnetwork.latency_limit import set_latency_limit

            set_latency_limit(self._space, self.builder, self.size_limits.get("latency"))
        given = [self.first] if isinstance(self.first, Mapping) else list(self.first or [])
        self.first = [*given, *map(self._space.design, self._create_first_genotypes())]
        if self.callback is not None:
            self.callback = _resolve_reference(self.callback, "callback")

    @property
    def space(self) -> SubnetworkSpace:
        return self._space

    @property
    def task(self) -> "SubnetworkTask":
        return self._task

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return self.named(self.key)

    @property
    def prefers_inline(self) -> bool:
        return True

    @property
    def presets(self) -> Presets:
        parts = {"algorithm": "staged_evolution", "mutation": "size_transfer"}
        latency = self.size_limits.get("latency")
        limits = {latency.column: latency.value} if latency else {}
        return Presets(Budget(evaluations=200), parts, limits=limits)

    @property
    def about(self) -> About:
        return About(
            f"sub-networks of {type(self.builder.model).__name__}",
            "inherited weights with a least-squares refit, no training; best observed value",
            scores=self.space.free,
        )

    def inputs(self) -> dict[str, Any]:
        classes = dict.fromkeys(type(module) for module in self.builder.model.modules())
        named_classes = {f"class {cls.__name__}": cls for cls in classes}
        return {"objective": self._task.evaluator.function, **named_classes}

    def fingerprints(self) -> dict[str, str]:
        genes = [(dimension.name, dimension.values) for dimension in self.space.dimensions]
        return {**self.builder.fingerprints, "space": digest(genes)}

    def _get_base_metrics(self) -> list[str]:
        return [name.removesuffix("_fraction") for name in self.key]

    def _validate_options(
        self, evaluator: "Evaluator", metric_names: list[str], size_objectives: list[str]
    ) -> None:
        self.named(self.key)
        if not metric_names:
            raise UserError(f"key must name a metric that evaluate returns, not only {self.key}.")
        if not self.size_limits and not size_objectives:
            raise UserError(
                "A sub-network search needs a limit, such as limits={'macs': '50%'} "
                "(problem.limits.macs=50% on the command line), or macs, params or latency in key."
            )
        if self.fidelities and not evaluator.takes_context:
            raise UserError("With fidelities, evaluate must take a context and read its fidelity.")

    def _analyze_model(self, evaluator: "Evaluator") -> None:
        import torch

        from evoarch_torch.model_inputs import get_device
        from evoarch_torch.subnetwork.builder import AnalysisOptions, get_builder
        from evoarch_torch.subnetwork.calibration import Calibration
        from evoarch_torch.subnetwork.models import prepare_model
        from evoarch_torch.subnetwork.structure import resolve_exclusions

        with torch.inference_mode(False), tempfile.TemporaryDirectory() as directory:
            model = prepare_model(_load_value(self.model, "model"))
            excluded = tuple(resolve_exclusions(model, self.exclude))
            calibration = Calibration(model, _load_value(self.example_inputs, "example_inputs"))
            if self.calibration_data is not None:
                data = _load_value(self.calibration_data, "calibration_data")
                calibration.read_batches(data, self.calibration_samples)
            else:
                context = SimpleNamespace(id=0, seed=0, device=str(get_device(model)))
                context.fidelity, context.folder = (self.fidelities or [None])[-1], Path(directory)
                calibration.record_batches(
                    lambda model: evaluator(model, context), self.calibration_samples
                )
            options = AnalysisOptions(
                tuple(self.dimensions), excluded, self.round_to, self.config_compatible
            )
            self.builder = get_builder(model, calibration, options)
        for line in self.builder.uncut_parts:
            logger.info("%s", line)
        # The fingerprints stand for these from here on, and a loader may not be picklable.
        for name in ("model", "example_inputs", "calibration_data"):
            if not isinstance(getattr(self, name), str):
                setattr(self, name, None)

    def _set_exact_limits(self) -> None:
        space = self._space
        smallest = space.compute_costs(space.smallest_genotype[None])[0]
        for metric, limit in self.size_limits.items():
            if metric not in EXACT_METRICS:
                continue
            index = space.cost_model.metrics.index(metric)
            full = space.full_costs[index]
            space.limits[index] = limit.value * full if limit.is_relative else limit.value
            if smallest[index] > space.limits[index]:
                percentage = np.ceil(1000 * smallest[index] / full) / 10
                summary = (
                    f"No sub-network meets {limit}. The smallest has {smallest[index]:,.0f} "
                    f"{metric}, {percentage:g}% of the model's {full:,.0f}."
                )
                raise UserError("\n".join([summary, *self.builder.uncut_parts]))

    def _create_first_genotypes(self) -> Genotypes:
        """Return the uniform design, followed by those with the least estimated error."""
        space = self._space
        positions = np.array(FRONT_POSITIONS if space.size_objectives else [1.0])
        limits = space.get_size_limits(positions)
        uniform = space.create_uniform_designs(limits[:1])
        return space.distinct(np.vstack([uniform, space.create_estimated_optima(limits)]))


def _resolve_reference(value: Any, name: str) -> Any:
    """Import `module:attribute` or `path/file.py:attribute`, and return other values as given."""
    if not isinstance(value, str):
        if name in ("objective", "callback") and not callable(value):
            raise UserError(f"problem.{name} must be a function, not {value!r:.80}.")
        return value
    location, _, attribute = value.rpartition(":")
    path = Path(location)
    directory, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), location)
    prefer_folder(directory.resolve())
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"problem.{name}={value} cannot be imported as module:function: {error}"
        ) from error


def _load_value(value: Any, name: str) -> Any:
    """Resolve a reference, and call it if it names a function."""
    from torch import nn

    resolved = _resolve_reference(value, name)
    is_factory = isinstance(value, str) and callable(resolved)
    return resolved() if is_factory and not isinstance(resolved, nn.Module) else resolved
