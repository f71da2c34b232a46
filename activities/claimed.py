"""A node under a claim. Every step acts through this, and so checks the claim each time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from activities.base import calling_workflow, now
from activities.errors import Abandoned, Failed, Halted, raise_for
from kube.api import KubeError
from kube.cluster import Cluster
from kube.events import leave_event
from models import keys
from models.cluster.node import Node
from models.history import Baseline, State, read_baseline
from models.ledger import Ledger
from models.node_change import NodeChange
from models.policy import OBSERVING
from models.steps import Ticket
from scheduler.claims.holding import Cause, claim_lost, interruption, other_fault
from scheduler.fleet.gates import may_write

Result = TypeVar("Result")
_QUIET = timedelta(seconds=10)


class Waiting(str):
    """What a wait is still waiting for."""


class ClaimedNode:
    def __init__(self, cluster: Cluster, ticket: Ticket, *, cordoned: bool = True) -> None:
        self.cluster, self.ticket = cluster, ticket
        self.name, self.claim = ticket.node, ticket.claim
        self._cordoned = cordoned

    async def current(self) -> Node:
        """The node from the cache, provided that it is still ours."""
        try:
            return self._ours(self.cluster.snapshot.nodes.get(self.name), self.cluster.ledger.cached)
        except Abandoned:
            # The cache may only be behind another worker's write.
            return await self.fetch()

    async def fetch(self) -> Node:
        """The same from the API server. The node is read first, so a patch on it is safe afterwards."""
        node = await self.cluster.nodes.fetch(self.name)
        return self._ours(node, await self.cluster.ledger.fetch())

    def check_may_disrupt(self, node: Node) -> None:
        cluster = self.cluster
        found = interruption(cluster.snapshot, cluster.policy, cluster.ledger.cached, self.claim, node, now())
        # A person's command stands however old our view is. A fault may have cleared since.
        if not cluster.cache.fresh and (found is None or found.cause == Cause.FAULTED):
            raise Halted("the view of the cluster is stale")
        raise_for(found)

    def check_no_other_fault(self, node: Node) -> None:
        raise_for(other_fault(self.cluster.snapshot, self.cluster.policy, self.claim, node, now()))

    def check_may_write(self) -> None:
        if not may_write(self.cluster.policy):
            raise Halted(OBSERVING)

    async def change(self, decide: Callable[[Node], NodeChange | None]) -> Node:
        self.check_may_write()

        def while_ours(node: Node) -> NodeChange | None:
            change = decide(self._ours(node, self.cluster.ledger.cached))
            if not (change and (change.patch_for(node) or change.step_of)):
                return None
            return replace(change, annotations={**change.annotations, keys.STEP: str(self.ticket.step)})

        return self._ours(await self.cluster.nodes.change(await self.current(), while_ours), None)

    async def enter(self, state: State, message: str, also: NodeChange | None = None) -> Node:
        """Shows a step on the node and in an Event."""
        also = also or NodeChange()
        labels, annotations = {keys.STATE: state, **also.labels}, {keys.REASON: None, **also.annotations}
        change = replace(also, labels=labels, annotations=annotations)
        node = await self.change(lambda _: change)
        await self.event(node, state.capitalize(), message)
        return node

    async def show(self, waiting_for: str) -> None:
        await self.change(lambda _: NodeChange(annotations={keys.REASON: waiting_for[:600] or None}))

    async def event(self, node: Node, reason: str, message: str, *, warning: bool = False) -> None:
        occasion = "/".join([self.claim.token, node.boot_id, *self.ticket.tried])
        await leave_event(self.cluster.api, node, reason, message, occasion=occasion, warning=warning)

    async def wait(
        self, deadline: datetime, check: Callable[[Node], Result | Waiting], *, aloud: bool = True
    ) -> Result:
        """Asks `check` at each change to the node or its pods, until it has a result.

        A long wait shows its cause on the node. A caller that shows its own turns `aloud` off.
        """
        shown, quiet_until = "", now() + _QUIET if aloud else deadline
        with self.cluster.cache.subscribe(self.name) as changes:
            while isinstance(result := check(await self.current()), Waiting):
                if (moment := now()) >= deadline:
                    if not self.cluster.cache.fresh:
                        raise Halted("the view of the cluster is stale")
                    raise Failed(f"timed out: {result}")
                if moment >= quiet_until and result != shown:
                    await self.mention(shown := result)
                await changes.wait(deadline, None if shown else quiet_until)
        if shown:
            await self.mention("")
        return result

    async def mention(self, waiting_for: str) -> None:
        """A note that cannot be written must not end the wait."""
        with suppress(KubeError, Halted):
            await self.show(waiting_for)

    def baseline(self, node: Node) -> Baseline:
        return read_baseline(node.annotations.get(keys.BASELINE)) or Baseline()

    def _ours(self, node: Node | None, ledger: Ledger | None) -> Node:
        if reason := claim_lost(node, self.ticket, cordoned=self._cordoned):
            raise Abandoned(reason)
        if ledger and (ledger.claims.get(self.name) != self.claim or self.claim.owner != calling_workflow()):
            raise Abandoned("this workflow does not hold the node's claim")
        assert node
        return node
