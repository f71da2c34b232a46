"""A watcher's memory of how many GPUs a node has offered, by which it sees that one has gone."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.fleet.gpus import gpu_count
from scheduler.fleet.inventory import MOST_GPUS, declared_gpus, physical_gpus
from scheduler.fleet.layout import (
    Layout,
    being_divided,
    layout_of,
    redivided,
)
from scheduler.remediation.gpu_counts import may_be_a_loss

# A label changes before the device plugin restarts, so for a while the count is still the old layout's.
_SETTLING = timedelta(minutes=10)


@dataclass
class MostSeen:
    """The most that a watcher has seen a node offer under its present layout."""

    gpus: int = 0
    _layout: Layout | None = None
    _declared: int | None = None
    _settled_at: datetime | None = None
    _dividing: bool = False
    _physical: int = 0
    """The GPUs behind `gpus`."""

    def look(self, snapshot: Snapshot, policy: Policy, node: Node, now: datetime) -> None:
        layout, declared, earlier = layout_of(policy, node), declared_gpus(node), self._layout
        offered, physical = gpu_count(snapshot, policy, node), physical_gpus(snapshot, policy, node)
        was_dividing, self._dividing = self._dividing, being_divided(node)
        if was_dividing or self._dividing or (earlier and redivided(earlier, layout)):
            self._layout, self._settled_at = layout, now + _SETTLING
        elif offered:
            # An operand that stops may take its labels along.
            self._layout = {**(earlier or {}), **layout}
        settling = self._settled_at is not None and now < self._settled_at
        # Fewer shares of as many GPUs are a new layout, whatever the labels say.
        lost = (
            may_be_a_loss(self._physical, physical)
            if self._physical > MOST_GPUS
            else physical < self._physical
        )
        if settling or declared != self._declared or offered >= self.gpus or (offered and not lost):
            self.gpus, self._physical, self._declared = offered, physical, declared
