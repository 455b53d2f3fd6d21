"""The mean number of reverse pairs."""

import numpy as np

from evoarch import Floats


def compute_mnrp(truth: Floats, predicted: Floats) -> float:
    """Compute the fraction of pairs that are predicted in strictly reverse order, in O(n log n).

    A tie on either side is not counted, so a constant prediction scores 0, like a perfect one.
    """
    count = len(truth)
    if count < 2 or len(predicted) != count:
        raise ValueError(
            f"MNRP needs two equal lengths of at least 2, not {count} and {len(predicted)}."
        )
    ranks = np.unique(predicted, return_inverse=True)[1][np.lexsort((predicted, truth))]
    # Count the inversions of `ranks`, a bit at a time from the top. The ranks stay in order within
    # groups that share the higher bits; an inversion at this bit is a 1 before a 0 in one group.
    reversed_pairs = 0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        bits, groups = ranks >> bit & 1, ranks >> bit + 1
        ones_before = np.cumsum(bits) - bits
        starts_group = np.append(True, groups[1:] != groups[:-1])
        in_earlier_groups = np.maximum.accumulate(ones_before * starts_group)
        reversed_pairs += int((ones_before - in_earlier_groups)[bits == 0].sum())
        ranks = np.concatenate([ranks[bits == 0], ranks[bits == 1]])
    return reversed_pairs / (count * (count - 1) / 2)
