"""What a rollout's spec asks for, and of which nodes."""

from lab.api import Object
from lab.objects import expressions_hold
from lab.referee.timeline import matches


def goal_text(spec: Object) -> str:
    """As the claims that go forward spell it."""
    parts = [f"{step['name']}={step['version']}" for step in spec.get("steps", [])]
    if not parts:
        return str(spec.get("version") or spec.get("action"))
    return ",".join(parts + ([f"driver={spec['version']}"] if spec.get("version") else []))


def is_at(facts: Object, goal: str) -> bool:
    """Whether a node has a goal's versions. An action has none to lack."""
    if goal in ("reboot", "drain", "release", "test"):
        return True
    for step, _, version in (part.rpartition("=") for part in goal.split(",")):
        has = facts["driver"] if step in ("", "driver") else facts["steps"].get(f"lab/{step}-version")
        if has != version.removesuffix("-generic"):
            return False
    return True


def selects(spec: Object, facts: Object) -> bool:
    named = facts["name"] in spec.get("nodes", [facts["name"]])
    return (
        named
        and matches(spec.get("nodeSelector") or {}, facts)
        and expressions_hold(spec, facts.get("labels", {}))
    )
