"""How a rollout behaves."""

from typing import Literal

from models.values import Duration, Input, Share, Timeout, parse_duration


class UpgradePolicy(Input):
    max_failures: Share = 2
    """One failed node more than this pauses the rollout. A failed canary always does."""
    on_failure: Literal["rollback", "quarantine"] = "rollback"
    """What becomes of a node that fails after it was changed. A rollback that fails also quarantines."""
    wait_for_skipped: Duration = parse_duration("10m")
    """When only cordoned, NotReady or held nodes are left, how long they have to return."""
    wait_for_blocked: Duration = parse_duration("1h")
    """When only blocked nodes are left, how long their blockers have to clear."""
    node_duration: Timeout = parse_duration("30m")
    """How long one node is expected to take. Plans, deadlines and windows reckon with it."""
    start_interval: Duration = parse_duration("250ms")
    """Between one node's start and the next. A gang's nodes start together, and up to four after a lull."""
    allow_urgent: bool = False
    """Whether a spec may set `urgent`."""
    steer: bool = True
    """Taint waiting nodes, so that pods prefer upgraded ones and a deadline can close old ones."""
    close_ahead: Duration = parse_duration("4h")
    """How long before a drain's `startAt` its nodes are tainted NoSchedule, so that their work runs out."""
    benchmark_nodes: Literal["canaries", "all"] = "canaries"
    """Which nodes run a spec's `benchmarks` before and after. A spec without a canary measures all."""
    require_approval: bool = False
    """Whether every rollout waits for `gpurefit rollout approve`, as if its spec set `approval`."""
