"""Which pods are timed, and whether anything may be done about them."""

from datetime import timedelta

from models import keys
from models.cluster.devices import ResourceClaim
from models.cluster.groups import KueueWorkload
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.fleet.gates import in_scope
from scheduler.fleet.gpus import is_gpu_class, is_gpu_resource
from scheduler.fleet.holders import gpu_use, is_reservation

# A kubelet's first report sets the start time and `Ready=False` together, each to the second.
_FIRST_REPORT = timedelta(seconds=2)


def covers_namespace(policy: Policy, namespace: str) -> bool:
    chosen = policy.pod_init.namespaces
    return namespace not in ("kube-system", keys.NAMESPACE) and (not chosen or namespace in chosen)


def covers_pod(snapshot: Snapshot, policy: Policy, pod: Pod) -> bool:
    if pod.finished or pod.deleted_at or not covers_namespace(policy, pod.namespace):
        return False
    if pod.daemon_set or pod.mirror or is_reservation(policy, pod):
        return False
    node = snapshot.get(Node, pod.node_name)
    if node and not in_scope(policy, node):
        return False
    return gpu_use(snapshot, policy, pod) is not None or _claims_gpus(snapshot, pod)


def covers_queued(snapshot: Snapshot, policy: Policy, queued: KueueWorkload) -> bool:
    if queued.has("Finished") or queued.deleted_at or not covers_namespace(policy, queued.namespace):
        return False
    return any(
        amount and "/" in name and is_gpu_resource(snapshot, policy, name)
        for pod_set in queued.pod_sets
        for container in pod_set.containers
        for name, amount in (container.amounts or {}).items()
    )


def has_been_ready(pod: Pod) -> bool:
    """`Ready=False` keeps the time of the kubelet's first report until the pod has been ready."""
    ready = pod.condition("Ready")
    if ready is None or ready.status == "True":
        return ready is not None
    began = pod.started_at or pod.created_at
    if not (ready.last_transition_time and began) or ready.last_transition_time - began <= _FIRST_REPORT:
        return False
    return pod.phase != "Pending" or any(
        each.restart_count or each.exit_code is not None for each in pod.statuses
    )


def _claims_gpus(snapshot: Snapshot, pod: Pod) -> bool:
    """A claim that is not allocated yet has only its requests to show."""
    claims = filter(None, (snapshot.get(ResourceClaim, key) for key in pod.claim_keys))
    return any(is_gpu_class(name) for claim in claims for each in claim.requests for name in each.classes)
