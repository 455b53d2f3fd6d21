"""The division of a budget among fidelities: the low ones in order, and then the full one."""

from evoarch import Spending

LOW_FIDELITY_FRACTION = 0.35
"""The low fidelities divide this first fraction of the budget equally."""

MAX_LOW_FIDELITY_TRIALS = 200
"""A low fidelity gets no more trials than the surrogate's training set can hold."""

CYCLE_LENGTH, CYCLE_LOW_FIDELITY_TRIALS = 60, 45
"""If the budget's spent fraction is unknown, trials run in cycles from low to full fidelity."""

INITIAL_PROMOTIONS = 6


def choose_fidelity(spending: Spending, trial_counts: list[int]) -> int:
    """Return the next trial's fidelity index, given the trials started at each fidelity."""
    full_index = len(trial_counts) - 1
    if spending.last:
        return full_index
    if not spending.share:
        cycle_position = sum(trial_counts) % CYCLE_LENGTH
        return min(cycle_position * full_index // CYCLE_LOW_FIDELITY_TRIALS, full_index)
    index = min(int(spending.share / LOW_FIDELITY_FRACTION * full_index), full_index)
    while index < full_index and trial_counts[index] >= MAX_LOW_FIDELITY_TRIALS:
        index += 1
    return index


def should_promote(trial_count: int) -> bool:
    """Return whether a fidelity's next trial repeats one of the best of the fidelity below.

    Its first `INITIAL_PROMOTIONS` trials do, and then every second one.
    """
    return trial_count < INITIAL_PROMOTIONS or trial_count % 2 == 1
