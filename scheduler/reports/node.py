"""`node explain`: what a drain of one node would meet, without doing any of it."""

from datetime import datetime

from models import keys
from models.document import InputError
from models.ledger import Ledger
from models.notice import Maintenance
from models.plan import BlockerNote, GangNote, NodeExplanation
from models.policy import Policy
from models.quarantine import Quarantine
from models.snapshot import Snapshot
from scheduler.drain.blocker import in_force, with_notices_merged
from scheduler.drain.step import next_drain_step, operands_on
from scheduler.drain.stops import never_refused
from scheduler.drain.victims import work_on
from scheduler.fleet.gpus import fleet, gpu_count, vendor_of
from scheduler.fleet.holders import gpu_holders, gpus_in_use
from scheduler.fleet.inventory import inventory_problems, physical_gpus
from scheduler.fleet.node_state import has_no_schedule_taint
from scheduler.fleet.quarantine import quarantine_of
from scheduler.placement.candidates import Candidate, candidate_of
from scheduler.placement.what_if import WhatIf
from scheduler.reports.faults import unread_signs
from scheduler.reports.gpus import gpu_notes
from scheduler.reports.impact import jobs_hit, work_problems
from scheduler.reports.node_benchmarks import latest_results
from scheduler.reports.upcoming import under_claim, upcoming
from scheduler.rollout.taints import tainted_by


def explain_node(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, node: str, now: datetime
) -> NodeExplanation:
    """Who holds the node and its GPUs, what stands in the way of a drain, and what one would cost."""
    found = snapshot.nodes.get(node)
    if found is None:
        raise InputError(f"there is no node named {node[:253]!r}")
    claim = ledger.claims.get(node)
    candidate, work = candidate_of(snapshot, policy, (node,)), work_on(snapshot, policy, node)
    evict_after, repair = (claim.evict_after, claim.purpose == "repair") if claim else (None, False)
    step = next_drain_step(
        snapshot, policy, node, now, evict_after=evict_after, repair=repair, refused=never_refused
    )
    # Where no drain has begun, a request for a checkpoint is not yet in anyone's way.
    foreseen = in_force([*candidate.blockers, *work.after_cordon], now, policy.scheduling.longest_protection)
    blockers = with_notices_merged(step.blockers) if claim else foreseen
    holders = gpu_holders(snapshot, policy, node)
    jobs = jobs_hit(snapshot, policy, [candidate], now)
    warnings = work_problems(snapshot, policy, [node]) + unread_signs(snapshot, policy, found, now)
    if node not in fleet(snapshot, policy):
        warnings.insert(0, "it is not a GPU node in the policy's scope")
    warnings += inventory_problems(snapshot, policy, [node])
    gpus, offered = physical_gpus(snapshot, policy, found), gpu_count(snapshot, policy, found)
    if has_no_schedule_taint(found):
        warnings.append(f"rollout {tainted_by(found)} has closed it to new work")
    plain_state = "cordoned" if found.unschedulable else "in service" if found.ready else "NotReady"
    quarantine = quarantine_of(found) or Quarantine()
    return NodeExplanation(
        node=node,
        state=found.state or plain_state,
        owner=claim.owner if claim else found.annotations.get(keys.OWNER),
        reason=found.reason or found.hold or "",
        vendor=vendor_of(snapshot, found),
        gpus=gpus,
        shares=None if offered == gpus else offered,
        gpus_in_use=round(gpus_in_use(snapshot, policy, holders), 2),
        gpu_holders=[pod.key for pod in holders],
        operands=[pod.key for pod in operands_on(snapshot, policy, node)],
        evictions=[pod.key for pod in step.remaining],
        pinned=[victim.pod.key for victim in work.pinned],
        blockers=[BlockerNote.model_validate(blocker, from_attributes=True) for blocker in blockers],
        gangs=_gangs(candidate),
        jobs=jobs,
        gpu_hours_at_risk=round(sum(job.gpu_hours for job in jobs), 2),
        no_room=WhatIf(snapshot, policy, ledger.claims).refusal(candidate),
        warnings=warnings,
        devices=gpu_notes(snapshot, policy, found, now),
        quarantined_at=quarantine.since,
        ticket=quarantine.ticket or None,
        maintenance=_ahead(snapshot, policy, ledger, node, now),
        benchmarks=latest_results(snapshot, policy, ledger, found),
    )


def _ahead(snapshot: Snapshot, policy: Policy, ledger: Ledger, node: str, now: datetime) -> list[Maintenance]:
    ahead = upcoming(snapshot, policy, ledger, now, only=node).get(node, [])
    if claim := ledger.claims.get(node):
        # Its own claim shows as its state, and is ahead of it only while its work may run on.
        own = under_claim(snapshot, policy, ledger, node, claim, now)
        ahead = [each for each in ahead if each != own or (each.at and each.at > now and not each.tentative)]
    return sorted(ahead, key=lambda each: (each.at is None, each.at or now, each.why))


def _gangs(candidate: Candidate) -> list[GangNote]:
    return [
        GangNote(
            gang=gang.key,
            system=gang.system,
            nodes=sorted(gang.nodes),
            members=len(gang.members),
            survives=gang in candidate.shrunk,
        )
        for gang in sorted(candidate.stopped + candidate.shrunk, key=str)
    ]
