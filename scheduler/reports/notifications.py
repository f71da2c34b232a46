"""What people should be told, read from the ledger and the nodes as they are now."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from models.cluster.node import Node
from models.history import HistoryEntry, Outcome, State
from models.ledger import Ledger
from models.policy import Policy
from models.policy.notify import Topic
from models.repair import NotificationSpec
from models.values import roughly
from scheduler.common.text import some
from scheduler.fleet.node_state import is_parked
from scheduler.fleet.quarantine import quarantine_of

_LONGEST = 1000


class Occasion(NamedTuple):
    identity: tuple[object, ...]
    """The same for every worker, for as long as it is the same news."""
    notification: NotificationSpec


def node_occasion(node: Node) -> Occasion | None:
    if not is_parked(node):
        return None
    message = f"{node.name} is {node.state}: {node.reason}"
    if node.incident and (culprits := [str(each) for each in node.incident.culprits]):
        tied = f". {some(culprits, 2)}"
        message = message[: _LONGEST - len(tied)] + tied
    quarantine = quarantine_of(node)
    if quarantine and (quarantine.ticket or quarantine.held):
        return None
    if node.state == State.AWAITING_APPROVAL and node.incident:
        return _occasion("approval", node.name, message, node.incident.since, node.incident.id)
    if node.state in (State.AWAITING_WORK, State.QUARANTINED) and node.history:
        topic: Topic = "quarantine" if quarantine else "approval"
        # A claim that never took the node has left an entry, but no news.
        opening = (each for each in node.history if quarantine and each.token == quarantine.token)
        entry = next(opening, node.history[-1])
        return _occasion(topic, node.name, message, entry.at, entry.token)
    return None


def outcome_occasions(node: Node) -> Iterator[Occasion]:
    """The automatic repairs that succeeded, and the requests for this one node that failed."""
    for entry in node.history:
        if entry.outcome == Outcome.REPAIRED and entry.faulted_at:
            message = f"{node.name} is repaired, {roughly(entry.at - entry.faulted_at)} after its fault"
            yield _occasion("repaired", node.name, f"{message}: {entry.reason}", entry.at, entry.token)
        elif _is_failed_request(entry):
            message = f"{entry.owner} failed, and {node.name} was {entry.outcome}: {entry.reason}"
            yield _occasion("request-failed", node.name, message, entry.at, entry.token)


def _is_failed_request(entry: HistoryEntry) -> bool:
    # A quarantine is news of its own. A rollout's claims have an attempt, and it tells of its own failures.
    returned = entry.outcome in (Outcome.GIVEN_BACK, Outcome.ROLLED_BACK)
    return returned and not (entry.attempt or entry.faulted_at)


def link_to(policy: Policy, ledger: Ledger, notification: NotificationSpec) -> str:
    """The view of the live page that shows what it is about."""
    root, topic, subject = policy.notify.page_url.rstrip("/"), notification.topic, notification.subject
    rollout, nodes = None, [subject]
    if workload := notification.workload:
        rollout, nodes = workload.rollout, workload.nodes
    elif topic.startswith("upgrade-") or (topic == "approval" and subject in ledger.upgrades):
        rollout = subject
    if rollout:
        return f"{root}/rollouts/{quote(rollout, safe='')}"
    # The subject of grouped faults is the label that their nodes share.
    is_one_node = len(nodes) == 1 and nodes[0] and "=" not in nodes[0]
    return f"{root}/nodes/{quote(nodes[0], safe='')}" if is_one_node else f"{root}/"


def ledger_occasions(ledger: Ledger, now: datetime) -> Iterator[Occasion]:
    if breaker := ledger.breaker:
        message = f"the breaker is open, and automatic work has stopped: {breaker.reason}"
        yield _occasion("breaker", "", message, breaker.since, breaker.since.isoformat())
    for name, record in ledger.upgrades.items():
        if result := record.result:
            message = f"{record.spec.title} is {result.phase}: {result.reason}"
            yield _occasion("upgrade-done", name, message, result.finished_at or now, record.attempt)
        elif record.asking:
            message = (
                f"{record.spec.title} waits for `gpurefit rollout approve {name} --plan {record.asking}`"
            )
            yield _occasion("approval", name, message, now, record.attempt, record.asking)
        elif record.paused:
            message = f"{record.spec.title} is paused: {record.paused}"
            yield _occasion("upgrade-paused", name, message, now, record.attempt, str(record.steered_at))


def _occasion(topic: Topic, subject: str, message: str, at: datetime, *identity: object) -> Occasion:
    return Occasion(
        (topic, subject, *identity),
        NotificationSpec(topic=topic, subject=subject, message=message[:_LONGEST], at=at),
    )
