"""What this part of the engine adds to the worker."""

from collections.abc import Callable, Coroutine

from temporalio.client import Client

from activities.base import Activities
from activities.pod_init.probe import StartProbeActivities
from activities.pod_init.timeout import PodInitActivities
from kube.cluster import Cluster
from worker.pod_watcher import PodWatcher
from workflows.pod_init_timeout import PodInitTimeout


async def watch_pods(cluster: Cluster, temporal: Client) -> None:
    await PodWatcher(cluster, temporal).run()


WORKFLOWS: list[type] = [PodInitTimeout]
ACTIVITIES: list[type[Activities]] = [PodInitActivities, StartProbeActivities]
WATCHERS: list[Callable[[Cluster, Client], Coroutine[None, None, None]]] = [watch_pods]
