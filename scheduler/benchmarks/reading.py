"""What a reader finds in a benchmark's output, and the two ways in which it finds no figures."""

from typing import NamedTuple


class Reading(NamedTuple):
    figures: dict[str, float]
    """All that there are, with those that matter most first."""
    usual: str | None = None
    """The figure to judge when the policy names none. Without it, all are judged."""


class Failed(Exception):
    """The program ran, and says that the hardware failed."""


class NoResult(Exception):
    """The output says nothing sure about the hardware."""
