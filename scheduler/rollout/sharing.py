"""Lets rollouts share a drain: a node that another is due to take stays empty when its claim ends."""

from dataclasses import replace
from datetime import datetime, timedelta

from models import keys
from models.cluster.node import Node
from models.history import Outcome, State
from models.ledger import Ledger
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Index, Snapshot
from models.steps import Release
from models.upgrade import UpgradeRecord
from scheduler.claims.marks import back_in_service
from scheduler.common.text import some, stamp
from scheduler.drain.victims import work_on
from scheduler.fleet.gates import is_urgent, rollouts_halted
from scheduler.fleet.node_state import is_kept
from scheduler.fleet.other_controllers import opt_back_in
from scheduler.fleet.windows import window_refusal
from scheduler.rollout.progress import has_work_for

# A rollout answers within seconds, unless it is still asking a large fleet for its versions.
_LONGEST = timedelta(minutes=10)
_SOUND = (Outcome.UPGRADED, Outcome.REBOOTED, Outcome.REPAIRED)
KEPT: Index[Node, None] = Index(Node, lambda node: is_kept(node) or None, lambda _: None)


def kept_if_wanted(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    node: Node,
    request: Release,
    release: NodeChange,
    now: datetime,
) -> NodeChange:
    """`release`, but without its uncordon if a rollout may want the node. That one decides for itself."""
    if release.unschedulable is not False or request.outcome not in _SOUND or rollouts_halted(policy, ledger):
        return release
    due = [
        name
        for name, record in ledger.upgrades.items()
        if name != request.ticket.claim.upgrade
        and _is_due(policy, record, now)
        and has_work_for(snapshot, policy, ledger, record, node)
    ]
    if not due or work_on(snapshot, policy, node.name).victims:
        return release
    # The autoscalers must not remove the empty node meanwhile.
    labels, annotations = opt_back_in(node)
    marks = {key: value for key, value in release.annotations.items() if key not in annotations}
    marks |= _marks(due) | {keys.CORDONED: "true", keys.SINCE: stamp(now)}
    state = {key: value for key, value in release.labels.items() if key not in labels}
    return replace(release, labels=state | {keys.STATE: State.KEPT}, annotations=marks, unschedulable=None)


def kept_for(node: Node) -> list[str]:
    return node.annotations.get(keys.KEPT_FOR, "").split() if is_kept(node) else []


def declined(node: Node, rollout: str) -> NodeChange | None:
    """The last rollout to decline a kept node returns it."""
    wanting = kept_for(node)
    if rollout not in wanting:
        return None
    wanting.remove(rollout)
    return NodeChange(annotations=_marks(wanting)) if wanting else _returned(node)


def kept_in_vain(ledger: Ledger, node: Node, now: datetime) -> NodeChange | None:
    """For the sweeper: the rollouts that the node waits for have ended, or do not answer."""
    if not is_kept(node) or node.name in ledger.claims:
        return None
    running = any(name in ledger.upgrades and not ledger.upgrades[name].result for name in kept_for(node))
    recent = node.history and now - node.history[-1].at < _LONGEST
    return None if running and recent else _returned(node)


def _is_due(policy: Policy, record: UpgradeRecord, now: datetime) -> bool:
    if (
        record.result
        or record.aborted
        or record.paused
        or record.asking
        or record.spec.action in ("drain", "test")
    ):
        return False
    return record.due_at <= now and (is_urgent(policy, record.spec) or not window_refusal(policy, now))


def _marks(rollouts: list[str]) -> dict[str, str | None]:
    return {keys.KEPT_FOR: " ".join(rollouts), keys.REASON: f"it stays empty for rollout {some(rollouts)}"}


def _returned(node: Node) -> NodeChange:
    if node.hold is None:
        return back_in_service(node, {})
    return NodeChange({keys.STATE: State.HELD}, {keys.KEPT_FOR: None, keys.REASON: node.hold})
