"""Every workflow, activity and watcher that the worker serves."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from temporalio.client import Client
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.base import Activities
from activities.node.claim import ClaimActivities
from activities.node.cordon import CordonActivities
from activities.node.drain import DrainActivities
from activities.node.hold import HoldActivities
from activities.node.measure import MeasureActivities
from activities.node.prepare import PrepareActivities
from activities.node.reboot import RebootActivities
from activities.node.release import ReleaseActivities
from activities.node.validate import ValidateActivities
from activities.notify import NotifyActivities
from activities.pod_init.probe import StartProbeActivities
from activities.pod_init.timeout import PodInitActivities
from activities.remediation.evidence import EvidenceActivities
from activities.remediation.incident import IncidentActivities
from activities.remediation.remedies import RemedyActivities
from activities.remediation.rule_tests import RepairTestActivities
from activities.rollout.install import InstallActivities
from activities.rollout.readings import SurveyActivities
from activities.rollout.steps import StepActivities
from activities.rollout.turns import RolloutActivities
from kube.cluster import Cluster
from worker.alert_receiver import receive_alerts
from worker.fault_watcher import FaultWatcher
from worker.forewarning import forewarn_owners
from worker.new_nodes import gate_new_nodes
from worker.node_rollouts import follow_node_rollouts
from worker.notifier import notify
from worker.pod_watcher import PodWatcher
from worker.pruner import prune_record
from worker.published_limits import publish_limits
from worker.recorder import record_operations
from worker.repair_starter import RepairStarter
from worker.restorer import restore
from worker.scheduled_tests import start_scheduled_tests
from workflows.driver_upgrade import DriverUpgrade
from workflows.node_maintenance import NodeMaintenance
from workflows.node_remediation import NodeRemediation
from workflows.node_upgrade import NodeUpgrade
from workflows.notification import Notification, NotificationV2
from workflows.pod_init_timeout import PodInitTimeout

WORKFLOWS = [
    DriverUpgrade,
    NodeMaintenance,
    NodeRemediation,
    NodeUpgrade,
    Notification,
    NotificationV2,
    PodInitTimeout,
]

_ACTIVITIES: list[type[Activities]] = [
    ClaimActivities,
    CordonActivities,
    DrainActivities,
    EvidenceActivities,
    HoldActivities,
    IncidentActivities,
    InstallActivities,
    MeasureActivities,
    NotifyActivities,
    PodInitActivities,
    PrepareActivities,
    RebootActivities,
    ReleaseActivities,
    RemedyActivities,
    RepairTestActivities,
    RolloutActivities,
    StartProbeActivities,
    StepActivities,
    SurveyActivities,
    ValidateActivities,
]


async def _watch_faults(cluster: Cluster, temporal: Client) -> None:
    starter = RepairStarter(cluster, temporal)
    async with asyncio.TaskGroup() as group:
        group.create_task(starter.run())
        group.create_task(FaultWatcher(cluster, starter).run())


async def _watch_pods(cluster: Cluster, temporal: Client) -> None:
    await PodWatcher(cluster, temporal).run()


WATCHERS: list[Callable[[Cluster, Client], Coroutine[None, None, None]]] = [
    _watch_faults,
    notify,
    receive_alerts,
    _watch_pods,
    restore,
    follow_node_rollouts,
    start_scheduled_tests,
    gate_new_nodes,
    record_operations,
    prune_record,
    forewarn_owners,
    publish_limits,
]

# The sandbox imports `workflows` anew for each run, and refuses the clock and random numbers there. Our other
# packages keep no state that a workflow could change, and importing them each time would be slow.
RUNNER = SandboxedWorkflowRunner(
    restrictions=SandboxRestrictions.default.with_passthrough_modules(
        "activities", "models", "pydantic", "scheduler"
    )
)


def activities(cluster: Cluster) -> list[Callable[..., Any]]:
    groups = [group(cluster) for group in _ACTIVITIES]
    return [
        getattr(group, name) for group in groups for name in vars(type(group)) if not name.startswith("_")
    ]
