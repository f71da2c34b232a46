"""Cleans up after workflows that were terminated, and after people who took over with kubectl."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from activities.base import now
from activities.errors import Halted
from activities.node.claim import ticket_for
from activities.node.release import release_claim
from activities.rollout.taints import set_outdated_taint
from activities.stalls import is_refusal, patch_refusal, show_stall, unsuspendable_job
from kube import paths
from kube.api import KubeError
from kube.cache import NO_NODE, TaskJob
from kube.cluster import Cluster
from models import keys
from models.cluster.base import ConfigMap
from models.cluster.node import Node
from models.history import Outcome
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.steps import Release
from models.upgrade import UpgradeRecord
from scheduler.claims.marks import tidy
from scheduler.claims.recovery import mirrored_claims
from scheduler.claims.stalls import leftover_tasks, moot_stalls, stall_unshown
from scheduler.fleet.gates import may_write
from scheduler.reports.left_out import outlived
from scheduler.rollout.advance import terminated
from scheduler.rollout.sharing import kept_in_vain
from scheduler.rollout.taints import tainted_by
from worker.surprises import surviving

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, cluster: Cluster, temporal: Client) -> None:
        self._cluster, self._temporal = cluster, temporal

    async def run(self) -> None:
        cluster = self._cluster
        while True:
            if may_write(cluster.policy) and cluster.cache.fresh:
                chores = (self._mend_ledger, self._claims, self._upgrades, self._requests, self._stalls)
                for chore in (*chores, self._nodes, self._expired):
                    async with self._guarded():
                        await chore()
            await self._rest()

    @asynccontextmanager
    async def _guarded(self, node: str | None = None, token: str | None = None) -> AsyncIterator[None]:
        """What goes wrong with one node, or one chore, holds up no other."""
        with surviving(f"sweep {node or 'the cluster'}"):
            try:
                yield
            except (KubeError, RPCError, Halted) as error:
                if node and isinstance(error, KubeError) and is_refusal(error):
                    await show_stall(self._cluster, node, error, token)
                else:
                    log.warning("sweep failed, and will be repeated: %s", error)

    async def _rest(self) -> None:
        began = now()
        with self._cluster.cache.subscribe(NO_NODE) as changes:
            # The policy may shorten the interval meanwhile.
            while now() < (until := began + self._cluster.policy.sweep_interval):
                await changes.wait(until)

    async def _mend_ledger(self) -> None:
        cluster = self._cluster

        def with_strays(ledger: Ledger) -> Ledger:
            mirrored = mirrored_claims(cluster.snapshot)
            return ledger.with_claims(
                {name: mirrored[name] for name in strays & mirrored.keys() - {*ledger.claims}}
            )

        # A claim that only its node shows was edited out of the ledger; entered again, it can be ended.
        strays = mirrored_claims(cluster.snapshot).keys() - cluster.ledger.cached.claims.keys()
        for name in strays:
            await cluster.nodes.fetch(name)
        if strays or not cluster.ledger.intact:
            ledger = await cluster.ledger.change(with_strays)
            if ledger.stop:
                log.error("the engine is stopped: %s", ledger.stop)

    async def _claims(self) -> None:
        cluster = self._cluster
        for name, claim in cluster.ledger.cached.claims.items():
            if self._old(claim.since) and await self._closed(claim.owner):
                async with self._guarded(name, claim.token):
                    await self._release(name, claim)

    async def _release(self, name: str, claim: Claim) -> None:
        cluster = self._cluster
        node = cluster.snapshot.nodes.get(name)
        began = node is not None and node.token == claim.token
        request = Release(
            ticket=ticket_for(cluster, name, claim),
            outcome=Outcome.GIVEN_BACK if began else Outcome.SKIPPED,
            reason=f"{claim.owner} ended without releasing the node",
        )
        await release_claim(cluster, request)

    async def _upgrades(self) -> None:
        cluster = self._cluster
        for name, record in cluster.ledger.cached.upgrades.items():
            if (
                record.result
                or not self._old(record.started_at)
                or not await self._closed(keys.upgrade_id(name))
            ):
                continue

            async with self._guarded():
                await cluster.ledger.change(partial(self._end, record))

    def _end(self, record: UpgradeRecord, ledger: Ledger) -> Ledger:
        return terminated(self._cluster.snapshot, self._cluster.policy, ledger, record, now())

    async def _requests(self) -> None:
        """A request that was cancelled, refused or terminated while it waited has left its note."""
        closed = [owner for owner in self._cluster.ledger.cached.requests if await self._closed(owner)]
        if closed:
            await self._cluster.ledger.change(lambda ledger: ledger.without_requests(closed))

    async def _stalls(self) -> None:
        cluster, ledger = self._cluster, self._cluster.ledger.cached
        over = moot_stalls(cluster.snapshot, cluster.policy, ledger, now())
        for name, stall in ledger.stalls.items():
            node = cluster.snapshot.nodes.get(name)
            if node is None or name in over or stall.token:
                continue
            if not (await patch_refusal(cluster, node) or await unsuspendable_job(cluster, name)):
                over.add(name)
        for pod in leftover_tasks(cluster.snapshot, ledger):
            over.discard(pod.node_name)
            async with self._guarded(pod.node_name):
                await cluster.api.delete(paths.pod(pod.namespace, pod.name))
        if over:
            await cluster.ledger.change(lambda ledger: ledger.without_stalls(over))

    async def _nodes(self) -> None:
        cluster = self._cluster
        running = {name for name, record in cluster.ledger.cached.upgrades.items() if not record.result}
        nodes = list(cluster.snapshot.nodes.values())
        await set_outdated_taint(
            cluster, [node.name for node in nodes if tainted_by(node) not in {None, *running}], None
        )

        def decide(node: Node) -> NodeChange | None:
            ledger = cluster.ledger.cached
            return tidy(node) or kept_in_vain(ledger, node, now()) or stall_unshown(ledger, node)

        for node in nodes:
            if decide(node):
                async with self._guarded(node.name):
                    await cluster.nodes.change(node, decide)

    async def _expired(self) -> None:
        cluster, settings = self._cluster, self._cluster.policy.remediation
        in_use = {claim.token for claim in cluster.ledger.cached.claims.values()}
        for job in list(cluster.snapshot.all(TaskJob).values()):
            if keys.KEEP_FAILED in job.labels and job.labels.get(keys.TOKEN) not in in_use:
                failure = job.condition("Failed")
                ended = (failure and failure.last_transition_time) or job.created_at
                if ended and now() - ended > max(settings.failed_job_ttl, cluster.policy.sweep_interval):
                    async with self._guarded():
                        await cluster.api.delete(
                            f"{paths.OUR_JOBS}/{job.name}", {"propagationPolicy": "Background"}
                        )
        # A part can wait longer for its vendor than evidence is kept.
        nodes = cluster.snapshot.nodes.values()
        needed = {keys.evidence_name(node.incident.id) for node in nodes if node.state and node.incident}
        for kept in list(cluster.snapshot.all(ConfigMap).values()):
            if (
                keys.EVIDENCE in kept.labels
                and kept.name not in needed
                and kept.created_at
                and now() - kept.created_at > settings.evidence_ttl
            ):
                async with self._guarded():
                    await cluster.api.delete(f"{paths.OUR_CONFIGMAPS}/{kept.name}")
        for name in outlived(cluster.snapshot, cluster.ledger.cached):
            await cluster.api.delete(f"{paths.OUR_CONFIGMAPS}/{name}")

    def _old(self, since: datetime) -> bool:
        """A claim is made a moment before its workflow starts."""
        return now() - since > self._cluster.policy.sweep_interval

    async def _closed(self, workflow_id: str) -> bool:
        """Only Temporal's word counts: an error here ends the sweep."""
        try:
            status = (await self._temporal.get_workflow_handle(workflow_id).describe()).status
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                return True
            raise
        return status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
