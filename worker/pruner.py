"""Keeps the record within the policy's age and count, a page at a time."""

import logging
from contextlib import aclosing
from datetime import timedelta

from temporalio.client import Client

from activities.base import now
from kube import paths
from kube.api import KubeError
from kube.cache import NO_NODE
from kube.cluster import Cluster
from kube.operations import count_operations, read_operation, store_operation, stored_objects
from models import keys
from models.operation import Operation
from scheduler.fleet.gates import may_write
from scheduler.record.objects import ended_unseen
from worker.surprises import surviving

log = logging.getLogger(__name__)

_SWEEPS_BETWEEN = 20


async def prune_record(cluster: Cluster, _: Client) -> None:
    pruned_at, under = now() - timedelta(days=1), None
    with cluster.cache.subscribe(NO_NODE) as changes:
        while True:
            policy = cluster.policy
            due = pruned_at + _SWEEPS_BETWEEN * policy.sweep_interval
            if not (may_write(policy) and cluster.cache.fresh):
                await changes.wait()
            elif now() < due and policy.record == under:
                await changes.wait(due)
            else:
                pruned_at, under = now(), policy.record
                with surviving("prune the record"):
                    await _prune(cluster)


async def _prune(cluster: Cluster) -> None:
    try:
        if count := await count_operations(cluster.api):
            excess = count - cluster.policy.record.max_count
            if excess > 0:
                excess -= await _delete_oldest(cluster, excess, f"{keys.OPERATION_CAUSE}=test")
            await _delete_oldest(cluster, excess, "")
            await _finish_abandoned(cluster)
    except KubeError as error:
        log.warning("could not prune the record, and will try again: %s", error)


async def _delete_oldest(cluster: Cluster, excess: int, selector: str) -> int:
    """Deletes that many finished operations, and those that are too old. Returns how many went."""
    deleted, cutoff = 0, now() - cluster.policy.record.max_age
    async with aclosing(stored_objects(cluster.api, selector)) as objects:
        async for raw in objects:
            operation = read_operation(Operation, raw)
            if deleted >= excess and operation and operation.started_at >= cutoff:
                break
            if operation and operation.finished_at and (deleted < excess or operation.finished_at < cutoff):
                await cluster.api.delete(f"{paths.NODE_OPERATIONS}/{raw['metadata']['name']}")
                deleted += 1
    return deleted


async def _finish_abandoned(cluster: Cluster) -> None:
    async for raw in stored_objects(cluster.api, f"!{keys.OPERATION_FINISHED}"):
        operation = read_operation(Operation, raw)
        if operation and ended_unseen(cluster.snapshot, cluster.policy, operation, now()):
            # The cache may only be behind.
            await cluster.nodes.fetch(operation.node)
            if ended := ended_unseen(cluster.snapshot, cluster.policy, operation, now()):
                await store_operation(cluster.api, ended)
