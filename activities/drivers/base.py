"""What a driver back end must do."""

from datetime import datetime
from typing import Protocol

from activities.claimed import ClaimedNode
from models.cluster.node import Node


class Driver(Protocol):
    rolls_back_one_node: bool

    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        """Arranges that the next boot loads `version`. The node is drained. It may be called again."""

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        """The names of the loaded driver, as the node itself reports them; the one to show comes last."""
