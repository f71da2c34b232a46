"""What a drain makes of each pod."""

from collections.abc import Iterator
from enum import Enum, auto

from models import keys
from models.cluster.pod import Pod
from models.policy import Policy
from models.policy.drain import Safeguard
from models.snapshot import Snapshot
from scheduler.common.parsing import named_like
from scheduler.drain.blocker import Blocker
from scheduler.drain.consent import AUTOSCALER_SAFE_TO_EVICT, autoscaler_annotation, volumes_at_stake
from scheduler.fleet.holders import gpu_use, is_reservation
from scheduler.operators import amd, nvidia_pods
from scheduler.operators.amd_builds import module_built_by


class Role(Enum):
    WORKLOAD = auto()
    """It must go before the node counts as drained."""
    RESERVATION = auto()
    """KAI's hold on a shared GPU. Were it to go first, KAI would delete its consumers outright."""
    OPERAND = auto()
    DRA_DRIVER = auto()
    FINISHED = auto()
    STAYS = auto()
    GPU_DAEMON = auto()
    """A tenant's DaemonSet pod that holds GPUs. It is work, but leaves only when the operands do."""


def is_task_pod(pod: Pod) -> bool:
    return pod.namespace == keys.NAMESPACE and keys.TASK in pod.labels


def role_of(snapshot: Snapshot, policy: Policy, pod: Pod) -> Role:
    if is_task_pod(pod):
        return Role.STAYS
    if pod.finished:
        return Role.FINISHED
    if pod.unreadable:
        return Role.WORKLOAD
    if daemon_set := pod.daemon_set:
        if nvidia_pods.is_driver_pod(pod):
            return Role.STAYS
        use = gpu_use(snapshot, policy, pod)
        # No operand takes GPUs for itself, and a tenant's name or selector may look like an operand's.
        if use and use.gpus and daemon_set not in policy.drain.operands:
            return Role.GPU_DAEMON
        kind = nvidia_pods.deploy_label(pod) or amd.operand_kind(snapshot, pod)
        if kind in (nvidia_pods.DRA_DRIVER, amd.DRA_DRIVER) or named_like(
            daemon_set, policy.drain.dra_drivers
        ):
            return Role.DRA_DRIVER
        if kind or named_like(daemon_set, policy.drain.operands) or use:
            return Role.OPERAND
        return Role.STAYS if policy.drain.daemon_set_pods == "ignore" else Role.WORKLOAD
    of_an_operator = nvidia_pods.is_orphan(pod) or amd.is_kmm_worker(pod) or module_built_by(pod)
    spared = of_an_operator or (pod.mirror and policy.drain.mirror_pods == "ignore")
    if spared and not gpu_use(snapshot, policy, pod):
        return Role.STAYS
    return Role.RESERVATION if is_reservation(policy, pod) else Role.WORKLOAD


def rule_blocker(policy: Policy, pod: Pod) -> Blocker | None:
    """Why the drain policy does not let this workload be evicted."""
    return next(rule_blockers(policy, pod), None)


def rule_blockers(policy: Policy, pod: Pod) -> Iterator[Blocker]:
    def because(reason: str, safeguard: Safeguard | None = None) -> Blocker:
        return Blocker(pod.key, f"{pod.key} {reason}", lasting=True, safeguard=safeguard)

    rules, consent = policy.drain, f"its owner can annotate it {keys.SAFE_TO_EVICT}=true"
    if pod.unreadable:
        yield because(f"has a field that gpurefit cannot read, {pod.unreadable}; move the pod by hand")
    elif pod.mirror:
        yield because("is a static pod, which the API cannot stop; remove its manifest from the node")
    elif rules.daemon_set_pods == "block" and pod.daemon_set:
        yield because("belongs to a DaemonSet; set drain.daemonSetPods: ignore to let the drain go ahead")
    elif autoscaler_annotation(policy, pod, AUTOSCALER_SAFE_TO_EVICT) != "true":
        if rules.ownerless_pods == "block" and pod.controller is None:
            remedy = f"{consent}, or set drain.ownerlessPods: evict"
            yield because(f"has no controller to recreate it; {remedy}", "ownerlessPods")
        if rules.empty_dir_pods == "block" and (volumes := volumes_at_stake(policy, pod)):
            remedy = f"{consent}, or set drain.emptyDirPods: evict"
            yield because(f"would lose the data in emptyDir {volumes[0]}; {remedy}", "emptyDirPods")
