"""Whether the engine may act now. Every test of a mode, the stop switch or the breaker is here."""

from fnmatch import fnmatchcase

from models.cluster.node import Node
from models.goal import DRIVER, Goal
from models.ledger import Claim, Ledger
from models.policy import OBSERVING, Policy, pod_init, remediation
from models.upgrade import UpgradeSpec
from scheduler.common.text import some

OUT_OF_SCOPE = "the node is outside the policy's scope"


def may_write(policy: Policy) -> bool:
    """Whether anything at all may be written. A stopped engine still lets go of nodes."""
    return policy.mode == "enforce"


def repairs_enforced(policy: Policy) -> bool:
    return may_write(policy) and policy.remediation.mode == "enforce"


def pod_init_enforced(policy: Policy) -> bool:
    return may_write(policy) and policy.pod_init.mode == "enforce"


def halted(policy: Policy, ledger: Ledger) -> str | None:
    """Why nothing may be disrupted now."""
    return stopped(ledger) if may_write(policy) else OBSERVING


def stopped(ledger: Ledger) -> str | None:
    return f"the engine is stopped ({ledger.stop}); `gpurefit go` resumes it" if ledger.stop else None


def breaker_open(ledger: Ledger) -> str | None:
    breaker = ledger.breaker
    return f"the breaker is open ({breaker.reason}); `gpurefit breaker reset` closes it" if breaker else None


def rollouts_halted(policy: Policy, ledger: Ledger) -> str | None:
    """Why no rollout may start a node now."""
    return halted(policy, ledger) or breaker_open(ledger)


def repairs_halted(policy: Policy, ledger: Ledger, *, by_person: bool = False) -> str | None:
    """Why no repair may act now. The breaker does not hold one that a person asked for."""
    if reason := halted(policy, ledger):
        return reason
    if not repairs_enforced(policy):
        return remediation.ONLY_OBSERVING
    return None if by_person else breaker_open(ledger)


def pod_init_halted(policy: Policy, ledger: Ledger) -> str | None:
    """Why no workload whose pods are late may be changed now."""
    if reason := halted(policy, ledger):
        return reason
    return breaker_open(ledger) if pod_init_enforced(policy) else pod_init.ONLY_OBSERVING


def claim_halted(policy: Policy, ledger: Ledger, claim: Claim) -> str | None:
    """Why the holder of a claim may start no disruption now."""
    if claim.purpose == "repair":
        return repairs_halted(policy, ledger, by_person=bool(claim.by_person))
    return halted(policy, ledger)


def in_scope(policy: Policy, node: Node) -> bool:
    return node.has_labels(policy.scope.node_selector)


def is_urgent(policy: Policy, spec: UpgradeSpec) -> bool:
    """Whether an upgrade may ignore windows and freezes. The policy can take that back while it runs."""
    return spec.urgent and policy.upgrade.allow_urgent


def version_refusal(policy: Policy, version: str) -> str | None:
    """Why the policy does not allow a goal."""
    for name, wanted in Goal(version).versions.items():
        if name != DRIVER and name not in policy.steps:
            return f"steps: the policy defines no step {name}; it has {some(policy.steps, 10) or 'none'}"
        allowed = (policy.driver if name == DRIVER else policy.steps[name]).allowed_versions
        if allowed is not None and not any(fnmatchcase(wanted, pattern) for pattern in allowed):
            what, key = ("version:", name) if name == DRIVER else (f"steps: {name}", f"steps.{name}")
            return f"{what} {wanted} is not in the policy's {key}.allowedVersions ({', '.join(allowed)})"
    return None


def benchmark_refusal(policy: Policy, spec: UpgradeSpec) -> str | None:
    for name in spec.benchmarks:
        if name not in policy.benchmarks:
            return f"benchmarks: the policy defines no {name}; it has {some(policy.benchmarks, 10) or 'none'}"
        if spec.action == "test" and (size := policy.benchmarks[name].nodes) > 2:
            return f"benchmarks: {name} takes {size} nodes, and a test finds slow nodes by pairs"
    return None


_GUESS = Policy(mode="enforce")


def as_workers_have_it(policy: Policy, error: str | None) -> Policy:
    """For a view that has seen no good policy. Running workers have one, and must not be shown as idle."""
    return _GUESS if error and policy == Policy() else policy
