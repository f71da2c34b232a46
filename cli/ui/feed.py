"""The fleet as the cache shows it. It is worked out only while someone looks, and once for all who do."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from kube.cache import Changes
from kube.cluster import Cluster
from models.fleet import FleetStatus, NodeRow
from scheduler.reports.handover import handover
from scheduler.reports.node_list import list_nodes

# Ages and deadlines move on without any change in the cluster. In a large fleet they move in longer steps.
_NODES_A_SECOND = 1000


@dataclass(frozen=True, eq=False)
class Moment:
    now: datetime
    status: FleetStatus
    rows: list[NodeRow]


class Feed:
    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self._cluster, self._changes = cluster, changes
        self._look()

    def moment(self) -> Moment:
        # However many pages ask, time is left for the watches.
        rest = (
            self._cost if self._changes.event.is_set() else max(1, len(self._moment.rows) / _NODES_A_SECOND)
        )
        if time.monotonic() - self._looked_at > rest:
            self._look()
        return self._moment

    def _look(self) -> None:
        began, now, cluster = time.process_time(), datetime.now(UTC), self._cluster
        snapshot, policy, ledger = cluster.snapshot, cluster.policy, cluster.ledger.cached
        status = handover(snapshot, policy, ledger, cluster.policy_error, now)
        self._moment = Moment(now, status, list_nodes(snapshot, policy, ledger, now))
        self._changes.event.clear()
        self._looked_at = time.monotonic()
        # By the clock, a busy machine would delay the page twice over.
        self._cost = time.process_time() - began
