"""How many nodes may be out of service at once."""

from pydantic import Field

from models.values import Input, LabelKey, Labels, Name, Share


class PoolBudget(Input):
    name: Name
    """Names the pool in messages."""
    node_selector: Labels
    """Labels of the pool's nodes."""
    max_unavailable: Share
    """A count, or a percentage of the pool."""


class LevelBudget(Input):
    level: LabelKey
    """A node label such as `topology.kubernetes.io/zone`, or its alias in a KAI Topology."""
    max_unavailable: Share = "100%"
    """In each rack or zone: a count, or a percentage of its nodes."""
    max_domains: int | None = Field(default=None, ge=1)
    """How many racks or zones may have claimed nodes at once."""


class BudgetPolicy(Input):
    max_unavailable: Share = "10%"
    """Claimed, cordoned and NotReady nodes together: a count, or a percentage of the nodes in scope."""
    max_parallel: int = Field(default=50, ge=1, le=1000)
    """Nodes being worked on, whatever their state. Above 1, one place is kept for repairs."""
    max_early_cordons: Share = 0
    """Busy nodes that an upgrade with a deadline may cordon while their work ends, inside the budget."""
    max_idle_gpus: Share = 0
    """Free GPUs on the nodes that a deadline closes to new work: a count, or a percentage of all GPUs."""
    pools: list[PoolBudget] = []
    """Further limits, each on the nodes with certain labels."""
    levels: list[LevelBudget] = []
    """Further limits, each on every rack, zone or other domain of one level."""
