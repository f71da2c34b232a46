"""The one object on which the owner of a pod is told: the one that they would `kubectl describe`."""

from datetime import datetime
from typing import NamedTuple

from models.cluster.base import KubeObject, Owner
from models.cluster.groups import CoschedulingPodGroup, NativePodGroup, VolcanoPodGroup
from models.cluster.kai import KaiPodGroup
from models.cluster.kinds import KIND_OF
from models.cluster.owners import LeaderWorkerSet
from models.cluster.pod import Pod
from models.notice import WorkloadNotice
from models.policy import Policy
from models.snapshot import Index, Snapshot
from scheduler.common.memo import remembered
from scheduler.drain.roles import Role, role_of
from scheduler.drain.slurm import is_slurm_worker
from scheduler.gangs import gang_of
from scheduler.reports.impact import owner_of
from scheduler.workloads.lineage import workload_of
from scheduler.workloads.time_limits import declared_end

_POD_GROUPS = (KaiPodGroup, VolcanoPodGroup, CoschedulingPodGroup, NativePodGroup)
_DEEPEST = 3
_NODES_BY_NAMESPACE: Index[Pod, str] = Index(
    Pod, lambda pod: pod.namespace if pod.node_name else None, lambda pod: pod.node_name
)


class Addressee(NamedTuple):
    id: str
    """The same for all the pods of one workload."""
    namespace: str
    about: Owner
    owner: str
    annotate: str
    """What to give `kubectl annotate`, so that the annotation holds for its pods."""
    service: bool = False

    @property
    def workload(self) -> str:
        return f"{self.about.kind} {self.namespace}/{self.about.name}"


def addressee_of(snapshot: Snapshot, policy: Policy, pod: Pod) -> Addressee:
    def addressed(about: Owner, annotate: str, *, service: bool = False, key: str = "") -> Addressee:
        identity = f"{pod.namespace}/{key or about.uid}"
        return Addressee(identity, pod.namespace, about, owner_of(policy, pod), annotate, service)

    # A LeaderWorkerSet's workers and Spark's executors belong to their owner through another pod.
    head, workload = pod, workload_of(snapshot, pod)
    for _ in range(_DEEPEST):
        above = (workload.owners[-1] if workload.owners else head).controller
        leader = above and above.kind == "Pod" and snapshot.get(Pod, f"{pod.namespace}/{above.name}")
        if not (above and leader and leader.uid == above.uid):
            break
        head, workload = leader, workload_of(snapshot, leader)

    top = workload.queued if workload.kind == "Workload" else workload.owner
    if above and above.kind == "LeaderWorkerSet":
        top = snapshot.get(LeaderWorkerSet, f"{pod.namespace}/{above.name}") or top
    if top:
        kind = KIND_OF[type(top)]
        resource = kind.kind.lower() + ("" if kind.group in ("apps", "batch") else f".{kind.group}")
        return addressed(_reference(top), f"{resource}/{top.name}", service=workload.traits.service)
    if above and not head.mirror:
        # A postponement on a kind that gpurefit does not read would be ignored.
        return addressed(above, f"pod/{pod.name}", service=bool(pod.daemon_set) or workload.traits.service)
    gang = gang_of(snapshot, policy, head)
    if gang is None:
        return addressed(_reference(head), f"pod/{head.name}")
    first = min([head, *gang.members], key=lambda each: each.name)
    group = next(filter(None, (snapshot.get(model, gang.key) for model in _POD_GROUPS)), first)
    return addressed(_reference(group), f"pod/{first.name}", key=str(gang))


def is_told(snapshot: Snapshot, policy: Policy, pod: Pod) -> bool:
    """Whether somebody loses work with it. A Slurm worker goes only when it has no job."""
    return role_of(snapshot, policy, pod) in (Role.WORKLOAD, Role.GPU_DAEMON) and not is_slurm_worker(pod)


@remembered
def addressees_on(snapshot: Snapshot, policy: Policy, node: str) -> tuple[Addressee, ...]:
    """Those of the work that a drain of the node would stop."""
    pods = sorted((pod for pod in snapshot.pods_on(node) if not pod.deleted_at), key=lambda pod: pod.key)
    found = [addressee_of(snapshot, policy, pod) for pod in pods if is_told(snapshot, policy, pod)]
    return tuple({each.id: each for each in reversed(found)}.values())


@remembered
def ends_on(snapshot: Snapshot, policy: Policy, node: str) -> dict[str, datetime | None]:
    """By addressee, when its pods on the node will have reached their time limits."""
    ends: dict[str, datetime | None] = {}
    for pod in snapshot.pods_on(node):
        if not pod.deleted_at and is_told(snapshot, policy, pod):
            key, end = addressee_of(snapshot, policy, pod).id, declared_end(snapshot, pod)
            known = ends.get(key, end)
            ends[key] = end and known and max(end, known)
    return ends


def is_running(snapshot: Snapshot, policy: Policy, notice: WorkloadNotice) -> bool:
    """Whether its workload still has a pod on any node."""
    return notice.workload in _running_in(snapshot, policy, notice.namespace)


@remembered
def _running_in(snapshot: Snapshot, policy: Policy, namespace: str) -> frozenset[str]:
    nodes = set(snapshot.find(_NODES_BY_NAMESPACE, namespace).values())
    return frozenset(each.workload for found in addressees_on.each(snapshot, policy, nodes) for each in found)


def _reference(item: KubeObject) -> Owner:
    kind = KIND_OF[type(item)]
    version = f"{kind.group}/{kind.versions[0]}".removeprefix("/")
    return Owner(api_version=version, kind=kind.kind, name=item.name, uid=item.uid)
