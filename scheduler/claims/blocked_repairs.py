"""A repair whose drain was blocked until its timeout. Its node is quarantined, but not for good."""

from datetime import datetime

from models import keys
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.history import State
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.marks import describe
from scheduler.drain.checkpoint import notice_of
from scheduler.drain.comeback import may_come_back
from scheduler.drain.faulty import with_faulty_node_limits
from scheduler.drain.pdb import pdbs_guarding
from scheduler.drain.surge import surge_for
from scheduler.drain.verdict import DrainState, Verdict, judge_drain
from scheduler.fleet.node_state import is_quarantined
from scheduler.fleet.quarantine import ticket_of
from scheduler.placement.candidates import candidate_of
from scheduler.placement.what_if import WhatIf

_MOST_SURGES = 3


def note_blocked(node: Node, blocked: bool = True) -> NodeChange | None:
    if node.incident is None:
        return None
    incident = node.incident.model_copy(update={"blocked": blocked})
    return NodeChange(annotations={keys.INCIDENT: incident.model_dump_json(exclude_defaults=True)})


def may_clear(node: Node, verdict: Verdict, state: DrainState) -> bool:
    """Whether what a drain timed out on can be seen to end. An operand that is slow to stop cannot."""
    if verdict.of_operands:
        return bool(verdict.blockers)
    return verdict.is_blocked(state) or (node.ready and bool(verdict.remaining))


def was_blocked(node: Node) -> bool:
    """A person who holds the node, or has given it a ticket, has taken it over."""
    blocked = is_quarantined(node) and bool(node.incident and node.incident.blocked)
    return blocked and node.hold is None and not ticket_of(node)


def go_on(
    snapshot: Snapshot, policy: Policy, node: Node, now: datetime, refused: dict[str, str] | None = None
) -> NodeChange | None:
    """Puts the node back in line for its repair, once nothing blocks its drain or more work can leave.

    `refused` says by UID why jobs cannot be suspended, and pods not evicted.
    """
    unmarked = note_blocked(node, False)
    if not (was_blocked(node) and node.incident and unmarked) or node.token:
        return None
    verdict = judge_drain(snapshot, policy, node, now, DrainState(repair=True, unchangeable=refused or {}))
    work = [] if verdict.of_operands else verdict.remaining
    if any((surge := surge_for(snapshot, policy, pod)) and surge.begun for pod in work):
        # The last drain's surge has yet to be put back, and hides the PDB that held its pod.
        return None
    stuck = any(pod.uid in (refused or {}) or (node.ready and pod.deleted_at) for pod in work)
    if (stuck or _would_block_again(snapshot, policy, node, verdict)) and not _can_leave(
        snapshot, work, verdict, refused or {}
    ):
        return None
    return NodeChange(
        {keys.STATE: State.FAULTY}, {**unmarked.annotations, keys.REASON: describe(node.incident)}
    )


def _can_leave(snapshot: Snapshot, work: list[Pod], verdict: Verdict, refused: dict[str, str]) -> bool:
    held = {blocker.pod for blocker in verdict.blockers}
    going = {removal.pod.key for removal in verdict.removals}
    going |= {pod.key for stop in verdict.suspensions for pod in stop.pods}
    # A pod that came back after each eviction would restart the repair for ever.
    return any(
        pod.key in going - held
        and not (pod.uid in refused or pod.deleted_at or pod.daemon_set or may_come_back(snapshot, pod))
        for pod in work
    )


def _would_block_again(snapshot: Snapshot, policy: Policy, node: Node, verdict: Verdict) -> bool:
    """Notices, surges and force begin only with the drain, so each is judged by whether it can succeed."""
    limits = with_faulty_node_limits(policy)
    passing = {pod.key for pod in verdict.notify if notice_of(limits, pod) < limits.drain.timeout}
    if limits.drain.force_after_timeout:
        passing |= {removal.pod.key for removal in verdict.removals}
    surged = {surge.pod.key for surge in verdict.surges}
    # Nothing shows beforehand that a quota or a bad image will stop the second replica once more.
    began = node.incident.since if node.incident else None
    tries = sum(bool(began and entry.at >= began) for entry in node.history)
    if (
        surged
        and tries < _MOST_SURGES
        and not WhatIf(snapshot, policy).refusal(candidate_of(snapshot, policy, (node.name,)))
    ):
        passing |= surged
    # Without a PDB, the replica leaves a faulty node even if no other has started.
    passing |= {surge.pod.key for surge in verdict.surges if not pdbs_guarding(snapshot, surge.pod)}
    return any(blocker.pod not in passing or blocker.lasting for blocker in verdict.blockers)
