"""The candidates of one proposal."""

from collections.abc import Callable

import numpy as np

from evoarch import Floats, Genotypes, Ints, Toolbox
from evoarch.toolboxes import Seen

ScoreFunction = Callable[[Genotypes], Floats]

CHECK_BOUNDARIES = (8, 24, 56, 120)
MIN_ALLOWED_COUNT = 5
"""In a slow space, a batch is checked in chunks that end at `CHECK_BOUNDARIES`, until this many
candidates are allowed.
"""


class CandidatePool:
    """Distinct unseen architectures, sorted by descending score in `members`.

    Args:
        toolbox: The run's toolbox.
        seen: The architectures that must not become members.
        score: The acquisition score of a batch.
        approximate_score: For a slow space, a score that calls none of the user's code. Batches
            then arrive unchecked, and only their best rows by this score are checked and scored.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        seen: Seen,
        score: ScoreFunction,
        approximate_score: ScoreFunction | None,
    ) -> None:
        self._region, self._space = toolbox.region, toolbox.space
        self._seen, self._score, self._approximate_score = seen, score, approximate_score
        self.members: Genotypes = np.empty((0, len(self._space.genes)), self._space.dtype)
        self._scores: Floats = np.empty(0)
        self._keys = np.empty(0, np.int64)

    def add_candidates(self, batch: Genotypes) -> None:
        """Score the architectures of `batch` that are neither members nor seen, and add them."""
        # The members' keys come first, so a key that first occurs after them is not a member's.
        all_keys = np.append(self._keys, self._space.keys(batch))
        keys, first_indices = np.unique(all_keys, return_index=True)
        rows = first_indices - len(self._keys)
        keys, rows = keys[rows >= 0], rows[rows >= 0]

        accepted = self._seen.new(keys)
        if self._approximate_score and len(accepted):
            allowed = self._select_allowed(batch[rows[accepted]], self._approximate_score)
            accepted = accepted[allowed]
        if not len(accepted):
            return
        batch = batch[rows[accepted]]
        scores = np.append(self._scores, self._score(batch))
        order = np.argsort(-scores, kind="stable")
        self.members, self._scores = np.concatenate([self.members, batch])[order], scores[order]
        self._keys = np.append(self._keys, keys[accepted])

    def _select_allowed(self, batch: Genotypes, approximate_score: ScoreFunction) -> Ints:
        """Return the indices of allowed rows among those with the best approximate scores."""
        allowed = np.empty(0, np.intp)
        for rows in np.split(np.argsort(-approximate_score(batch)), CHECK_BOUNDARIES)[:-1]:
            if len(rows) and len(allowed) < MIN_ALLOWED_COUNT:
                allowed = np.append(allowed, rows[self._region.is_allowed(batch[rows])])
        return allowed
