"""The worker process."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import AsyncExitStack
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Worker

from activities.base import now
from kube.api import KubeError
from kube.cluster import Cluster, connect
from kube.slices import in_slices
from models import keys
from scheduler.tenants.notices import letters
from worker import registry
from worker.interceptors import HEARTBEAT_SECONDS, Guards
from worker.settings import read_settings
from worker.surprises import surviving
from worker.sweeper import Sweeper
from worker.telemetry.logs import set_up_logging
from worker.telemetry.recording import Recording
from worker.telemetry.traces import Traces, exporting_traces
from worker.temporal import connect_temporal

log = logging.getLogger(__name__)

# Above the largest budget.maxParallel, with room for the workflows that wait for a claim.
_WAIT_SLOTS = 5000
_UNAUTHORIZED_SECONDS = 120


async def run_worker(context: str | None) -> None:
    settings = read_settings()
    set_up_logging(settings)
    stopping = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stopping.set)

    async with AsyncExitStack() as stack:
        traces = stack.enter_context(exporting_traces())
        endpoints = None
        if settings.http_address:
            from worker.telemetry.endpoints import serving

            # First, so that probes are answered while a large cluster is listed.
            endpoints = await stack.enter_async_context(serving(settings.http_address))
        cluster = await stack.enter_async_context(connect("worker", context))
        temporal = await connect_temporal()
        # The cache makes little garbage that needs the collector, and each full pass would visit all of it.
        gc.freeze()
        gc.set_threshold(20_000)
        steps, waits = _workers(cluster, temporal, traces)
        async with asyncio.TaskGroup() as group:
            chores = [cluster.cache.follow(), Sweeper(cluster, temporal).run(), _exit_if_locked_out(cluster)]
            tasks = [group.create_task(chore) for chore in chores]
            tasks += [group.create_task(watcher(cluster, temporal)) for watcher in registry.WATCHERS]
            await _first_look(cluster)
            async with steps, waits:
                if endpoints:
                    tasks.append(group.create_task(endpoints.report_on(cluster, temporal)))
                log.info("worker ready, in %s mode", cluster.policy.mode)
                await stopping.wait()
                log.info("worker stopping")
                for task in tasks:
                    task.cancel()


async def _first_look(cluster: Cluster) -> None:
    """In a large fleet it takes seconds, in which any steps taken up would miss their heartbeats."""
    # The watchers look first.
    await asyncio.sleep(0)
    with surviving("look at the running rollouts"):
        await in_slices(
            cluster.snapshot, lambda: letters(cluster.snapshot, cluster.policy, cluster.ledger.cached, now())
        )


def _workers(cluster: Cluster, temporal: Client, traces: Traces | None) -> tuple[Worker, Worker]:
    activities, heartbeat = registry.activities(cluster), timedelta(seconds=HEARTBEAT_SECONDS)
    # Outermost first: what is recorded is what the workflow gets to see.
    interceptors = [Recording(traces), Guards(cluster)]
    steps = Worker(
        temporal,
        task_queue=keys.TASK_QUEUE,
        workflows=registry.WORKFLOWS,
        workflow_runner=registry.RUNNER,
        activities=activities,
        interceptors=interceptors,
        max_heartbeat_throttle_interval=heartbeat,
        # How long a workflow waits for the worker that has it cached, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=5),
        # A task that finds no poller waiting goes through Temporal's database.
        max_concurrent_workflow_task_polls=10,
        nonsticky_to_sticky_poll_ratio=0.5,
    )
    # Waits are cut off at shutdown, and another worker takes them up.
    waits = Worker(
        temporal,
        task_queue=keys.WAIT_QUEUE,
        activities=activities,
        interceptors=interceptors,
        max_heartbeat_throttle_interval=heartbeat,
        max_concurrent_activities=_WAIT_SLOTS,
        max_concurrent_activity_task_polls=10,
    )
    return steps, waits


async def _exit_if_locked_out(cluster: Cluster) -> None:
    """A restart gets a fresh token and shows in the Deployment's status; retrying for ever does neither."""
    while True:
        await asyncio.sleep(5)
        since = cluster.api.unauthorized_since
        if since and time.monotonic() - since > _UNAUTHORIZED_SECONDS:
            raise KubeError(401, f"the API server has refused our credentials for {_UNAUTHORIZED_SECONDS} s")
