"""A stopping rule can pause trials, and resume them later from their checkpoints."""

from dataclasses import dataclass

import numpy as np
import pytest

import evoarch

STEP_COUNT, PAUSE_STEP, GROUP_SIZE = 5, 2, 3
SETTINGS = {"algorithm": "random_search", "budget": {"evaluations": 6}}


class ResumeBest(evoarch.Stopping):
    """Pauses every trial once, and resumes the best whenever `GROUP_SIZE` are paused."""

    def should_stop(self, curve):
        return False

    def should_pause(self, curve):
        return len(curve.values) == PAUSE_STEP

    def select_paused(self, curves):
        return max(curves, key=lambda c: c.values[-1]) if len(curves) >= GROUP_SIZE else None


class Training:
    def __init__(self, interrupt_at=None):
        self.steps, self.interrupt_at = [], interrupt_at

    def __call__(self, design, context):
        checkpoint = context.folder / "step"
        start = int(checkpoint.read_text()) if checkpoint.exists() else 0
        context.resume(start)
        for step in range(start + 1, STEP_COUNT + 1):
            self.steps.append((context.id, step))
            checkpoint.write_text(str(step))
            yield design["x"] * step
            if len(self.steps) == self.interrupt_at:
                raise KeyboardInterrupt


@pytest.fixture
def run_search(search):
    space, settings = {"x": evoarch.Float(0, 1)}, {"direction": "maximize", **SETTINGS}
    return lambda train, **more: search(train, space, stopping=ResumeBest, **settings, **more)


def check_schedule(history):
    """Six trials: the best paused one is resumed four times, and the last two are stopped."""
    assert history["trial_state"].to_list() == ["complete"] * 4 + ["stopped"] * 2
    assert history["trial_steps"].to_list() == [STEP_COUNT] * 4 + [PAUSE_STEP] * 2


def test_paused_trials_resume_without_repeating_a_step(run_search):
    result = run_search(training := Training())
    check_schedule(result.history)
    assert len(training.steps) == len(set(training.steps)) == len(result.curves)
    assert result.objective == result.trials["x"].max() * STEP_COUNT


@pytest.mark.parametrize("interrupt_at", [5, 7, 10])
def test_pauses_are_replayed(run_search, capsys, interrupt_at):
    expected = run_search(uninterrupted := Training()).history
    with pytest.raises(KeyboardInterrupt):
        run_search(training := Training(interrupt_at), output="o")
    history = run_search(training, output="o").history
    assert history["objective"].equals(expected["objective"])
    assert training.steps == uninterrupted.steps and "diverged" not in capsys.readouterr().err


def test_a_function_without_checkpoints_is_never_paused(run_search):
    history = run_search(lambda design: iter([design["x"]] * STEP_COUNT)).history
    assert history["trial_steps"].to_list() == [STEP_COUNT] * 6


def test_a_benchmark_pauses_in_simulated_time(search):
    @dataclass
    class Lines(evoarch.Problem):
        space = evoarch.Space([evoarch.Gene("slope", 1000)])
        objectives = (evoarch.Objective("score", "maximize"),)
        has_curves = True

        def evaluate(self, genotypes, rng):
            return evoarch.Evaluation({"score": genotypes[:, 0] * float(STEP_COUNT)})

        def learning_curve(self, genotype, fidelity, rng):
            return evoarch.Evaluation({"score": genotype[0] * np.arange(1.0, STEP_COUNT + 1)})

    result = search(problem=Lines, stopping=ResumeBest, simulated_workers=1, **SETTINGS)
    check_schedule(result.history)
    assert result.runs["simulated_seconds"][0] == result.history["trial_steps"].sum()
