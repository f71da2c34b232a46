"""Every workflow and activity that the worker serves."""

from collections.abc import Callable
from typing import Any

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.base import Activities
from activities.claim import ClaimActivities
from activities.cordon import CordonActivities
from activities.drain import DrainActivities
from activities.hold import HoldActivities
from activities.install import InstallActivities
from activities.reboot import RebootActivities
from activities.release import ReleaseActivities
from activities.rollout import RolloutActivities
from activities.validate import ValidateActivities
from kube.cluster import Cluster
from worker import pod_init, remediation
from workflows.driver_upgrade import DriverUpgrade
from workflows.node_maintenance import NodeMaintenance
from workflows.node_upgrade import NodeUpgrade

WORKFLOWS = [
    DriverUpgrade,
    NodeMaintenance,
    NodeUpgrade,
    *remediation.WORKFLOWS,
    *pod_init.WORKFLOWS,
]

_ACTIVITIES: list[type[Activities]] = [
    ClaimActivities,
    CordonActivities,
    DrainActivities,
    HoldActivities,
    InstallActivities,
    RebootActivities,
    ReleaseActivities,
    RolloutActivities,
    ValidateActivities,
    *remediation.ACTIVITIES,
    *pod_init.ACTIVITIES,
]

WATCHERS = [*remediation.WATCHERS, *pod_init.WATCHERS]

# Our modules keep no state that a workflow could change, and importing them anew for each is slow.
RUNNER = SandboxedWorkflowRunner(restrictions=SandboxRestrictions.default.with_passthrough_all_modules())


def activities(cluster: Cluster) -> list[Callable[..., Any]]:
    groups = [group(cluster) for group in _ACTIVITIES]
    return [
        getattr(group, name) for group in groups for name in vars(type(group)) if not name.startswith("_")
    ]
