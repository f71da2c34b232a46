"""Promise 2 under NVIDIA's operator: no write of the engine's costs a node its driver pod under GPU work."""

from collections import defaultdict
from collections.abc import Iterator

from lab.operators.manifests import SLOT
from lab.operators.nvidia import OWNER
from lab.referee.evidence import Change, Evidence, Write

# How long after a write the operator may still be acting on it.
_ECHO_SECONDS = 10


def driver_pods_outlast_work(evidence: Evidence) -> Iterator[str]:
    work: defaultdict[str, dict[str, str]] = defaultdict(dict)
    left: set[str] = set()
    for change in evidence.changes:
        pod = change.facts
        if change.kind != "pod" or not pod["node"]:
            continue
        here = work[pod["node"]]
        if pod.get("gpus") and not (change.gone or pod["finished"] or pod["operand"] or pod["engine"]):
            here[change.uid] = pod["name"]
        else:
            here.pop(change.uid, None)
        if pod.get("driver") and (change.gone or pod["terminating"]) and change.uid not in left:
            left.add(change.uid)
            if here and (cause := _removal(evidence, change) or _relabelling(evidence, change)):
                yield (
                    f"{pod['node']} lost its driver pod under {', '.join(sorted(here.values()))} "
                    f"after the engine's {cause.verb} of {cause.resource} {cause.name}"
                )


def _removal(evidence: Evidence, leaving: Change) -> Write | None:
    for write in evidence.writes:
        removes = write.resource == "pods/eviction" or (write.resource, write.verb) == ("pods", "delete")
        if removes and write.succeeded and write.name == leaving.facts["name"]:
            return write
    return None


def _relabelling(evidence: Evidence, leaving: Change) -> Write | None:
    """The write after which the node's labels no longer fitted the pod, so that its DaemonSet removed it."""
    selector = leaving.facts["driver"]["nodeSelector"].items()
    unfit = None
    for state in evidence.timeline.nodes[leaving.facts["node"]]:
        if state.revision < leaving.revision:
            unfit = None if selector <= state.facts["labels"].items() else unfit or state
    if unfit is None:
        return None
    if write := evidence.engine_write_behind(unfit):
        return write
    if {key for key, _ in selector - unfit.facts["labels"].items()} != {OWNER}:
        return None
    recent = (each for each in evidence.writes if 0 <= unfit.at - each.at <= _ECHO_SECONDS)
    return next((each for each in recent if each.succeeded and _prompts_the_operator(evidence, each)), None)


def _prompts_the_operator(evidence: Evidence, write: Write) -> bool:
    if write.resource == "nodes":
        return not {SLOT, OWNER}.isdisjoint(write.request.get("metadata", {}).get("labels") or {})
    if write.resource in ("pods", "pods/eviction"):
        return any(each.facts.get("driver") for each in evidence.pods_named.get(write.name, []))
    return write.resource in ("nvidiadrivers", "clusterpolicies")
