"""How running work is weighed, and when nodes may be taken."""

from models.values import Input


class SchedulingPolicy(Input):
    split_gangs: bool = False
    """Stop a gang larger than the budget once and upgrade its nodes in waves, rather than block."""
