"""Operations as NodeOperation objects: their names, their labels, and when they are stored."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from models import keys
from models.cluster.node import Node
from models.cluster.node_rollout import GROUP, VERSION
from models.history import State
from models.node_change import NodeChange
from models.operation import Operation, Outage, read_journal, write_journal
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.common.text import digest
from scheduler.record.from_history import from_history
from scheduler.record.journal import journal_of
from scheduler.record.operation import finish

Stored = TypeVar("Stored", bound=Outage)

# A node may stay in these for days, and may be deleted in any of them.
_LASTING = (State.HELD, State.QUARANTINED, State.AWAITING_APPROVAL, State.AWAITING_WORK, State.REPLACING)
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def is_due(operation: Operation) -> bool:
    """An operation that goes straight through is stored once, at its end."""
    return operation.finished_at is not None or operation.steps[-1].state in _LASTING


def supersedes(operation: Operation, stored: Operation) -> bool:
    """A worker whose view is behind must not write over a later state."""

    def progress(each: Operation) -> tuple[object, ...]:
        latest = (
            max(one.at for one in each.steps),
            max((one.at.timestamp() for one in each.commands), default=0),
        )
        return each.finished_at is not None, *latest, len(each.faults)

    return not stored.steps or (stored.finished_at is None and progress(operation) > progress(stored))


def ended_unseen(snapshot: Snapshot, policy: Policy, stored: Operation, now: datetime) -> Operation | None:
    """A stored operation that its node no longer carries, as if it had ended now."""
    node = snapshot.nodes.get(stored.node)
    present = node is not None and node.uid == stored.node_uid
    if stored.finished_at or not stored.steps:
        return None
    if node and present and any(each.id == stored.id for each in journal_of(snapshot, policy, node, now)):
        return None
    ended = stored.model_copy()
    finish(ended, "returned" if present else "deleted", now)
    return ended


def without(node: Node, stored: Iterable[Operation]) -> NodeChange:
    """Takes the finished operations that have been stored off their node."""
    done = {each.id for each in stored if each.finished_at}
    left = [each for each in read_journal(node.annotations.get(keys.JOURNAL)) if each.id not in done]
    return NodeChange(annotations={keys.JOURNAL: write_journal(left)})


def manifest(operation: Operation) -> dict[str, Any]:
    labels = {keys.OPERATION_NODE: label(operation.node), keys.OPERATION_CAUSE: label(operation.cause)}
    if operation.rollout:
        labels[keys.OPERATION_ROLLOUT] = label(operation.rollout)
    if operation.finished_at:
        labels[keys.OPERATION_FINISHED] = str(day(operation.finished_at))
    # The API server lists by name, so the oldest come first.
    began, node = operation.started_at.astimezone(UTC), operation.node[:100].rstrip(".-")
    name = f"{began:%Y%m%d-%H%M%S}-{node}-{digest(operation.node_uid, operation.id)[:6]}"
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "NodeOperation",
        "metadata": {"name": name, "labels": labels},
        "spec": operation.stored(),
    }


def label(text: str) -> str:
    """A node's name may be longer than a label, and what a person types must not alter a selector."""
    return text if _LABEL_VALUE.fullmatch(text) else digest(text)


def day(time: datetime) -> int:
    return int(f"{time.astimezone(UTC):%Y%m%d}")


def whole_record(
    snapshot: Snapshot, policy: Policy, nodes: Iterable[Node], stored: Iterable[Stored], now: datetime
) -> list[Stored | Operation]:
    """The stored operations, with what these nodes say beyond them. Oldest first.

    Take `nodes` before reading `stored`, since an operation leaves its node once it is stored.
    """
    record: dict[tuple[str, str], Stored | Operation] = {(each.node_uid, each.id): each for each in stored}
    nodes = list(nodes)
    for node in nodes:
        for each in journal_of(snapshot, policy, node, now):
            known = record.get((node.uid, each.id))
            if known is None or known.finished_at is None:
                record[node.uid, each.id] = each
    recorded = {token for each in record.values() for token in each.tokens}
    for node in nodes:
        if any(entry.token not in recorded for entry in node.history):
            record |= {(node.uid, each.id): each for each in from_history(snapshot, policy, node, recorded)}
    return sorted(record.values(), key=lambda each: each.started_at)
