"""Keeps the operation under way on its node, in the very writes that it records.

So a crash loses nothing of it, a retry adds nothing to it, and no step waits for it.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from statistics import median

from models import keys
from models.cluster.node import Node
from models.goal import DRIVER
from models.history import Baseline, State, read_baseline
from models.ledger import Claim, Ledger
from models.measurement import Measurement, Run
from models.node_change import NodeChange
from models.operation import Measured, Operation, read_journal, write_journal
from models.policy import Policy
from models.signature import SignedCommand
from models.snapshot import Snapshot
from scheduler.claims.recovery import mirrored_claim
from scheduler.common.parsing import moment
from scheduler.common.text import digest
from scheduler.record.from_history import from_history, was_out
from scheduler.record.operation import (
    MOST_NOTES,
    add_token,
    begun,
    cause_of,
    conclude,
    continues,
    finish,
    step_to,
)

# While none can be stored, the oldest are dropped. The node's history still tells of them.
_MOST_OPERATIONS = 4
_AWAITING_REPAIR = (State.FAULTY, State.AWAITING_APPROVAL, State.AWAITING_WORK)
_OPENING = ("start", "retry", "rollback", "release")


def journaled(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node, change: NodeChange, now: datetime
) -> NodeChange:
    """`change`, together with its entry in the node's journal."""
    if not (node.state or change.labels.get(keys.STATE) or keys.JOURNAL in node.annotations):
        return change
    after = change.applied_to(node)
    journal = journal_of(snapshot, policy, node, now, after.annotations.get(keys.JOURNAL, ""))
    operation = journal[-1] if journal and not journal[-1].finished_at else None
    if operation and after.annotations.get(keys.HISTORY) != node.annotations.get(keys.HISTORY):
        _note_end_of_claim(operation, after)
    if not after.state:
        if operation:
            finish(operation, "returned", now)
    else:
        _follow(snapshot, policy, ledger, journal, after, change, now)
    written = write_journal(journal[-_MOST_OPERATIONS:])
    return replace(change, annotations={**change.annotations, keys.JOURNAL: written})


def journal_of(
    snapshot: Snapshot, policy: Policy, node: Node, now: datetime, text: str | None = None
) -> list[Operation]:
    """The node's journal, caught up with whatever a worker of release 0.1.0 has done to it."""
    journal = read_journal(node.annotations.get(keys.JOURNAL) if text is None else text)
    # The annotations of a node may have been copied to its successor.
    journal = [each for each in journal if each.node_uid == node.uid]
    if journal and not (operation := journal[-1]).finished_at:
        unseen = [each for each in node.history if each.at > operation.steps[-1].at and was_out(each)]
        for entry in unseen:
            conclude(operation, entry)
        if not node.state:
            finish(operation, "returned", unseen[-1].at if unseen else now)
        elif unseen:
            step_to(operation, node.state, unseen[-1].at)
    elif node.state:
        recorded = {token for each in journal for token in each.tokens}
        journal += [each for each in from_history(snapshot, policy, node, recorded) if not each.finished_at]
    if node.state and (since := moment(node.annotations.get(keys.SINCE))):
        _follow(snapshot, policy, Ledger(), journal, node, NodeChange(), since)
    return journal


def _follow(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    journal: list[Operation],
    node: Node,
    change: NodeChange,
    at: datetime,
) -> None:
    """Brings the journal to the state of a node that is out of service."""
    operation = journal[-1] if journal and not journal[-1].finished_at else None
    claim = None if operation and node.token in operation.tokens else mirrored_claim(node)
    command = change.command or _command_behind(ledger, claim)
    if cause := _new_cause(ledger, operation, node, claim, command):
        if operation:
            finish(operation, "taken-over", at)
            at = operation.finished_at or at
        journal.append(operation := _begun(snapshot, policy, node, claim, cause, at))
    assert operation and node.state
    if claim:
        add_token(operation, claim.token)
    if command and command not in operation.commands:
        operation.commands = [*operation.commands[: MOST_NOTES - 1], command]
    step_to(operation, node.state, at, change.step_of)
    _note_faults(operation, node)


def _command_behind(ledger: Ledger, claim: Claim | None) -> SignedCommand | None:
    record = ledger.upgrades.get(claim.upgrade or "") if claim else None
    given = record.commands or [] if record else []
    return next((each for each in reversed(given) if each.command in _OPENING), None)


def _new_cause(
    ledger: Ledger,
    operation: Operation | None,
    node: Node,
    claim: Claim | None,
    command: SignedCommand | None,
) -> str | None:
    """Why the node is out now, if that is not for the operation under way."""
    if claim:
        if operation and continues(operation, claim.purpose, claim.goal):
            return None
        record = ledger.upgrades.get(claim.upgrade or "")
        if record and record.rolling_back and claim.goal.versions:
            return "rollback"
        by_hand = claim.purpose == "maintenance" and not claim.goal
        return command.command if command and by_hand else cause_of(claim.purpose, claim.goal)
    if node.state in _AWAITING_REPAIR:
        return None if operation and operation.cause == "repair" else "repair"
    return None if operation else "new-node" if node.hold == keys.NEW_NODE_HOLD else "hold"


def _begun(
    snapshot: Snapshot, policy: Policy, node: Node, claim: Claim | None, cause: str, now: datetime
) -> Operation:
    operation = begun(snapshot, policy, node, claim.token if claim else digest(node.uid, now), cause, now)
    baseline = read_baseline(node.annotations.get(keys.BASELINE)) or Baseline()
    operation.before = baseline.steps | ({DRIVER: baseline.version} if baseline.version else {})
    if claim:
        operation.rollout, operation.goal = claim.upgrade, claim.version
    return operation


def _note_end_of_claim(operation: Operation, node: Node) -> None:
    for entry in filter(was_out, node.history[-1:]):
        conclude(operation, entry)
        measured = [_measured(each) for each in node.measurements if each.token == entry.token]
        operation.benchmarks = measured or operation.benchmarks


def _note_faults(operation: Operation, node: Node) -> None:
    if operation.cause == "repair" and (incident := node.incident):
        operation.faults = list(dict.fromkeys(operation.faults + incident.names))[:MOST_NOTES]
        operation.culprits = incident.culprits[:MOST_NOTES] or operation.culprits


def _measured(measurement: Measurement) -> Measured:
    comparison = measurement.comparison
    problem = next((each.failure or each.problem for each in measurement.runs[-1:]), None)
    return Measured(
        benchmark=measurement.benchmark,
        before=_medians(measurement.before),
        after=_medians(measurement.runs),
        verdict=comparison.verdict if comparison else "",
        reason=(comparison.reason if comparison else problem or "")[:300],
    )


def _medians(runs: Iterable[Run]) -> dict[str, float]:
    figures = [run.figures for run in runs if run.figures]
    names = {name: None for each in figures for name in each}
    return {name: median(each[name] for each in figures if name in each) for name in names}
