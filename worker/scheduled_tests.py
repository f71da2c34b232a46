"""Starts the policy's repeating tests."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.base import now
from kube.cache import NO_NODE
from kube.cluster import Cluster
from models import keys
from models.signature import Signature
from models.upgrade import UpgradeSpec
from scheduler.rollout.admission import start_refusal
from scheduler.rollout.scheduled_tests import due_tests
from worker.starting import start
from worker.surprises import surviving

log = logging.getLogger(__name__)

_AFTER_A_REFUSAL = timedelta(minutes=5)


async def start_scheduled_tests(cluster: Cluster, temporal: Client) -> None:
    tried: dict[str, tuple[object, datetime]] = {}
    with cluster.cache.subscribe(NO_NODE) as changes:
        while True:
            policy, ledger = cluster.policy, cluster.ledger.cached
            for spec in due_tests(policy, ledger, now()) if cluster.cache.fresh else ():
                # A start that has left no new record was refused, or is still under way.
                grounds = policy, ledger.upgrades.get(spec.name)
                earlier, at = tried.get(spec.name, (None, now()))
                if earlier != grounds or now() >= at + _AFTER_A_REFUSAL:
                    tried[spec.name] = grounds, now()
                    with surviving(f"start test {spec.name}"):
                        await _start(cluster, temporal, spec)
            await changes.wait(now() + policy.sweep_interval)


async def _start(cluster: Cluster, temporal: Client, spec: UpgradeSpec) -> None:
    # Another worker may have run it since our cache last heard.
    ledger = await cluster.ledger.fetch()
    if spec not in due_tests(cluster.policy, ledger, now()):
        return
    if refusal := start_refusal(cluster.snapshot, cluster.policy, ledger, spec, now()):
        log.warning("test %s cannot start: %s", spec.name, refusal)
        return
    with suppress(WorkflowAlreadyStartedError):
        memo = {keys.SIGNATURE: Signature(by="the policy's testing.schedules")}
        summary = spec.goal.heading(spec.name)
        await start(temporal, "DriverUpgrade", spec, keys.upgrade_id(spec.name), summary, memo=memo)
