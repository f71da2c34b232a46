"""The operations that only a node's history tells of: those of release 0.1.0, and any that were lost."""

from collections.abc import Container

from models.cluster.node import Node
from models.goal import Goal
from models.history import HistoryEntry, Outcome, State
from models.operation import Operation
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.recovery import mirrored_claim
from scheduler.record.operation import begun, cause_of, conclude, continues, finish, step_to

_LEFT_IN = {
    Outcome.QUARANTINED: State.QUARANTINED,
    Outcome.HELD: State.HELD,
    Outcome.PAUSED: State.AWAITING_WORK,
    Outcome.HANDED_OVER: State.FAULTY,
}


def from_history(
    snapshot: Snapshot, policy: Policy, node: Node, recorded: Container[str] = ()
) -> list[Operation]:
    """Oldest first, without the claims whose tokens are `recorded`.

    A cordon that a person lifted leaves no trace, so a quarantine that no claim ended counts as no time.
    """
    operations: list[Operation] = []
    out: Operation | None = None
    entries = [entry for entry in node.history if was_out(entry)]
    for entry in entries:
        goal, began = Goal(entry.target or ""), entry.out_at or entry.since
        if entry.token in recorded or (out and not continues(out, entry.purpose, goal)):
            if out and (out.outcome == Outcome.HANDED_OVER or (out.rollout or "") == entry.upgrade):
                finish(out, "taken-over", min(began, entry.faulted_at or began))
            elif out:
                finish(out, "returned", out.steps[-1].at)
            out = None
        if entry.token in recorded:
            continue
        if out is None:
            # The incident of a quarantined node is older than its latest repair.
            earliest = (operations and operations[-1].finished_at) or entry.faulted_at or began
            start = min(began, max(entry.faulted_at or began, earliest))
            out = begun(snapshot, policy, node, entry.token, cause_of(entry.purpose, goal), start)
            out.rollout, out.goal = entry.upgrade, entry.target
            operations.append(out)
        step_to(out, State.CORDONED, began)
        conclude(out, entry)
        if state := _LEFT_IN.get(entry.outcome):
            step_to(out, state, entry.at)
        else:
            finish(out, "returned", entry.at)
            out = None
    if out and not _is_still_out(node, out):
        finish(out, "returned", out.steps[-1].at)
    return operations


def _is_still_out(node: Node, operation: Operation) -> bool:
    if claim := mirrored_claim(node):
        return continues(operation, claim.purpose, claim.goal)
    awaited = operation.steps[-1].state in (State.FAULTY, State.AWAITING_WORK)
    return bool(node.state) and awaited == (node.state not in (State.HELD, State.QUARANTINED))


def was_out(entry: HistoryEntry) -> bool:
    """Release 0.1.0 does not say, but cordons no node that needs nothing."""
    if entry.out_at is None:
        return entry.outcome not in (Outcome.UNCHANGED, Outcome.SKIPPED)
    return entry.out_at < entry.at
