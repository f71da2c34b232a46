"""NVIDIA's operator gives every node its owner at once, and only when certain events prompt it to."""

from lab.api import Object
from lab.objects import labels
from lab.operators.agent import Objects
from lab.operators.nvidia import OWNER, owners_of


def prompts(objects: Objects, kind: str, before: Object | None, after: Object | None) -> bool:
    """A node's new label goes unnoticed unless its present owner selects on that key."""
    if kind not in ("ClusterPolicy", "NVIDIADriver", "Node"):
        return False
    if before is None or after is None:
        return True
    if kind != "Node":
        return bool(before["metadata"]["generation"] != after["metadata"]["generation"])
    old, new = labels(before), labels(after)
    owners = (each for each in objects["NVIDIADriver"].values() if each["metadata"]["name"] == new.get(OWNER))
    watched = [OWNER, *(key for each in owners for key in each.get("spec", {}).get("nodeSelector") or ())]
    return any(old.get(key) != new.get(key) for key in watched)


def reassignments(objects: Objects) -> dict[str, str | None]:
    """The owner labels to change, by node. One node that two objects select stops them all."""
    changes = {}
    for node in objects["Node"].values():
        owners = [each for each in owners_of(objects, labels(node)) if each["kind"] == "NVIDIADriver"]
        if len(owners) > 1:
            return {}
        owner = owners[0]["metadata"]["name"] if owners else None
        if labels(node).get(OWNER) != owner:
            changes[node["metadata"]["name"]] = owner
    return changes
