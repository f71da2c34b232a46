"""Starts, edits and ends the rollouts that NodeRollout objects describe, and writes their status."""

import asyncio
import logging
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.base import now
from kube import paths
from kube.api import Json, KubeError
from kube.cache import NO_NODE
from kube.cluster import Cluster
from kube.slices import in_slices
from models import keys
from models.cluster.node_rollout import NodeRollout
from models.upgrade import UpgradeSpec
from scheduler.fleet.gates import may_write
from scheduler.reports.node_rollout import shown_status, status_of
from scheduler.rollout.admission import start_refusal
from scheduler.rollout.node_rollouts import (
    deletion_step,
    followed,
    has_started,
    record_of,
    signature_of,
    spec_of,
)
from worker.starting import RPC_PATIENCE, start
from worker.surprises import surviving

log = logging.getLogger(__name__)

_REST_SECONDS = 0.25
_LOOK_EVERY = timedelta(seconds=2)
_START_EVERY = timedelta(seconds=30)


class NodeRollouts:
    """Any number of workers may run one: each write is conditional, and a start that repeats is refused."""

    def __init__(self, cluster: Cluster, temporal: Client) -> None:
        self._cluster, self._temporal = cluster, temporal
        self._started: dict[tuple[str, int], datetime] = {}

    async def run(self) -> None:
        cluster, looked_at = self._cluster, now()
        seen: object = None
        with cluster.cache.subscribe(NO_NODE) as changes:
            while True:
                items = list(cluster.snapshot.all(NodeRollout).values())
                # Changes to nodes and pods only move the counts, and can wait.
                news = items, cluster.policy, cluster.ledger.cached.upgrades
                if (
                    may_write(cluster.policy)
                    and cluster.cache.fresh
                    and (news != seen or now() >= looked_at + _LOOK_EVERY)
                ):
                    seen, looked_at = news, now()
                    for item in items:
                        with surviving(f"follow NodeRollout {item.name}"):
                            await self._look_at(item)
                    await asyncio.sleep(_REST_SECONDS)
                await changes.wait(now() + _LOOK_EVERY if items else None)

    async def _look_at(self, item: NodeRollout) -> None:
        try:
            await self._reconcile(item)
        except (KubeError, RPCError) as error:
            if not (isinstance(error, KubeError) and error.status in (404, 409)):
                log.warning("could not follow NodeRollout %s, and will try again: %s", item.name, error)

    async def _reconcile(self, item: NodeRollout) -> None:
        cluster, refusal = self._cluster, None
        if not item.deleted_at and keys.FINALIZER not in item.finalizers:
            item = await self._patch(item, "", {"finalizers": [*item.finalizers, keys.FINALIZER]})
        decide = partial(followed, cluster.snapshot, cluster.policy, item=item, now=now())
        if decide(cluster.ledger.cached) != cluster.ledger.cached:
            await cluster.ledger.change(decide)
        ledger = cluster.ledger.cached
        if not record_of(ledger, item) and has_started(item) and not item.status.get("finishedAt"):
            # Another worker's cache may have been ahead of ours.
            ledger = await cluster.ledger.fetch()
        if item.deleted_at and await self._has_let_go(item):
            return
        if not (record_of(ledger, item) or has_started(item) or item.deleted_at):
            refusal = await self._start(item)
        status = await in_slices(
            cluster.snapshot,
            lambda: status_of(cluster.snapshot, cluster.policy, cluster.ledger.cached, item, refusal, now()),
        )
        if status != shown_status(item):
            await self._patch(item, "/status", {}, status=status.model_dump(mode="json"))

    async def _start(self, item: NodeRollout) -> str | None:
        """Returns why it cannot start. It is tried again for as long as the object stands."""
        cluster, spec = self._cluster, spec_of(item)
        if isinstance(spec, str):
            return spec
        if refusal := start_refusal(cluster.snapshot, cluster.policy, cluster.ledger.cached, spec, now()):
            return refusal
        if item.spec.get("paused"):
            return None
        self._started = {key: at for key, at in self._started.items() if now() - at < _START_EVERY}
        try:
            if (item.uid, item.generation) not in self._started:
                with suppress(WorkflowAlreadyStartedError):
                    await self._open(spec, memo={"source": item.uid, keys.SIGNATURE: signature_of(item)})
                self._started[item.uid, item.generation] = now()
            workflow = self._temporal.get_workflow_handle(keys.upgrade_id(item.name))
            if (await workflow.describe(rpc_timeout=RPC_PATIENCE)).status == WorkflowExecutionStatus.FAILED:
                await workflow.result(rpc_timeout=RPC_PATIENCE)
        except WorkflowFailureError as error:
            return str(getattr(error.cause, "message", error))
        except RPCError as error:
            return f"Temporal does not answer: {error.message}"
        return None

    async def _has_let_go(self, item: NodeRollout) -> bool:
        record = record_of(await self._cluster.ledger.fetch(), item)
        step = deletion_step(self._cluster.snapshot, record)
        if record and step == "release":
            await self._open(record.spec, {keys.SIGNATURE: signature_of(item)}, "release")
        if step != "go" or (record is None and await self._is_starting(item)):
            return False
        if keys.FINALIZER in item.finalizers:
            await self._patch(
                item, "", {"finalizers": [each for each in item.finalizers if each != keys.FINALIZER]}
            )
        return True

    async def _is_starting(self, item: NodeRollout) -> bool:
        """Its workflow may have begun without being in the ledger yet, and would then run on unowned."""
        try:
            found = await self._temporal.get_workflow_handle(keys.upgrade_id(item.name)).describe(
                rpc_timeout=RPC_PATIENCE
            )
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return False
        return (
            found.status == WorkflowExecutionStatus.RUNNING
            and await found.memo_value("source", None) == item.uid
        )

    async def _open(
        self, spec: UpgradeSpec, memo: dict[str, object] | None = None, signal: str | None = None
    ) -> None:
        workflow_id, summary = keys.upgrade_id(spec.name), f"To {spec.goal.words}"
        await start(self._temporal, "DriverUpgrade", spec, workflow_id, summary, memo=memo, signal=signal)

    async def _patch(self, item: NodeRollout, part: str, metadata: Json, **rest: Json) -> NodeRollout:
        patch = {"metadata": metadata | {"resourceVersion": item.resource_version}, **rest}
        stored = NodeRollout.read(
            await self._cluster.api.patch(f"{paths.NODE_ROLLOUTS}/{item.name}{part}", patch)
        )
        self._cluster.cache.refresh(stored)
        return stored


async def follow_node_rollouts(cluster: Cluster, temporal: Client) -> None:
    await NodeRollouts(cluster, temporal).run()
