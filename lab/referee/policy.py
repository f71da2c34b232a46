"""The referee's own reading of the few settings that bear on a promise."""

import math
import re
from dataclasses import dataclass

import yaml

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|[smhdw])"


@dataclass(frozen=True)
class Policy:
    enforces: bool = False
    max_unavailable: str = "10%"
    max_parallel: int = 50
    allows_force: bool = False
    sets_grace_period: bool = False
    times_pods: bool = False
    init_deadline: float | None = None
    """The shortest initialization deadline that the policy gives any workload, in seconds."""


def read_policy(text: str) -> Policy | None:
    """None if it cannot be read, in which case the last readable policy still binds the engine."""
    try:
        document = yaml.safe_load(text) or {}
        budget, drain = document.get("budget") or {}, document.get("drain") or {}
        pods = document.get("podInit") or {}
        deadlines = [
            pods.get("deadline"),
            *pods.get("namespaceDeadlines", {}).values(),
            *pods.get("queueDeadlines", {}).values(),
        ]
        policy = Policy(
            times_pods=document.get("mode") == pods.get("mode") == "enforce",
            init_deadline=min(
                filter(None, (duration_seconds(str(each)) for each in deadlines)), default=None
            ),
            enforces=document.get("mode") == "enforce",
            max_unavailable=str(budget.get("maxUnavailable", Policy.max_unavailable)),
            max_parallel=int(budget.get("maxParallel", Policy.max_parallel)),
            allows_force=drain.get("forceAfterTimeout") is True,
            sets_grace_period=drain.get("gracePeriod") is not None,
        )
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        return None
    return None if nodes_allowed(policy.max_unavailable, 1) is None else policy


def nodes_allowed(limit: str, fleet: int) -> int | None:
    """A count, or a percentage rounded down but at least 1. None if it is neither."""
    if limit.isdecimal():
        return int(limit)
    if not re.fullmatch(r"\d+(\.\d+)?%", limit):
        return None
    return max(1, math.floor(fleet * float(limit[:-1]) / 100))


def duration_seconds(text: str) -> float | None:
    if not re.fullmatch(f"({_DURATION_PART})+", text):
        return None
    return float(sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, text)))
