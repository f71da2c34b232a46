"""Where a pod stands on its way to being ready."""

from datetime import datetime
from typing import Literal, NamedTuple

from models.cluster.base import WithConditions
from models.pod_init import Phase


class Stall(NamedTuple):
    phase: Phase
    detail: str
    since: datetime | None = None
    """When the phase began. Without it, the phase has no clock."""
    blame: Literal["workload", "probably-workload", "place"] = "place"
    """`place` means that it may pass elsewhere, or later. Only `workload` is no sign of an outage."""


def true_since(item: WithConditions, condition_type: str) -> datetime | None:
    condition = item.condition(condition_type)
    return condition.last_transition_time if condition and condition.status == "True" else None


def latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)


def earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def brief(message: str) -> str:
    """Both ends of a long message: a kubelet puts the subject first and the cause last."""
    text = " ".join(message.split())
    return text if len(text) <= 200 else f"{text[:90]} ... {text[-105:]}"
