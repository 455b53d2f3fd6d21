"""Tells a change of a function's inputs from the mutations that the function makes as it runs."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from evoarch.identity.snapshot import ITEMS_SUFFIX, VERSIONS_SUFFIX

INDIRECT_PREFIX = "indirect:"
"""Starts the key of an input that is compared only if both starts of a search find it."""


@dataclass
class Mutations:
    """What was seen to change while a search ran, by `Snapshot` key. The fields are stored."""

    state: list[str] = field(default_factory=list)
    """Values such as counters and logs."""

    growing: list[str] = field(default_factory=list)
    """Containers that gained or lost members, such as caches. Remaining members are compared."""

    became: dict[str, list[str]] = field(default_factory=dict)
    """The hashes that a mutated value had at any start or end of the search."""

    def record_differences(
        self, before: Mapping[str, str], after: Mapping[str, str], bulk_keys: Set[str]
    ) -> bool:
        """Record the differences as mutations. Return whether any is new."""
        previous = repr(self)
        for key in _find_differences(before, after):
            if key not in before or key not in after:
                if not self.is_state(key) and not self._may_be_missing(key):
                    owners = (k for k in list_owner_keys(key) if k in before and k in after)
                    self.growing.append(next(owners, key))
                continue
            if key not in bulk_keys and not self.is_state(key):
                self.state += _list_permuted_keys(key, before, after) or [key]
            self.became[key] = sorted({*self.became.get(key, ()), before[key], after[key]})
        return repr(self) != previous

    def find_changed_keys(
        self, old: Mapping[str, str], new: Mapping[str, str], initial_keys: Set[str] = frozenset()
    ) -> list[str]:
        """Return the keys whose difference is not a mutation.

        Args:
            initial_keys: The values that no trial can have mutated yet, as in a new process. They
                are compared even if they are state: the user may have edited their initial values.
        """
        changed_keys = []
        for key in _find_differences(old, new):
            if key not in old or key not in new:
                is_changed = not self.is_state(key) and not self._may_be_missing(key)
            elif new[key] in self.became.get(key, ()):
                is_changed = False
            elif self.is_state(key):
                is_changed = key in initial_keys and not _is_resized(key, old, new)
            else:
                is_changed = True
            if is_changed:
                changed_keys.append(key)
        # A list's items have keys of their own, unless the function permutes them.
        return [
            k for k in changed_keys if not k.endswith(ITEMS_SUFFIX) or self._is_permuted_list(k)
        ]

    def is_state(self, key: str) -> bool:
        return any(owner in self.state for owner in list_owner_keys(key))

    def _is_permuted_list(self, key: str) -> bool:
        return key.removesuffix(ITEMS_SUFFIX) + "[0]" in self.state and not self.is_state(key)

    def _may_be_missing(self, key: str) -> bool:
        return any(owner in self.growing for owner in list_owner_keys(key))


def list_owner_keys(key: str) -> list[str]:
    """List the key itself, and the keys of its owners from the innermost to the outermost."""
    separators = reversed(list(re.finditer(r"[.\[( ]", key)))
    return [key, *(key[: separator.start()] for separator in separators)]


def _find_differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    keys = []
    for key in {**new, **old}:
        if key not in old or key not in new:
            is_different = not key.startswith(INDIRECT_PREFIX) and not key.endswith(ITEMS_SUFFIX)
        elif key.endswith(VERSIONS_SUFFIX):  # a notebook may keep earlier versions alive
            old_versions, new_versions = set(old[key].split()), set(new[key].split())
            is_different = bool(old_versions - new_versions and new_versions - old_versions)
        else:
            is_different = old[key] != new[key]
        if is_different:
            keys.append(key)
    return keys


def _list_permuted_keys(key: str, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """If `key` lies in a list that was only reordered, list the keys of all of its items."""
    for owner in list_owner_keys(key)[1:]:
        if before.get(owner + ITEMS_SUFFIX, "") == after.get(owner + ITEMS_SUFFIX):
            return [k for k in before if re.fullmatch(rf"{re.escape(owner)}\[\d\]", k)]
    return []


def _is_resized(key: str, old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """Return whether `key` is or lies in a list of another length, such as a reloaded log."""
    for owner in list_owner_keys(key):
        is_list = any(owner + suffix in side for suffix in ("[0]", "[:]") for side in (old, new))
        if is_list and old.get(owner) != new.get(owner):
            return True
    return False
