"""Notes in the ledger why a request for one node waits, so that `gpurefit status` can show it."""

from datetime import datetime, timedelta

from temporalio import activity

from activities.base import calling_workflow, now
from kube.cluster import Cluster
from models.ledger import Ledger, WaitingRequest

# A request that is granted sooner is not worth a write, and neither is a cause that changes faster.
_SHOW_AFTER = timedelta(milliseconds=300)
_SHOW_EVERY = timedelta(seconds=3)


class WaitingNote:
    """Whoever grants the claim removes the note in the same write. Otherwise the sweeper does."""

    def __init__(self, cluster: Cluster, node: str, action: str | None = None) -> None:
        self._action = action
        self._cluster, self._node, self._show_at = cluster, node, now() + _SHOW_AFTER

    async def show(self, cause: str) -> datetime | None:
        """Returns when to call it again, if the cause could not be shown yet."""
        cluster, owner = self._cluster, calling_workflow()
        waiting = WaitingRequest(node=self._node, cause=cause[:400], since=activity.info().scheduled_time)
        waiting.action = self._action

        def decide(ledger: Ledger) -> Ledger:
            return ledger.with_request(owner, waiting)

        if not cluster.cache.fresh or decide(cluster.ledger.cached) == cluster.ledger.cached:
            return None
        if now() < self._show_at:
            return self._show_at
        await cluster.ledger.change(decide)
        self._show_at = now() + _SHOW_EVERY
        return None
