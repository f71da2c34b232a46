"""`upgrade plan`: what would happen, without doing any of it."""

import json
from collections.abc import Mapping, Set
from dataclasses import replace
from datetime import datetime, timedelta

from models.ledger import Ledger
from models.plan import ClosingNote, JobHit, Plan, Wave
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import NodeNote, UpgradeRecord, UpgradeSpec
from scheduler.claims.membership import running_record
from scheduler.common.collector import collector_paused
from scheduler.common.text import digest
from scheduler.drain.blocker import in_force
from scheduler.drain.slurm import is_slurm_worker
from scheduler.fleet.topology import racks
from scheduler.operators.preflight import describe
from scheduler.placement.candidates import Candidate, candidate_of, candidates_of
from scheduler.reports.impact import jobs_hit
from scheduler.reports.plan_warnings import plan_warnings
from scheduler.reports.versions import present_versions
from scheduler.rollout.assessment import assess
from scheduler.rollout.closing import close, may_close, most_idle_gpus
from scheduler.rollout.estimate import estimate
from scheduler.rollout.forecast import PlannedWave
from scheduler.rollout.queue import CandidateQueue
from scheduler.rollout.schedule import plan_id, unapproved
from scheduler.rollout.state import KINDS, Rollout
from scheduler.workloads.time_limits import declared_end

# A plan is passed around, so it leaves out the sections with commands, Jobs and addresses.
_SHAPE_A_PLAN = {"mode", "scope", "budget", "upgrade", "scheduling", "drain"}


@collector_paused()
def plan_upgrade(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec, now: datetime
) -> Plan:
    """Each of the upgrade's nodes is in exactly one of `waves`, `done`, `skipped` and `blocked`.

    If the ledger shows an upgrade under way with this spec, the plan is for the rest of it.
    """
    running = running_record(ledger, spec)
    record = running or UpgradeRecord(spec=spec, started_at=now, attempt="plan")
    rollout = assess(snapshot, policy, ledger, record, now)
    estimated = estimate(snapshot, policy, ledger, rollout, now)
    _, queue, node_duration, played = estimated
    finish = played.finish or now
    for wave in played.waves:
        _without_ended_work(snapshot, wave, now)
    to_evict = [candidate for wave in played.waves for candidate in wave.candidates]
    waves = [{node for candidate in wave.candidates for node in candidate.nodes} for wave in played.waves]
    jobs = jobs_hit(snapshot, policy, to_evict + _claimed(snapshot, policy, ledger, record), now, waves)
    known, by_kind = snapshot.nodes, rollout.nodes
    nodes = [known[name] for kind in KINDS for name in by_kind[kind] if name in known]
    names = [node.name for node in nodes]
    stalled = {name: by_kind["blocked"][name] for name in by_kind["blocked"].keys() & ledger.stalls.keys()}
    blocked = stalled | rollout.unfit | played.blocked

    warnings = plan_warnings(snapshot, policy, ledger, record, rollout, estimated, nodes, now)

    return Plan(
        name=spec.name,
        version=spec.goal,
        made_at=now,
        finish=finish,
        duration=finish - now,
        deadline=record.deadline,
        max_unavailable=queue.at_rest.slots("upgrade"),
        phase=rollout.phase if running else None,
        rolling_back=record.rolling_back,
        node_duration=node_duration,
        waves=[_wave(wave) for wave in played.waves],
        done=sorted(by_kind["done"]),
        skipped=_notes(_left_out(rollout)),
        active=sorted(by_kind["active"]),
        failed=sorted(by_kind["failed"]),
        blocked=_notes(blocked),
        jobs=jobs,
        gpu_hours_at_risk=round(sum(job.gpu_hours for job in jobs), 2),
        racks=racks(snapshot, policy, nodes),
        backends=describe(snapshot, policy, nodes, spec.version) if spec.version else [],
        present=present_versions(snapshot, policy, spec, nodes),
        start_at=spec.start_at,
        id=plan_id(record, names) if unapproved(policy, record, names) else None,
        warnings=warnings,
        blocked_jobs=[] if spec.gives_way else _jobs_on_blocked(snapshot, policy, blocked.keys(), now),
        closing=_closing(queue, finish),
        cluster=policy.cluster_name,
        spec=spec,
        policy_digest=digest(json.dumps(policy.model_dump(mode="json"), sort_keys=True))[:12],
        policy=policy.model_dump(mode="json", include=_SHAPE_A_PLAN, exclude_defaults=True),
    )


def _without_ended_work(snapshot: Snapshot, wave: PlannedWave, now: datetime) -> None:
    """A job that reaches its declared limit before its wave is not hit."""
    for place, candidate in enumerate(wave.candidates if wave.start > now else ()):
        ends = (
            (each.pod.key, declared_end(snapshot, each.pod)) for each in candidate.victims if each.is_work
        )
        if ended := {key for key, end in ends if end and end <= wave.start}:
            victims = tuple(each for each in candidate.victims if each.pod.key not in ended)
            stops = tuple(each for each in candidate.stops if ended.isdisjoint(pod.key for pod in each.pods))
            wave.candidates[place] = replace(candidate, victims=victims, stops=stops)


def _closing(queue: CandidateQueue, finish: datetime) -> ClosingNote | None:
    """As it would be once any canary has passed."""
    if not may_close(queue.policy, queue.record, queue.now):
        return None
    busy = {node for candidate in queue.candidates if candidate.jobs for node in candidate.nodes}
    closing, most = (
        close(queue, busy - queue.closed, set(), None),
        most_idle_gpus(queue.snapshot, queue.policy),
    )
    hours = most * (finish - queue.now) / timedelta(hours=1)
    return ClosingNote(
        nodes=sorted(closing.nodes),
        idle_gpus=closing.idle_gpus,
        max_idle_gpus=most,
        max_idle_gpu_hours=round(hours, 2),
    )


def _jobs_on_blocked(snapshot: Snapshot, policy: Policy, nodes: Set[str], now: datetime) -> list[JobHit]:
    """Their owners must act before anyone else, and no wave names them."""
    candidates = candidates_of(snapshot, policy, nodes & snapshot.nodes.keys(), set())
    causes: dict[tuple[str, str], str] = {}
    for candidate in candidates:
        job_of = {victim.pod.key: victim.job for victim in candidate.victims}
        for blocker in in_force(candidate.blockers, now, policy.scheduling.longest_protection):
            if blocker.lasting and blocker.pod in job_of:
                causes.setdefault(job_of[blocker.pod], blocker.reason)
    jobs = jobs_hit(snapshot, policy, candidates, now)
    for job in jobs:
        job.blocks = causes.get((job.kind, job.job))
    return sorted(jobs, key=lambda job: job.blocks is None)


def _left_out(rollout: Rollout) -> dict[str, str]:
    nodes = rollout.nodes
    left_out = nodes["skipped"] | {name: f"in progress: {reason}" for name, reason in nodes["active"].items()}
    left_out |= {name: f"failed: {reason}" for name, reason in nodes["failed"].items()}
    return left_out | dict.fromkeys(
        nodes["waiting"] if rollout.record.aborted else (), f"the {rollout.record.spec.action} is aborted"
    )


def _claimed(snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord) -> list[Candidate]:
    """The work that the upgrade has yet to evict from the nodes that it holds."""
    names = sorted(name for name, claim in ledger.claims.items() if claim.upgrade == record.spec.name)
    return (
        [candidate_of(snapshot, policy, tuple(names))]
        if names and not (record.aborted or record.spec.gives_way)
        else []
    )


def _wave(wave: PlannedWave) -> Wave:
    return Wave(
        nodes=[node for candidate in wave.candidates for node in candidate.nodes],
        start=wave.start,
        duration=wave.duration,
        canary=wave.canary,
        jobs=sorted(
            {
                victim.job[1]
                for candidate in wave.candidates
                for victim in candidate.victims
                if not is_slurm_worker(victim.pod)
            }
        ),
        evict_after={node: time for candidate, time in wave.evict_after.items() for node in candidate.nodes},
    )


def _notes(reasons: Mapping[str, str]) -> list[NodeNote]:
    return [NodeNote(node=node, reason=reason) for node, reason in sorted(reasons.items())]
