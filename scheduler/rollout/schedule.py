"""What a rollout waits for before it takes a node: its time, the nodes' answers, and a person's approval."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.common.text import digest
from scheduler.fleet.gates import in_scope, is_urgent
from scheduler.fleet.versions import to_read
from scheduler.fleet.windows import next_start
from scheduler.operators import backend_of
from scheduler.placement.candidates import candidate_of

_MARK = 6


def opens_at(
    snapshot: Snapshot, policy: Policy, record: UpgradeRecord, pending: Iterable[str]
) -> datetime | None:
    """When a rollout with `startAt` may take its first node."""
    start = None if record.rolling_back else record.spec.start_at
    if start is None or record.spec.action != "drain":
        return start
    # One node's time is for other rollouts to make room, and one is for the drain.
    whole = candidate_of(snapshot, policy, tuple(sorted(pending)))
    notice = whole.notice + (policy.scheduling.notice if whole.jobs else timedelta())
    return start - 2 * policy.upgrade.node_duration - notice


def closes_at(policy: Policy, record: UpgradeRecord, now: datetime) -> datetime | None:
    """From when a drain's nodes take no new work. A freeze that delays the drain delays this too."""
    start = record.spec.start_at if record.spec.action == "drain" and not record.rolling_back else None
    if not (start and policy.upgrade.steer):
        return None
    duration, begins = policy.upgrade.node_duration, max(start - 2 * policy.upgrade.node_duration, now)
    allowed = begins if is_urgent(policy, record.spec) else next_start(policy, begins, duration)
    return max(start, allowed) - policy.upgrade.close_ahead if allowed else None


def closable(snapshot: Snapshot, policy: Policy, nodes: Iterable[str]) -> frozenset[str]:
    """KMM unloads the driver under a taint that its Module does not tolerate. `splitGangs` checks that."""
    names = {name: backend_of(snapshot, policy, snapshot.nodes[name]).name for name in nodes}
    return frozenset(
        name for name, backend in names.items() if backend != "amd" or policy.scheduling.split_gangs
    )


def unread(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    nodes: Iterable[str],
    now: datetime,
) -> list[str]:
    """Those of the nodes that have yet to be asked: at the start for the plan, and again at `startAt`."""
    wanted = [] if record.rolling_back or record.result else to_read(policy, record.spec.goal)
    since, found = record.due_at if record.due_at <= now else record.asked_at, []
    for name in nodes if wanted else ():
        node = snapshot.nodes[name]
        stale = any(each not in node.readings or node.readings[each].at < since for each in wanted)
        if (
            stale
            and node.ready
            and in_scope(policy, node)
            and not (name in ledger.claims or name in ledger.stalls)
        ):
            found.append(name)
    return sorted(found)


def unapproved(policy: Policy, record: UpgradeRecord, nodes: Iterable[str]) -> list[str]:
    if record.rolling_back or not (record.spec.approval or policy.upgrade.require_approval):
        return []
    marks = record.approved or ""
    approved = {marks[first : first + _MARK] for first in range(0, len(marks), _MARK)}
    return [name for name in nodes if digest(name)[:_MARK] not in approved]


def approval_of(nodes: Iterable[str]) -> str:
    """The names of 5,000 nodes would take a fifth of the ledger."""
    return "".join(sorted(digest(name)[:_MARK] for name in nodes))


def plan_id(record: UpgradeRecord, nodes: Collection[str]) -> str:
    """Names what a person is asked to approve."""
    return digest(record.spec.name, str(record.spec.goal), *sorted(nodes))[:8]
