"""The rest of an upgrade, forecast from where it stands. Both `plan` and `status` show it."""

from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

from models.history import Outcome
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.claims.membership import Membership
from scheduler.rollout.canary import canary_stage
from scheduler.rollout.forecast import Forecast, forecast
from scheduler.rollout.queue import CandidateQueue
from scheduler.rollout.state import Rollout


class Estimate(NamedTuple):
    pending: set[str]
    """The nodes that are still to be taken. Each is in a wave of the forecast, or blocked there."""
    queue: CandidateQueue
    node_duration: timedelta
    forecast: Forecast


def estimate(snapshot: Snapshot, policy: Policy, ledger: Ledger, rollout: Rollout, now: datetime) -> Estimate:
    """A paused upgrade is taken to be resumed now. An aborted one only finishes the nodes in progress."""
    record, nodes = rollout.record, rollout.nodes
    pending = set() if record.aborted else {*nodes["waiting"], *nodes["blocked"]} - ledger.stalls.keys()
    pending -= rollout.unfit.keys()
    queue = CandidateQueue(snapshot, policy, ledger, record, pending, now, rollout.trials)
    canary = (
        canary_stage(snapshot, policy, ledger, record, nodes["done"], nodes["active"])
        if record.in_canary
        else None
    )
    node_duration = _measured_duration(snapshot, policy, rollout) or policy.upgrade.node_duration
    return Estimate(pending, queue, node_duration, forecast(queue, canary, node_duration))


def expected_finish(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, rollout: Rollout, now: datetime
) -> datetime | None:
    """None while that depends on others: a pause, a stalled node, GitOps, or only blocked nodes left."""
    stalled = ledger.stalls.keys() & rollout.nodes["active"].keys()
    if stalled or rollout.open_ended or rollout.phase not in ("scheduled", "canary", "soaking", "running"):
        return None
    return estimate(snapshot, policy, ledger, rollout, now).forecast.finish


def _measured_duration(snapshot: Snapshot, policy: Policy, rollout: Rollout) -> timedelta | None:
    """The median of the nodes that this attempt has upgraded."""
    # A node's history does not tell the time it took from the time it stood cordoned for its jobs' sake.
    if policy.scheduling.notice or policy.budget.max_early_cordons:
        return None
    upgrade = Membership.of(rollout.record)
    seconds = [
        (entry.at - entry.since).total_seconds()
        for name in rollout.nodes["done"]
        for entry in snapshot.nodes[name].history
        if entry.outcome in (Outcome.UPGRADED, Outcome.REBOOTED)
        and upgrade.is_current(entry)
        and entry.at > entry.since
    ]
    return timedelta(seconds=median(seconds)) if seconds else None
