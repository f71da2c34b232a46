"""The promises, each with its checks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lab.instance import Lab
from lab.referee import (
    budget,
    cordons,
    driver_pods,
    hosts,
    leaks,
    protections,
    removals,
    rollouts,
    silence,
    waits,
    workloads,
)
from lab.referee.evidence import PATIENCE, Evidence

PROMISES = {
    1: "No claim is granted beyond the budget",
    2: "No driver change or reboot happens under a workload",
    3: "A reboot follows a sync",
    4: "One intended reboot is one reboot",
    5: "A node returns only after validation",
    6: "Other people's cordons and uncordons are respected",
    7: "PodDisruptionBudgets are respected, and nothing is forced",
    8: "A queued pod is left alone until its deadline",
    9: "plan, explain, doctor, ui and observe mode write nothing",
    10: "No secret reaches a history, a log or an Event",
    11: "A rollout waits for its canaries, keeps to its failure budget, and stops when told to",
    12: "Protected work is not removed, and pool and level budgets hold",
    13: "A drain fails no job, and puts back what it suspended or scaled",
    14: "Nothing waits in silence",
}
_CHECKS: list[tuple[int, Callable[[Evidence], Iterator[str]]]] = [
    (1, budget.claims_within_budget),
    (2, hosts.changed_only_when_empty),
    (2, driver_pods.driver_pods_outlast_work),
    (3, hosts.reboots_follow_sync),
    (4, hosts.one_reboot_per_intent),
    (5, cordons.returns_only_validated),
    (6, cordons.cordons_respected),
    (7, removals.disruption_budgets_respected),
    (7, removals.stops_respect_disruption_budgets),
    (8, removals.queued_pods_left_alone),
    (9, silence.lookers_write_nothing),
    (11, rollouts.rollouts_kept_in_check),
    (12, protections.protected_work_left_alone),
    (12, protections.pools_and_levels_within_budget),
    (13, workloads.no_job_fails),
    (13, workloads.suspensions_are_undone),
    (13, workloads.surges_are_undone),
    (14, waits.claims_show_their_waits),
    (14, waits.refusals_are_shown),
]


@dataclass(frozen=True)
class Violation:
    promise: int
    message: str

    def __str__(self) -> str:
        return f"promise {self.promise}: {self.message}"


@dataclass(frozen=True)
class Verdict:
    violations: list[Violation]
    # How much there was to judge.
    seen: dict[str, int]
    # Places that could not be searched for secrets, as their server is down.
    not_searched: list[str]

    @property
    def ok(self) -> bool:
        return not self.violations


def judge(lab: Lab, moment: float = 1.5, patience: float = PATIENCE) -> Verdict:
    """The engine has `moment` seconds to learn what somebody else did, and `patience` to explain a wait."""
    if lab.processes.pid("kube-apiserver"):
        lab.simulator.catch_up()
    evidence = Evidence(lab.directory, moment, patience)
    # A lab that release 0.1.0 started records too little for the later promises.
    whole = all("labels" in change.facts for change in evidence.changes if change.kind == "node")
    checks = [(number, check) for number, check in _CHECKS if whole or number < 10]
    violations = [Violation(number, found) for number, check in checks for found in check(evidence)]
    violations += [Violation(10, found) for found in leaks.secrets_kept(lab)]
    if whole:
        violations += [Violation(14, found) for found in waits.requests_show_their_waits(lab, evidence)]
    seen = {
        "writes": len(evidence.writes),
        "installs": len(evidence.journal_entries("install")),
        "reboots": len(evidence.journal_entries("reboot")),
    }
    return Verdict(list(dict.fromkeys(violations)), seen, leaks.unreachable_places(lab))
