"""Williams's REINFORCE, with the policy and settings of Dong and Yang's NAS-Bench-201."""

from dataclasses import dataclass

import numpy as np

from evoarch import INFEASIBLE, Floats, Genotypes, Ints, RoundAlgorithm, Rounds, Toolbox, option
from evoarch_algorithms.support.adam import Adam

MAX_BINS = 10
"""A number with more values than this is chosen by its bin, and drawn uniformly within it."""

MAX_DRAWS = 100
"""If none of so many draws from the policy is valid, the sample is uniform."""


@dataclass
class Reinforce(RoundAlgorithm):
    """Samples each gene from a softmax, which it moves towards what beats a running mean."""

    learning_rate: float = option(0.01, "Adam's learning rate", low=0, high=10)
    momentum: float = option(0.9, "the decay of the moving average of rewards", low=0, high=0.9999)

    title, line = "REINFORCE", 9

    def run(self, toolbox: Toolbox) -> Rounds:
        space = toolbox.space
        self._spans = np.where(space.continuous, 1, space.sizes)
        self._action_counts = np.where(
            space.numeric, np.minimum(space.sizes, MAX_BINS), space.sizes
        )
        self._action_counts[space.continuous] = MAX_BINS
        is_action = np.arange(self._action_counts.max()) < self._action_counts[:, None]
        logits = np.zeros(is_action.shape)
        adam = Adam(logits, self.learning_rate)
        reward_sum, weight_sum, worst_reward = 0.0, 0.0, np.inf
        while True:
            # 1. Sample an architecture. Its fitness is the reward.
            policy = np.exp(logits - logits.max(axis=1, keepdims=True)) * is_action
            policy /= policy.sum(axis=1, keepdims=True)
            genotype, actions = self._sample_from_policy(policy)
            (reward,) = (yield genotype).tolist()
            if reward > INFEASIBLE:
                worst_reward = min(worst_reward, reward)
            reward = max(reward, worst_reward)  # a failure counts as the worst feasible result
            if actions is None or not np.isfinite(reward):
                continue
            # 2. Update the baseline. 3. Ascend the gradient of the log-probability.
            reward_sum = self.momentum * reward_sum + reward
            weight_sum = self.momentum * weight_sum + 1
            policy[np.arange(len(actions)), actions] -= 1
            adam.apply_gradient((reward - reward_sum / weight_sum) * policy)

    def _sample_from_policy(self, policy: Floats) -> tuple[Genotypes, Ints | None]:
        """Return an allowed genotype and its actions, or a uniform sample and None."""
        toolbox, space = self.toolbox, self.toolbox.space
        for _ in range(MAX_DRAWS):
            draws, bin_offsets = toolbox.rng.random((2, len(policy)))
            actions = (
                (policy.cumsum(axis=1) <= draws[:, None])
                .sum(axis=1)
                .clip(0, self._action_counts - 1)
            )
            values = (actions + bin_offsets) * self._spans / self._action_counts
            genotype = np.where(space.continuous, values, np.floor(values)).astype(space.dtype)
            if toolbox.region.is_allowed(genotype[None])[0]:
                return genotype[None], actions
        return toolbox.sample(1), None
