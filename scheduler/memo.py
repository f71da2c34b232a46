"""Keeps a result until the policy, or anything that it read from the snapshot, changes."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar

from models.policy import Policy
from models.snapshot import Snapshot

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


def remembered(
    compute: Callable[[Snapshot, Policy, Key], Result],
) -> Callable[[Snapshot, Policy, Key], Result]:
    """For a function that does not depend on the time, and whose result nobody alters."""

    @wraps(compute)
    def recall(snapshot: Snapshot, policy: Policy, key: Key) -> Result:
        memo = snapshot.memo
        if memo.assumption is not policy:
            memo.assume(policy)
        return memo.recall((compute, key), compute, snapshot, policy, key)

    return recall
