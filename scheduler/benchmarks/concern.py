"""A measured result that a person must see before a rollout goes on."""

from typing import NamedTuple


class Concern(NamedTuple):
    key: str
    """The same for as long as it is the same matter. A rollout pauses once for each."""
    reason: str
