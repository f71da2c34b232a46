"""Sees to it that every node which waits for a repair has its workflow."""

import asyncio
import logging
import time
from contextlib import suppress

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from activities.base import now
from activities.stalls import stalling
from kube.cache import Changes
from kube.cluster import Cluster
from kube.workloads import eviction_refusals, suspension_refusals
from models import keys
from models.cluster.node import Node
from models.repair import RemediationSpec
from scheduler.claims.blocked_repairs import go_on, was_blocked
from scheduler.drain.victims import work_on
from scheduler.fleet.gates import repairs_enforced, repairs_halted
from scheduler.fleet.node_state import awaits_repair
from scheduler.placement.candidates import candidate_of
from worker.starting import start
from worker.surprises import surviving

log = logging.getLogger(__name__)

_LULL_SECONDS = 0.15
_LONGEST_GIVING_WAY = 3


class RepairStarter:
    def __init__(self, cluster: Cluster, temporal: Client) -> None:
        self._cluster, self._temporal = cluster, temporal
        self._waiting: dict[str, str] = {}
        """Incident IDs by node."""
        self._unstarted: set[str] = set()
        self._blocked: set[str] = set()
        self._news = Changes()
        self._quiet_at = 0.0

    def consider(self, name: str, node: Node | None) -> None:
        if node is None or not was_blocked(node):
            self._blocked.discard(name)
        elif name not in self._blocked:
            self._blocked.add(name)
            self._news.event.set()
        if node is None or not awaits_repair(node):
            self._waiting.pop(name, None)
            return
        incident = node.incident.id if node.incident else "unknown"
        if self._waiting.get(name) != incident:
            self._waiting[name] = incident
            self._unstarted.add(name)
            self._news.event.set()

    def give_way(self) -> None:
        """In a burst of faults, the cordons matter more than the start of the first repair."""
        self._quiet_at = time.monotonic() + _LULL_SECONDS

    async def lull(self) -> None:
        latest = time.monotonic() + _LONGEST_GIVING_WAY
        while True:
            if (left := min(self._quiet_at, latest) - time.monotonic()) <= 0:
                return
            await asyncio.sleep(left)

    async def run(self) -> None:
        checked = now()
        while True:
            check_at = checked + self._cluster.policy.sweep_interval
            await self._news.wait(check_at if self._waiting or self._blocked else None)
            if now() >= check_at:
                # A workflow may have been terminated, or was just ending when its node faulted again.
                checked, self._unstarted = now(), set(self._waiting)
                for name in list(self._blocked):
                    with surviving(f"take up the repair of {name} again"):
                        await self._go_on(name)
            while self._unstarted and repairs_enforced(self._cluster.policy):
                await self.lull()
                name = self._unstarted.pop()
                with surviving(f"start the repair of {name}"):
                    try:
                        await self._start(name)
                    except RPCError as error:
                        log.warning("could not start a repair, and will try again: %s", error)
                        break

    async def _go_on(self, name: str) -> None:
        cluster = self._cluster
        if not cluster.cache.fresh or repairs_halted(cluster.policy, cluster.ledger.cached):
            return
        node = cluster.snapshot.nodes.get(name)
        if node is None or not go_on(cluster.snapshot, cluster.policy, node, now()):
            return
        async with stalling(cluster, name):
            # The cache does not show that the worker lacks a right, or that a webhook refuses.
            candidate = candidate_of(cluster.snapshot, cluster.policy, (name,))
            refused = await suspension_refusals(cluster, candidate.stops)
            work = work_on(cluster.snapshot, cluster.policy, name).victims
            refused |= await eviction_refusals(cluster, [victim.pod for victim in work])
            await cluster.nodes.change(
                node, lambda node: go_on(cluster.snapshot, cluster.policy, node, now(), refused)
            )

    async def _start(self, name: str) -> None:
        if name in self._waiting:
            with suppress(WorkflowAlreadyStartedError):
                spec = RemediationSpec.model_construct(node=name, incident=self._waiting[name])
                await start(
                    self._temporal, "NodeRemediation", spec, keys.remediation_id(name), f"repair {name}"
                )
