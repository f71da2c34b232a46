"""How an operation begins, takes in its claims, and ends."""

from datetime import datetime

from models.cluster.node import Node
from models.goal import DRIVER, RELEASE, Goal
from models.history import HistoryEntry, Outcome, State
from models.ledger import Purpose
from models.operation import Ending, Operation, OperationStep
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.budget_labels import with_lost_labels
from scheduler.fleet.inventory import installed_gpus
from scheduler.fleet.pools import pool_of

# A node that stays out for months may be released in vain, or told of the same fault, again and again.
MOST_STEPS, MOST_NOTES = 40, 12


def begun(snapshot: Snapshot, policy: Policy, node: Node, id: str, cause: str, at: datetime) -> Operation:
    return Operation(
        id=id,
        node=node.name,
        node_uid=node.uid,
        node_created_at=node.created_at,
        pool=pool_of(policy, with_lost_labels(node)) or "",
        gpus=installed_gpus(snapshot, policy, node),
        cause=cause,
        started_at=at,
    )


def cause_of(purpose: Purpose, goal: Goal) -> str:
    return "upgrade" if goal.versions else goal or purpose


def continues(operation: Operation, purpose: Purpose, goal: Goal) -> bool:
    """Whether a claim belongs to the operation that has its node, rather than beginning another."""
    if operation.steps[-1].state == State.KEPT:
        return False
    if purpose == "repair":
        return operation.cause == "repair"
    return goal == RELEASE or (purpose == "maintenance" and not goal)


def step_to(operation: Operation, state: str, at: datetime, of: str = "") -> None:
    last = operation.steps[-1] if operation.steps else None
    if last is None or last.state != state or of not in ("", last.of):
        # Two workers' clocks may differ.
        step = OperationStep(state=state, at=max(at, last.at if last else operation.started_at), of=of)
        operation.steps = [*operation.steps[: MOST_STEPS - 1], step]


def add_token(operation: Operation, token: str) -> None:
    if token not in operation.tokens:
        operation.tokens = [*operation.tokens[:1], *operation.tokens[1:][-MOST_STEPS:], token]


def conclude(operation: Operation, entry: HistoryEntry) -> None:
    """Takes in a claim that has ended."""
    add_token(operation, entry.token)
    operation.before = entry.before | operation.before
    operation.faults = list(dict.fromkeys(operation.faults + entry.faults))[:MOST_NOTES]
    if entry.version:
        operation.after = operation.after | {DRIVER: entry.version}
    if entry.outcome == Outcome.UPGRADED:
        operation.after = operation.after | Goal(entry.target or "").steps
    if operation.outcome is None or entry.purpose == "repair":
        operation.outcome, operation.message = entry.outcome, entry.reason[:600]
        operation.concluded_at = entry.at


def finish(operation: Operation, ending: Ending, at: datetime) -> None:
    operation.ending, operation.finished_at = ending, max(at, operation.steps[-1].at)
    if operation.outcome is None:
        replaced = ending == "deleted" and operation.steps[-1].state == State.REPLACING
        operation.outcome = Outcome.REPLACED if replaced else ending
