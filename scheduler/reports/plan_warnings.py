"""What a person should know before relying on a plan."""

from collections.abc import Iterator
from datetime import datetime

from models.cluster.node import Node
from models.ledger import Ledger
from models.policy import OBSERVING, Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec
from models.values import format_duration
from scheduler.benchmarks.soak import soak_length
from scheduler.claims.membership import running_record
from scheduler.common.text import counted, some, stamp
from scheduler.drain.blocker import in_force
from scheduler.fleet.gates import breaker_open, may_write, stopped
from scheduler.fleet.inventory import inventory_problems
from scheduler.fleet.topology import topology_problems
from scheduler.operators.preflight import goal_objections
from scheduler.reports.impact import work_problems
from scheduler.reports.versions import downgrades
from scheduler.rollout.admission import (
    late_refusal,
    name_refusal,
    rival_refusal,
    room_refusal,
)
from scheduler.rollout.commands import irreversible_steps
from scheduler.rollout.estimate import Estimate
from scheduler.rollout.forecast import PlannedWave
from scheduler.rollout.queue import CandidateQueue
from scheduler.rollout.retention import size_refusal
from scheduler.rollout.schedule import closes_at
from scheduler.rollout.state import Rollout

_MOST_WARNINGS_OF_A_KIND = 20


def plan_warnings(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    record: UpgradeRecord,
    rollout: Rollout,
    estimated: Estimate,
    nodes: list[Node],
    now: datetime,
) -> list[str]:
    spec, names = record.spec, [node.name for node in nodes]
    pending, queue, _, played = estimated
    halts = stopped(ledger), breaker_open(ledger), None if may_write(policy) else OBSERVING
    warnings = [each for each in halts if each]
    if running_record(ledger, spec):
        warnings += _what_holds_it(rollout)
    else:
        refusals = [*_refusals_to_start(snapshot, policy, ledger, spec, names), late_refusal(spec, now)]
        warnings += [f"it cannot start yet: {refusal}" for refusal in refusals if refusal]
    if record.deadline and (finish := played.finish) and finish > record.deadline:
        warnings.append(f"it would finish at {stamp(finish)}, after its deadline of {stamp(record.deadline)}")
    ahead = [] if record.rolling_back else [snapshot.nodes[name] for name in sorted(pending)]
    warnings += _few(list(downgrades(snapshot, policy, spec, ahead)))
    warnings += _notes_on_the_goal(policy, rollout, now)
    warnings += topology_problems(snapshot, policy, nodes)
    warnings += _few(inventory_problems(snapshot, policy, set(names)))
    warnings += _few(_delays(queue))
    warnings += _few(_capacity_refusals(queue, played.waves))
    return warnings + _few(work_problems(snapshot, policy, pending))


def _refusals_to_start(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, spec: UpgradeSpec, nodes: list[str]
) -> list[str]:
    """They can pass or be mended, and a person may well plan meanwhile, so they are not errors here."""
    earlier = ledger.upgrades.get(spec.name)
    running = earlier and not earlier.result and f"{earlier.spec.title} is already running, with another spec"
    refusals = [
        running or name_refusal(ledger, spec),
        rival_refusal(snapshot, policy, ledger, spec),
        size_refusal(ledger, spec),
        room_refusal(snapshot, policy, spec),
        *map(str, goal_objections(snapshot, policy, nodes, spec.goal)),
    ]
    return [refusal for refusal in refusals if refusal]


def _notes_on_the_goal(policy: Policy, rollout: Rollout, now: datetime) -> Iterator[str]:
    spec = rollout.record.spec
    if fixed := irreversible_steps(policy, spec):
        yield f"{some(fixed)} cannot be undone: a node that fails after that is quarantined"
    if closes := closes_at(policy, rollout.record, now):
        yield f"from {stamp(max(closes, now))} its nodes take no new work, by upgrade.closeAhead"
    if spec.benchmarks and spec.action == "upgrade":
        who = "every node" if policy.upgrade.benchmark_nodes == "all" or not spec.canary else "each canary"
        yield f"{who} runs {some(spec.benchmarks, 4)} before and after; the times here leave that out"
    if spec.action == "test":
        yield "this shows the first round; a node that seems slow is tested again"
    if spec.canary and rollout.record.in_canary and (queries := policy.soak.queries):
        length = format_duration(soak_length(policy.soak, spec.canary.soak))
        yield f"the canaries soak for at least {length}, and must pass the policy's queries {some(queries)}"
    if spec.only_if and rollout.unread:
        yield "only the hosts know which need a reboot, so this counts all; the rollout asks them first"


def _what_holds_it(rollout: Rollout) -> list[str]:
    if rollout.record.paused and not rollout.record.aborted:
        return [f"it is paused ({rollout.record.paused}); the times are those if it were resumed now"]
    return []


def _delays(queue: CandidateQueue) -> list[str]:
    """All that a node must wait for, since one cause can outlast the one that it shows."""
    blockers = [blocker for candidate in queue.delayed for blocker in candidate.blockers]
    standing = in_force(blockers, queue.now, queue.policy.scheduling.longest_protection)
    return sorted({blocker.reason for blocker in standing if not blocker.lasting})


def _capacity_refusals(queue: CandidateQueue, waves: list[PlannedWave]) -> list[str]:
    """Against today's free capacity, which each wave takes and the one before gives back."""
    return [
        f"no spare capacity for wave {number}: {refusal}"
        for number, wave in enumerate(waves, 1)
        if (
            refusal := (queue.what_if if wave.start == queue.now else queue.what_if_later).refusal(
                *wave.candidates
            )
        )
    ]


def _few(warnings: list[str]) -> list[str]:
    more = len(warnings) - _MOST_WARNINGS_OF_A_KIND
    return [*warnings[:-more], f"and {counted(more, 'more warning')} like the last"] if more > 0 else warnings
