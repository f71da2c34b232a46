"""Spreads an upgrade's starts over time.

Nodes that start together drain, download and reboot together, and each is out of service the longer for it.
"""

from datetime import datetime

from models.ledger import Ledger
from models.policy import Policy
from scheduler.rollout.state import Rollout

# So that a look which comes late does not slow the rollout.
_CATCH_UP = 4


def limit_start_rate(rollout: Rollout, policy: Policy, ledger: Ledger, now: datetime) -> None:
    """Drops the starts that would come too soon."""
    interval = policy.upgrade.start_interval
    # A NoSchedule taint is set together with the start that it belongs to.
    if not (interval and rollout.start) or rollout.no_schedule:
        return
    name = rollout.record.spec.name
    times = [claim.since for claim in ledger.claims.values() if claim.upgrade == name]
    # Another worker's clock may be ahead of ours.
    latest = max((time for time in times if time <= now + interval), default=now - interval)
    due = min(max((now - latest) // interval, 0), _CATCH_UP)
    turn = (now if due else latest) + interval
    rollout.postpone_starts(due, turn, "it is next; starts are upgrade.startInterval apart")
