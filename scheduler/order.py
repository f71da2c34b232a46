"""Which nodes an upgrade takes next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.budget import Budget
from scheduler.drain import next_drain_step
from scheduler.gpus import gpu_holders
from scheduler.windows import window_refusal


@dataclass(frozen=True)
class Start:
    nodes: tuple[str, ...]
    """To be claimed in one compare-and-swap."""
    evict_after: datetime | None = None
    """Set for an early cordon."""


@dataclass(frozen=True)
class Choice:
    start: list[Start] = field(default_factory=list)
    waiting: Mapping[str, str] = field(default_factory=dict)
    blocked: Mapping[str, str] = field(default_factory=dict)
    wake_at: datetime | None = None
    fence: frozenset[str] = frozenset()
    """Waiting nodes of a split gang. Their `keys.OUTDATED_TAINT` must be NoSchedule before any start."""


def choose(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    pending: Collection[str],
    now: datetime,
    *,
    at_most: int | None = None,
) -> Choice:
    """Idle nodes first."""
    if closed := window_refusal(policy, now):
        return Choice(waiting=dict.fromkeys(pending, closed[0]), wake_at=closed[1])
    budget = Budget(snapshot, policy, ledger, record.spec)
    start: list[Start] = []
    waiting, blocked = {}, {}
    first = {name: place for place, name in enumerate(record.spec.first)}
    for node in sorted(
        pending, key=lambda n: (first.get(n, len(first)), len(gpu_holders(snapshot, policy, n)), n)
    ):
        lasting = [each for each in next_drain_step(snapshot, policy, node, now).blockers if each.lasting]
        if lasting:
            blocked[node] = lasting[0].reason
        elif at_most is not None and len(start) >= at_most:
            waiting[node] = "the canary goes first"
        elif refusal := budget.refusal([node], "upgrade"):
            waiting[node] = refusal
        else:
            budget.take([node])
            start.append(Start((node,)))
    return Choice(start, waiting, blocked)
