"""What stands in the way of a drain."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Blocker:
    pod: str
    """As `namespace/name`. The reason names it too, and reads on its own."""
    reason: str
    lasting: bool = False
    """Waiting will not clear it."""
    until: datetime | None = None
    """When it ends, if that is known."""
