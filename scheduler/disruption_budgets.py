"""PodDisruptionBudgets, read as the Eviction API reads them."""

from collections.abc import Sequence
from functools import partial

from models.cluster.base import Selector
from models.cluster.pod import DisruptionBudget, Pod
from models.policy import Policy
from models.snapshot import Index, Snapshot, itself
from scheduler.blocker import Blocker
from scheduler.reading import whole_number

# Only the selector is kept, so a change of status does not disturb the rest of the namespace.
_SELECTORS: Index[DisruptionBudget, Selector | None] = Index(
    DisruptionBudget, lambda budget: budget.namespace, lambda budget: budget.selector
)
_PODS_BY_NAMESPACE: Index[Pod, Pod] = Index(Pod, lambda pod: pod.namespace, itself)
_ByLabel = dict[tuple[str, str] | None, list[tuple[str, Selector]]]


def budgets_of(snapshot: Snapshot, pod: Pod) -> list[DisruptionBudget]:
    """The PodDisruptionBudgets that select the pod, by name."""
    by_label = snapshot.memo.answers(_by_label, partial(_by_label, snapshot)).one(pod.namespace)
    if not by_label:
        return []
    labels = pod.labels
    budgets = []
    for label in (None, *labels.items()):
        for key, selector in by_label.get(label, ()):
            if selector.matches(labels) and (budget := snapshot.get(DisruptionBudget, key)):
                budgets.append(budget)
    return sorted(budgets, key=lambda budget: budget.name) if len(budgets) > 1 else budgets


def _by_label(snapshot: Snapshot, namespace: str) -> _ByLabel:
    """Files each selector under one label that it demands, so that a pod is tried against few."""
    filed: _ByLabel = {}
    for key, selector in snapshot.find(_SELECTORS, namespace).items():
        if selector is not None:
            label = min(
                selector.match_labels.items(), key=lambda each: len(filed.get(each, ())), default=None
            )
            filed.setdefault(label, []).append((key, selector))
    return filed


def budgets_guarding(snapshot: Snapshot, pod: Pod) -> list[DisruptionBudget]:
    """Those of its budgets that an eviction must get past."""
    if pod.deleted_at or pod.phase == "Pending" or pod.finished:
        return []
    budgets = budgets_of(snapshot, pod)
    if len(budgets) == 1 and (ready := pod.condition("Ready")) and ready.status != "True":
        budget = budgets[0]
        if (
            budget.unhealthy_pod_policy == "AlwaysAllow"
            or budget.current_healthy >= budget.desired_healthy > 0
        ):
            return []
    return budgets


def budget_blocker(
    snapshot: Snapshot, policy: Policy, pod: Pod, budgets: Sequence[DisruptionBudget]
) -> Blocker | None:
    """Why the budgets that guard the pod would refuse its eviction now."""
    # Where the policy deletes at the timeout, waiting does clear it.
    for_ever = not policy.drain.force_after_timeout
    if len(budgets) > 1:
        names = " and ".join(budget.key for budget in budgets)
        reason = f"{pod.key} is under more than one PodDisruptionBudget ({names}), so it cannot be evicted"
        return Blocker(pod.key, reason, lasting=for_ever)
    if not budgets or budgets[0].disruptions_allowed > 0:
        return None
    budget = budgets[0]
    if why := snapshot.memo.answers(_never_allows, partial(_never_allows, snapshot)).one(budget.key):
        reason = f"PodDisruptionBudget {budget.key} can never allow evicting {pod.key}: {why}"
        return Blocker(pod.key, f"{reason}; its owner must add a replica or relax it", lasting=for_ever)
    return Blocker(pod.key, f"PodDisruptionBudget {budget.key} does not allow evicting {pod.key} now")


def _never_allows(snapshot: Snapshot, key: str) -> str | None:
    budget = snapshot.get(DisruptionBudget, key)
    if budget is None or budget.selector is None:
        return None
    if budget.max_unavailable in ("0", "0%"):
        return f"maxUnavailable is {budget.max_unavailable}"
    if budget.min_available == "100%":
        return "minAvailable is 100%"
    expected, needed = budget.expected_pods, budget.desired_healthy
    if not expected:
        # Its controller has not counted yet.
        pods = snapshot.find(_PODS_BY_NAMESPACE, budget.namespace).values()
        expected = sum(budget.selector.matches(pod.labels) for pod in pods)
    needed = needed or whole_number(budget.min_available, 2**31) or 0
    return f"it needs {needed} healthy of {expected}" if needed >= expected > 0 else None
