"""The verdict that one pod goes, and in what way. No pod but our own is removed without one."""

from dataclasses import dataclass
from enum import Enum, auto

from models.cluster.pod import Pod
from models.policy import Policy


class Way(Enum):
    EVICT = auto()
    """Through the Eviction API, which refuses what a PodDisruptionBudget does not allow."""
    FORCE = auto()
    """Deleted at the drain's timeout, past the PodDisruptionBudget that has refused its eviction."""
    DELETE = auto()
    """For a pod of the GPU stack that no PodDisruptionBudget guards."""
    DELETE_UNSTARTED = auto()
    """Only if it has not changed since it was judged, for it may have started meanwhile."""
    FORGET = auto()
    """Only the object is left, because its machine is proven to be off."""


@dataclass(frozen=True)
class Removal:
    pod: Pod
    way: Way
    grace_seconds: int | None = None
    """None leaves the pod its own grace period."""


def by_drain(policy: Policy, pod: Pod, way: Way) -> Removal:
    return Removal(pod, way, drain_grace_seconds(policy))


def drain_grace_seconds(policy: Policy) -> int | None:
    grace = policy.drain.grace_period
    # Zero would remove the object without waiting for its processes.
    return None if grace is None else max(round(grace.total_seconds()), 1)


def after_power_off(pods: list[Pod]) -> list[Removal]:
    """The pods that were told to stop, and whose kubelet never confirmed it, run no more."""
    return [Removal(pod, Way.FORGET, 0) for pod in pods if pod.deleted_at]
