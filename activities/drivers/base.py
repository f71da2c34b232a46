"""What a driver back end must do. What it decides is in `scheduler.operators`."""

from datetime import datetime
from typing import Protocol

from activities.claimed import ClaimedNode
from models.cluster.node import Node


class Driver(Protocol):
    """Each of these may be called again."""

    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        """Arranges that the next boot loads `version`, if the node does not at once. The node is drained."""

    async def prepare_reboot(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> bool:
        """Arranges that the drained node comes back with a driver and our cordon.

        Returns whether operands may have returned meanwhile.
        """

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        """The names of the loaded driver, as the node itself reports them; the one to show comes last."""
