"""How many nodes may be out of service at once."""

from pydantic import Field

from models.values import Input, Share


class BudgetPolicy(Input):
    max_unavailable: Share = "10%"
    """Claimed, cordoned and NotReady nodes together: a count, or a percentage of the nodes in scope."""
    max_parallel: int = Field(default=50, ge=1, le=1000)
    """Nodes being worked on, whatever their state. Above 1, one place is kept for repairs."""
