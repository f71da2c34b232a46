"""The verdicts on everything that is still starting."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from models.cluster.event import PodEvent
from models.cluster.groups import KueueWorkload
from models.cluster.pod import Pod
from models.ledger import Ledger
from models.pod_init import Judgement, PodJudgement, PodsExplanation
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.fleet.gates import pod_init_halted
from scheduler.pod_init.blame import Survey
from scheduler.pod_init.clocks import Clock, clock_of
from scheduler.pod_init.held_nodes import holds
from scheduler.pod_init.verdict import Ruling, attempts_before, decide, rule

_NO_EVENTS = "found no Events, which alone tell a running image pull from a stalled sandbox"


def explain_pods(
    snapshot: Snapshot,
    policy: Policy,
    ledger: Ledger,
    now: datetime,
    only: Callable[[Pod | KueueWorkload], bool] | None = None,
) -> PodsExplanation:
    survey, held = Survey(snapshot, policy, now), holds(snapshot, ledger, policy)
    explanation = PodsExplanation(pods=[], workloads=[], held=pod_init_halted(policy, ledger))
    decisions: dict[str, Ruling] = {}
    warnings: dict[str, None] = {}
    items: list[Pod | KueueWorkload] = [*snapshot.all(Pod).values(), *snapshot.all(KueueWorkload).values()]
    for item in sorted(filter(only, items), key=lambda each: each.key):
        clock = clock_of(snapshot, policy, item, now)
        if clock is None:
            continue
        ruling = rule(survey, ledger, clock)
        if ruling.action in ("switch-off", "requeue") or ruling.gangs:
            # The workload's other pods may hold this back.
            if clock.workload.id not in decisions:
                decisions[clock.workload.id] = decide(survey, ledger, clock.workload)
            whole = decisions[clock.workload.id]
            ruling = whole if whole.action == "none" else ruling
        fields = _fields(clock, ruling, now)
        if clock.pod:
            if hold := held.get(item.key):
                fields["reason"] = f"{hold}; {fields['reason']}"
            explanation.pods.append(PodJudgement(pod=item.key, node=clock.pod.node_name or None, **fields))
        else:
            explanation.workloads.append(Judgement(**fields))
        warnings |= dict.fromkeys(f"{clock.workload}: {problem}" for problem in clock.problems)
        if clock.stall.phase == "sandbox" and not snapshot.all(PodEvent):
            warnings[_NO_EVENTS] = None
    explanation.warnings = list(warnings)
    return explanation


def _fields(clock: Clock, ruling: Ruling, now: datetime) -> dict[str, Any]:
    return {
        "workload": str(clock.workload),
        "phase": clock.stall.phase,
        "verdict": ruling.verdict,
        "reason": "; ".join([ruling.reason, *clock.problems]),
        "since": clock.stall.since,
        "due": clock.due,
        "attempts": attempts_before(clock, now),
    }
