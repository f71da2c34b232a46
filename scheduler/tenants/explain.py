"""`pods explain -n`: why a namespace's workloads do not run, and when their nodes will be taken."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta

from models import keys
from models.cluster.event import WorkloadEvent
from models.cluster.groups import KueueWorkload
from models.cluster.kinds import KIND_OF
from models.cluster.owners import PodOwner
from models.cluster.pod import Pod
from models.document import InputError
from models.ledger import Ledger
from models.marks import read_mark
from models.notice import WorkloadNotice, read_told
from models.pod_init import NamespaceExplanation, Obstacle
from models.policy import Policy
from models.snapshot import Snapshot
from models.times import EARLIEST
from scheduler.common.text import some, stamp
from scheduler.gangs import gang_of
from scheduler.pod_init.explain import explain_pods
from scheduler.pod_init.on_node import bound_stall
from scheduler.pod_init.queueing import unbound_stall
from scheduler.pod_init.scope import covers_namespace, has_been_ready
from scheduler.tenants.addressees import addressee_of
from scheduler.tenants.notices import HAS_A_POD, letters
from scheduler.tenants.revisions import RENEW_AFTER
from scheduler.workloads.lineage import pods_of, workload_of

_Item = Pod | PodOwner | KueueWorkload
_OWNERS = [model for model in KIND_OF if issubclass(model, PodOwner)]
_STALE = RENEW_AFTER + timedelta(minutes=15)
_PARTIAL = "only this namespace was seen, so a verdict may miss an outage or a bad node that others share"


def explain_namespace(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    events: Collection[WorkloadEvent],
    namespace: str,
    job: str | None,
    now: datetime,
) -> NamespaceExplanation:
    """A snapshot without nodes is a tenant's, who knows of maintenance what the worker's Events say."""
    items, titles = _chosen(snapshot, policy, namespace, job)
    uids = {(type(each), each.key) for each in items}
    # A namespace that is not timed still wants to know what its pods wait for.
    covered = covers_namespace(policy, namespace)
    everywhere = policy.model_copy(update={"pod_init": policy.pod_init.model_copy(update={"namespaces": []})})
    starting = explain_pods(
        snapshot, policy if covered else everywhere, ledger, now, lambda each: (type(each), each.key) in uids
    )
    result = NamespaceExplanation(**dict(starting), namespace=namespace)
    if not covered:
        result.held = f"the pods of namespace {namespace} are not timed"
    notices = [
        each
        for each in _notices(snapshot, policy, ledger, events, now, result.warnings)
        if each.namespace == namespace and (job is None or each.workload in titles)
    ]
    result.maintenance = sorted(
        (each for each in notices if each.stage != "held"),
        key=lambda each: (each.stage, each.at is None, each.at or now, each.workload),
    )
    held = {
        each.workload: each.message.removeprefix(HAS_A_POD).removesuffix(".")
        for each in notices
        if each.stage == "held"
    }
    for judged in () if snapshot.nodes else result.pods:
        title = addressee_of(snapshot, policy, snapshot.all(Pod)[judged.pod]).workload
        if title in held and not judged.node:
            judged.reason = f"{held[title]}; {judged.reason}"
    result.obstacles = sorted(
        _obstacles(snapshot, policy, items, events, held, result, now), key=lambda each: each.workload
    )
    if not snapshot.nodes and any(each.verdict != "wait" for each in result.pods):
        result.warnings.append(_PARTIAL)
    return result


def _chosen(
    snapshot: Snapshot, policy: Policy, namespace: str, job: str | None
) -> tuple[list[_Item], set[str]]:
    """The objects that make up the job, or all. With them, the workloads under which notices name them."""
    models: list[type[_Item]] = [Pod, KueueWorkload, *_OWNERS]
    items = [each for model in models for each in snapshot.all(model).values() if each.namespace == namespace]
    if job is None:
        return items, set()
    kind, _, name = job.rpartition("/")
    kind = kind.partition(".")[0].lower()
    chosen, titles = [], set()
    for item in items:
        workload = workload_of(snapshot, item)
        names = {(KIND_OF[type(each)].kind, each.name) for each in (item, *workload.owners)}
        names.add((workload.kind, workload.name))
        title = str(workload)
        if isinstance(item, Pod):
            to, gang = addressee_of(snapshot, policy, item), gang_of(snapshot, policy, item)
            names |= {
                (to.about.kind, to.about.name),
                ("PodGroup", gang.key.partition("/")[2] if gang else ""),
            }
            title = to.workload
        if name and any(its == name and kind in ("", of.lower(), f"{of.lower()}s") for of, its in names):
            chosen.append(item)
            titles.add(title)
    if not chosen:
        known = {workload_of(snapshot, item).name for item in items}
        others = f"it has {some(known, 10)}" if known else "it has none"
        raise InputError(f"namespace {namespace} has no workload or pod {job[:253]!r}; {others}")
    return chosen, titles


def _notices(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    events: Collection[WorkloadEvent],
    now: datetime,
    warnings: list[str],
) -> list[WorkloadNotice]:
    stored = filter(None, (read_told(each.annotations.get(keys.NOTICE)) for each in events))
    told = [each for each in stored if not each.over]
    stops = [each.notice for each in told if each.notice.stage == "stopped"]
    if snapshot.nodes:
        return stops + [each.notice for each in letters(snapshot, policy, ledger, now) if not each.tentative]
    standing = [each for each in told if each.notice.stage != "stopped"]
    if (oldest := min((each.written for each in standing), default=now)) < now - _STALE:
        warnings.append(f"gpurefit has not renewed a notice since {stamp(oldest)}, so it may be out of date")
    return stops + [each.notice for each in standing]


def _obstacles(
    snapshot: Snapshot,
    policy: Policy,
    items: Collection[_Item],
    events: Collection[WorkloadEvent],
    held: Mapping[str, str],
    timed: NamespaceExplanation,
    now: datetime,
) -> Iterator[Obstacle]:
    """One for each workload that has no pods, or a starting pod that is not timed."""
    reasons: dict[str, str] = {}
    judged, queued = {each.pod for each in timed.pods}, {each.workload for each in timed.workloads}
    latest = {
        (each.about_uid, each.reason): each.message[:600]
        for each in sorted(events, key=lambda each: each.last_timestamp or EARLIEST)
    }
    for item in sorted(items, key=lambda each: each.key):
        if isinstance(item, Pod) and not (item.key in judged or item.finished or item.deleted_at):
            title = addressee_of(snapshot, policy, item).workload
            if title not in reasons and not has_been_ready(item):
                reasons[title] = f"{item.name}: {_why_not_ready(snapshot, item, held.get(title), now)}"
        elif isinstance(item, PodOwner) and (reason := _why_no_pods(snapshot, item, latest)):
            title = str(workload_of(snapshot, item))
            # Kueue suspends a job that waits, and its Workload says for what.
            if title not in queued or (item.uid, "InitStopped") in latest:
                reasons.setdefault(title, reason)
    return (Obstacle(workload=title, reason=reason) for title, reason in reasons.items())


def _why_not_ready(snapshot: Snapshot, pod: Pod, hold: str | None, now: datetime) -> str:
    if pod.node_name:
        return bound_stall(snapshot, pod, now).detail
    return hold or unbound_stall(snapshot, pod, workload_of(snapshot, pod).queued, now).detail


def _why_no_pods(snapshot: Snapshot, owner: PodOwner, latest: Mapping[tuple[str, str], str]) -> str | None:
    workload = workload_of(snapshot, owner)
    if mark := read_mark(workload.switch or owner, keys.SUSPENDED):
        return f"gpurefit has suspended it for the drain of {mark.node}, and will resume it by itself"
    if owner.suspended:
        if stop := latest.get((owner.uid, "InitStopped")):
            return f"gpurefit has stopped it: {stop}"
        queue = owner.labels.get("kueue.x-k8s.io/queue-name")
        return f"it is suspended until Kueue admits it from {queue}" if queue else "it is suspended"
    refusal = latest.get((owner.uid, "FailedCreate"))
    # The Event outlasts the refusal.
    if refusal and not pods_of(snapshot, workload):
        return f"its pods cannot be created: {refusal}"
    return None
