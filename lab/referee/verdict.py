"""The ten promises, each with its check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lab.instance import Lab
from lab.referee import budget, cordons, hosts, leaks, removals, silence
from lab.referee.evidence import Evidence

PROMISES = {
    1: "No claim is granted beyond the budget",
    2: "No driver change or reboot happens under a workload",
    3: "A reboot follows a sync",
    4: "One intended reboot is one reboot",
    5: "A node returns only after validation",
    6: "Other people's cordons and uncordons are respected",
    7: "PodDisruptionBudgets are respected, and nothing is forced",
    8: "A queued pod is left alone until its deadline",
    9: "plan, explain, doctor and observe mode write nothing",
    10: "No secret reaches a history, a log or an Event",
}
_CHECKS: dict[int, Callable[[Evidence], Iterator[str]]] = {
    1: budget.claims_within_budget,
    2: hosts.changed_only_when_empty,
    3: hosts.reboots_follow_sync,
    4: hosts.one_reboot_per_intent,
    5: cordons.returns_only_validated,
    6: cordons.cordons_respected,
    7: removals.disruption_budgets_respected,
    8: removals.queued_pods_left_alone,
    9: silence.lookers_write_nothing,
}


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


def judge(lab: Lab, moment: float = 1.5) -> Verdict:
    """`moment` is the seconds for which the engine is excused for not knowing what somebody else did."""
    if lab.processes.pid("kube-apiserver"):
        lab.simulator.catch_up()
    evidence = Evidence(lab.directory, moment)
    violations = [Violation(number, found) for number, check in _CHECKS.items() for found in check(evidence)]
    violations += [Violation(10, found) for found in leaks.secrets_kept(lab)]
    seen = {
        "writes": len(evidence.writes),
        "installs": len(evidence.journal_entries("install")),
        "reboots": len(evidence.journal_entries("reboot")),
    }
    return Verdict(list(dict.fromkeys(violations)), seen, leaks.unreachable_places(lab))
