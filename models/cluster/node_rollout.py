"""A rollout's spec as an object in the cluster."""

from typing import Any, Literal

from models.cluster.base import KubeObject, at
from models.times import Time
from models.values import Record

GROUP, VERSION, PLURAL = "gpurefit.dev", "v1alpha1", "noderollouts"


class NodeRollout(KubeObject):
    generation: int = at("metadata.generation", 0)
    finalizers: tuple[str, ...] = at("metadata.finalizers", ())
    spec: dict[str, Any] = at("spec", {})
    """As it was applied, so that its status can say what is wrong with it."""
    status: dict[str, Any] = at("status", {})


class RolloutCondition(Record):
    type: Literal["Complete", "Ready", "Reconciling", "Stalled"]
    status: Literal["True", "False"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: Time


class NodeRolloutStatus(Record):
    observed_generation: int = -1
    phase: str | None = None
    """One of a rollout's phases, or `refused` while it cannot start."""
    message: str | None = None
    goal: str | None = None
    """What it was started for."""
    identity: str | None = None
    """A digest of that goal and of its selectors, which outlasts the rollout's record."""
    progress: str | None = None
    """How many of its nodes are done."""
    counts: dict[str, int] | None = None
    """Nodes by progress: done, active, waiting, blocked, skipped, failed."""
    plan: str | None = None
    """While it waits for approval, the value that the annotation `gpurefit/approve` must get."""
    started_at: Time | None = None
    finished_at: Time | None = None
    conditions: list[RolloutCondition] = []
