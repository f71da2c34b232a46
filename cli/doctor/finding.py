"""What a check found."""

from dataclasses import dataclass
from typing import Literal

from models.policy import Policy


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warn", "fail", "skipped"]
    message: str
    remedy: str | None = None


def obstacle(policy: Policy, message: str, remedy: str) -> Finding:
    """Something that does harm only once the engine acts."""
    return Finding("fail" if policy.mode == "enforce" else "warn", message, remedy)
