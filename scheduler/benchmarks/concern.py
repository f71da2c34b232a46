"""A measured result that a person must see before a rollout goes on."""

from typing import NamedTuple

# How the keys begin of those that are about the fleet, and not about one node.
SOAK, FLEET_LOSS = "soak/", "loss/"


class Concern(NamedTuple):
    key: str
    """The same for as long as it is the same matter. A rollout pauses once for each."""
    reason: str
