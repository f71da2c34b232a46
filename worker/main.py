"""The worker process."""

import asyncio
import logging
import signal
import time
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Worker

from kube.api import KubeError
from kube.cluster import Cluster, connect
from models import keys
from worker import registry
from worker.interceptors import HEARTBEAT_SECONDS, Conduct
from worker.sweeper import Sweeper
from worker.temporal import connect_temporal

log = logging.getLogger(__name__)

# Above the largest budget.maxParallel, with room for the workflows that wait for a claim.
_WAIT_SLOTS = 5000
_UNAUTHORIZED_SECONDS = 120


async def run_worker(context: str | None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    stopping = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stopping.set)

    async with connect("worker", context) as cluster:
        temporal = await connect_temporal()
        steps, waits = _workers(cluster, temporal)
        async with steps, waits, asyncio.TaskGroup() as group:
            chores = [cluster.cache.follow(), Sweeper(cluster, temporal).run(), _exit_if_locked_out(cluster)]
            chores += [watcher(cluster, temporal) for watcher in registry.WATCHERS]
            tasks = [group.create_task(chore) for chore in chores]
            log.info("worker ready, in %s mode", cluster.policy.mode)
            await stopping.wait()
            for task in tasks:
                task.cancel()


def _workers(cluster: Cluster, temporal: Client) -> tuple[Worker, Worker]:
    activities, heartbeat = registry.activities(cluster), timedelta(seconds=HEARTBEAT_SECONDS)
    steps = Worker(
        temporal,
        task_queue=keys.TASK_QUEUE,
        workflows=registry.WORKFLOWS,
        workflow_runner=registry.RUNNER,
        activities=activities,
        interceptors=[Conduct()],
        max_heartbeat_throttle_interval=heartbeat,
        # How long a workflow waits for the worker that has it cached, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=5),
    )
    # Waits are cut off at shutdown, and another worker takes them up.
    waits = Worker(
        temporal,
        task_queue=keys.WAIT_QUEUE,
        activities=activities,
        interceptors=[Conduct()],
        max_heartbeat_throttle_interval=heartbeat,
        max_concurrent_activities=_WAIT_SLOTS,
    )
    return steps, waits


async def _exit_if_locked_out(cluster: Cluster) -> None:
    """A restart gets a fresh token and shows in the Deployment's status; retrying for ever does neither."""
    while True:
        await asyncio.sleep(5)
        since = cluster.api.unauthorized_since
        if since and time.monotonic() - since > _UNAUTHORIZED_SECONDS:
            raise KubeError(401, f"the API server has refused our credentials for {_UNAUTHORIZED_SECONDS} s")
