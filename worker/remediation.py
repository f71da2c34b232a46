"""What remediation adds to the worker."""

import asyncio
from collections.abc import Callable, Coroutine

from temporalio.client import Client

from activities.base import Activities
from activities.evidence import EvidenceActivities
from activities.incident import IncidentActivities
from activities.notify import NotifyActivities
from activities.remedies import RemedyActivities
from activities.repair_test import RepairTestActivities
from kube.cluster import Cluster
from worker.alert_receiver import receive_alerts
from worker.fault_watcher import FaultWatcher
from worker.notifier import notify
from worker.repair_starter import RepairStarter
from workflows.node_remediation import NodeRemediation
from workflows.notification import Notification


async def watch_faults(cluster: Cluster, temporal: Client) -> None:
    starter = RepairStarter(cluster, temporal)
    async with asyncio.TaskGroup() as group:
        group.create_task(starter.run())
        group.create_task(FaultWatcher(cluster, starter).run())


WORKFLOWS: list[type] = [NodeRemediation, Notification]
ACTIVITIES: list[type[Activities]] = [
    EvidenceActivities,
    IncidentActivities,
    NotifyActivities,
    RemedyActivities,
    RepairTestActivities,
]
WATCHERS: list[Callable[[Cluster, Client], Coroutine[None, None, None]]] = [
    watch_faults,
    notify,
    receive_alerts,
]
