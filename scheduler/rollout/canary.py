"""How far an upgrade's canaries have come."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from models.cluster.node import Node
from models.history import HistoryEntry, Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.benchmarks.soak import soak_length
from scheduler.benchmarks.stored import latest_made_by
from scheduler.claims.membership import entries_for
from scheduler.fleet.gpus import gpu_count
from scheduler.fleet.layout import being_divided, layout_of, redivided
from scheduler.fleet.node_state import awaits_repair, is_kept, is_quarantined


class CanaryStage(NamedTuple):
    places: int
    """How many more canaries are to be started."""
    soaked_at: datetime | None = None
    """When the soak ends. It is known once every canary is back in service."""
    sickness: str | None = None
    """What has gone wrong with a canary since it came back."""
    back_at: datetime | None = None
    """When the soak began."""
    canaries: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why a canary stays out of service until a person acts."""


def canary_stage(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    done: Collection[str],
    active: Collection[str],
) -> CanaryStage:
    """For an upgrade that is `in_canary`. A node that already had the version proves nothing, and is none."""
    canary = record.spec.canary
    assert canary
    canaries = {
        name: entry
        for name in done
        for entry in entries_for(snapshot.nodes[name], record.spec)
        if (entry.outcome == Outcome.UPGRADED and not _proved_nothing(record, snapshot.nodes[name]))
        or (entry.outcome == Outcome.REBOOTED and entry.at > record.due_at)
    }
    if len(canaries) < canary.nodes or active:
        return CanaryStage(max(canary.nodes - len(canaries) - len(active), 0))
    # The soak is under work, so it begins when the rollouts that share a canary's drain have let go of it.
    if out := sorted(
        name for name in canaries if is_kept(snapshot.nodes[name]) or _is_upgrading(ledger, name)
    ):
        stalls = (
            f"{name} cannot return: {ledger.stalls[name].cause}" for name in out if name in ledger.stalls
        )
        return CanaryStage(0, obstacle=next(stalls, None))
    sickness = (_sickness(snapshot, policy, ledger, name, entry) for name, entry in canaries.items())
    entries = (entry for name in canaries for entry in snapshot.nodes[name].history)
    back_at = max(entry.at for entry in entries if entry.purpose == "upgrade")
    soaked_at = back_at + soak_length(policy.soak, canary.soak)
    return CanaryStage(0, soaked_at, next(filter(None, sickness), None), back_at, tuple(sorted(canaries)))


def _proved_nothing(record: UpgradeRecord, node: Node) -> bool:
    """After `retry`, another node takes the place of a canary that was changed without a result."""
    return any(
        each.attempt != record.attempt and each.comparison and each.comparison.verdict == "inconclusive"
        for each in latest_made_by(record, node).values()
    )


def _is_upgrading(ledger: Ledger, name: str) -> bool:
    return name in ledger.claims and ledger.claims[name].purpose == "upgrade"


def _sickness(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, name: str, entry: HistoryEntry
) -> str | None:
    node, claim = snapshot.nodes[name], ledger.claims.get(name)
    if claim and claim.purpose == "maintenance":
        return None
    later = node.history[node.history.index(entry) + 1 :]
    if (
        claim
        or is_quarantined(node)
        or awaits_repair(node)
        or any(each.purpose == "repair" for each in later)
    ):
        return f"canary {name} needed repair during its soak"
    if not node.ready:
        return f"canary {name} became NotReady during its soak"
    redone = being_divided(node) or (entry.layout and redivided(entry.layout, layout_of(policy, node)))
    if not redone and (gpus := gpu_count(snapshot, policy, node)) < entry.gpus:
        return f"canary {name} fell to {gpus} of {entry.gpus} GPUs during its soak"
    return None
