"""What has failed lately, from the nodes' history and the ledger."""

from datetime import datetime

from models import keys
from models.cluster.node import Node
from models.fleet import IN_SERVICE, RecentFailure
from models.history import HistoryEntry, Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.memo import remembered
from scheduler.fleet.gpus import fleet


def failures_since(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, since: datetime
) -> list[RecentFailure]:
    """The latest first. A node counts even if it is back in service, where nothing else shows its failure."""
    nodes = fleet(snapshot, policy)
    found = [
        RecentFailure(
            at=entry.at,
            node=name,
            owner=entry.owner,
            outcome=entry.outcome,
            reason=entry.reason,
            state=_state(node),
        )
        for (name, node), entries in zip(nodes.items(), _failed.each(snapshot, policy, nodes), strict=True)
        for entry in entries
        if entry.at >= since
    ]
    for name, record in ledger.upgrades.items():
        result = record.result
        # An abort that a person gave is no failure, but a terminated workflow ends in the same phase.
        if result and result.finished_at and result.finished_at >= since:
            unasked = result.phase == "aborted" and not (record.aborted or record.given_up)
            if result.phase == "incomplete" or unasked:
                owner = keys.upgrade_id(name)
                found.append(
                    RecentFailure(
                        at=result.finished_at, owner=owner, outcome=result.phase, reason=result.reason
                    )
                )
    return sorted(found, key=lambda each: (each.at, each.owner), reverse=True)


@remembered
def _failed(snapshot: Snapshot, _: Policy, name: str) -> tuple[HistoryEntry, ...]:
    node = snapshot.get(Node, name)
    return tuple(
        entry
        for entry in (node.history if node else ())
        if entry.outcome.failed or (entry.outcome == Outcome.HANDED_OVER and entry.changed)
    )


def _state(node: Node) -> str:
    if node.unschedulable:
        return node.state or "cordoned"
    return IN_SERVICE if node.ready else "NotReady"
