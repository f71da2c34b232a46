"""How faulty nodes are found and repaired."""

from typing import Literal

from models.values import Input


class RemediationPolicy(Input):
    mode: Literal["observe", "enforce"] = "observe"
    """It acts only when this and the policy's own `mode` are both `enforce`."""
