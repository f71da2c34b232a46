"""How long pods may take to start, and what happens when they do not."""

from typing import Literal

from models.values import Input


class PodInitPolicy(Input):
    mode: Literal["observe", "enforce"] = "observe"
    """It acts only when this and the policy's own `mode` are both `enforce`."""
