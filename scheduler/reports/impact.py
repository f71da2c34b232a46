"""The jobs that taking some nodes would hit, their owners, and the work at risk."""

from collections.abc import Iterable, Set
from datetime import datetime

from models.cluster.owners import Job
from models.cluster.pod import Pod
from models.plan import JobHit, costliest_first
from models.policy import Policy
from models.snapshot import Snapshot
from models.values import format_duration
from scheduler.common.text import stamp
from scheduler.drain.protection import is_preemptible, kai_group, preemption_delay_end
from scheduler.drain.slurm import is_slurm_worker
from scheduler.drain.stops import Method, Stop
from scheduler.drain.victims import Victim, work_on
from scheduler.fleet.holders import gpu_use
from scheduler.gangs import Gang, gang_of, kai
from scheduler.placement.candidates import Candidate
from scheduler.workloads.loss import Harm
from scheduler.workloads.services import has_replica_elsewhere


def jobs_hit(
    snapshot: Snapshot,
    policy: Policy,
    candidates: Iterable[Candidate],
    now: datetime,
    waves: Iterable[Set[str]] = (),
) -> list[JobHit]:
    """Each job once, the costliest first. The nodes of each of `waves` are taken together."""
    wave_of = {node: wave for wave in waves for node in wave}
    victims_of: dict[tuple[str, str], dict[str, Victim]] = {}
    stopped: set[Gang] = set()
    stop_of: dict[str, Stop] = {}
    surged: set[str] = set()
    for candidate in candidates:
        stopped.update(candidate.stopped)
        for stop in candidate.stops:
            worst = stop_of.setdefault(stop.workload.id, stop)
            stop_of[stop.workload.id] = max(worst, stop, key=_gravity)
        surged.update(pod.key for pod in candidate.surged)
        for victim in candidate.victims:
            if not is_slurm_worker(victim.pod):
                victims_of.setdefault(victim.job, {})[victim.pod.name] = victim
    stop_by_pod = {pod.key: stop for stop in stop_of.values() for pod in stop.pods}
    for stop in stop_of.values():
        # A suspension also stops the pods on nodes that are not taken.
        for pod in stop.pods if stop.method is Method.SUSPEND else ():
            victim = Victim(pod, gpu_use(snapshot, policy, pod), gang_of(snapshot, policy, pod))
            if pod.node_name:
                victims_of.setdefault(victim.job, {}).setdefault(pod.name, victim)
    hits = []
    for (kind, job), by_name in victims_of.items():
        victims = list(by_name.values())
        pod, gang = victims[0].pod, victims[0].gang
        gpus = gpu_seconds = 0.0
        for victim in victims:
            if victim.use:
                started = victim.pod.started_at or now
                gpus += victim.use.gpus
                gpu_seconds += victim.use.gpus * max((now - started).total_seconds(), 0)
        nodes = {victim.pod.node_name for victim in victims}
        way = next(filter(None, (stop_by_pod.get(victim.pod.key) for victim in victims)), None)
        if gang:
            stops = gang in stopped or bool(way and way.method is Method.SUSPEND)
        else:
            together = wave_of.get(pod.node_name, {pod.node_name})
            stops = not (pod.key in surged or has_replica_elsewhere(snapshot, pod, together))
        notes = _gang_notes(snapshot, policy, gang, now, stops=stops) if gang else []
        if note := _stop_note(way) if way else None:
            notes.append(note)
        if way and way.method is Method.EVICT and Harm.NONE < way.eviction.harm < Harm.FATAL:
            notes[-1] = _sum_of_evictions(snapshot, way, victims) or notes[-1]
        if pod.key in surged:
            notes.append("gets a second replica first")
        if "" in nodes:
            notes.append("has a pod that is not yet bound and can run only on a node being taken")
        hits.append(
            JobHit(
                job=job,
                kind=kind,
                owner=owner_of(policy, pod),
                effect="stops" if stops else "shrinks",
                nodes=sorted(nodes - {""}),
                pods=len(victims),
                gpus=round(gpus, 2),
                gpu_hours=round(gpu_seconds / 3600, 2),
                notes=notes,
            )
        )
    return sorted(hits, key=costliest_first)


def work_problems(snapshot: Snapshot, policy: Policy, nodes: Iterable[str]) -> list[str]:
    """What could not be made sense of in the work on these nodes."""
    problems: set[str] = set()
    for node in nodes:
        work = work_on(snapshot, policy, node)
        problems.update(work.problems)
        for victim in work.victims:
            if victim.gang and victim.gang.problems:
                problems.update(f"{victim.gang}: {problem}" for problem in victim.gang.problems)
    return sorted(problems)


def _gravity(stop: Stop) -> tuple[bool, Harm]:
    return stop.method is not Method.EVICT, stop.eviction.harm


def _sum_of_evictions(snapshot: Snapshot, stop: Stop, victims: list[Victim]) -> str | None:
    """Each node's drain weighs only its own pods, against the retries that are left by then."""
    workload = stop.workload
    if len(victims) <= len(stop.pods) or not isinstance(workload.owner, Job):
        return None
    loss = workload.traits.eviction(snapshot, workload.owner, [victim.pod for victim in victims])
    return f"{loss.why}, so its last nodes may be blocked" if loss.harm is Harm.FATAL else loss.why


def _stop_note(stop: Stop) -> str | None:
    if stop.method is Method.SUSPEND:
        return "is requeued through Kueue" if stop.workload.queued else "is suspended and resumed"
    if stop.method is Method.END:
        return "ends, as nothing recreates its pods"
    if stop.method is Method.AWAIT:
        return "is suspended already"
    if stop.eviction.harm is Harm.FATAL:
        return f"would fail: {stop.eviction.why}"
    if stop.workload.top and not stop.workload.owner:
        return f"its {stop.workload.kind} could not be read, so it may fail"
    return stop.eviction.why or None


def owner_of(policy: Policy, pod: Pod) -> str:
    for key in policy.scheduling.owner_labels:
        if owner := pod.labels.get(key) or pod.annotations.get(key):
            return owner[:100]
    return pod.namespace


def _gang_notes(snapshot: Snapshot, policy: Policy, gang: Gang, now: datetime, *, stops: bool) -> list[str]:
    notes = [] if is_preemptible(snapshot, gang) else ["non-preemptible"]
    group = kai_group(snapshot, gang)
    if group is None:
        return notes
    if stops and len(gang.nodes) > 1:
        grace = kai.stale_grace(group, policy.scheduling.stale_gang_grace)
        if grace is None:
            notes.append("below its minimum, KAI leaves its other pods holding their GPUs")
        else:
            notes.append(
                f"{format_duration(grace)} after it falls below its minimum, KAI evicts its other pods"
            )
    if (delay_end := preemption_delay_end(group)) and delay_end > now:
        notes.append(f"cannot preempt others until {stamp(delay_end)}, so it restarts only on free capacity")
    return notes
