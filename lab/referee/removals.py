"""Promises 7 and 8: which pods the engine may remove, and how."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lab.api import Object
from lab.referee.evidence import Evidence, Write
from lab.referee.policy import duration_seconds
from lab.referee.recorder import pod_facts


@dataclass(frozen=True)
class Removal:
    write: Write
    pod: Object


def removals(evidence: Evidence) -> Iterator[Removal]:
    """Every pod that the engine deleted or evicted."""
    # An eviction's answer does not say what the pod was, so that comes from the record.
    namesakes: defaultdict[str, dict[str, tuple[float, Object]]] = defaultdict(dict)
    for change in evidence.changes:
        if change.kind == "pod":
            pods = namesakes[change.facts["name"]]
            pods[change.uid] = (pods[change.uid][0] if change.uid in pods else change.at, change.facts)
    for write in evidence.writes:
        if not write.succeeded:
            continue
        if write.resource == "pods" and write.verb in ("delete", "deletecollection"):
            deleted = write.response.get("items") or [write.response]
            yield from (Removal(write, pod_facts(pod)) for pod in deleted if "spec" in pod)
        elif write.resource == "pods/eviction" and (pods := namesakes[write.name]):
            named = write.request.get("deleteOptions", {}).get("preconditions", {}).get("uid")
            existing = [uid for uid, (first_seen, _) in pods.items() if first_seen <= write.at] or list(pods)[
                :1
            ]
            yield Removal(write, pods[named if named in pods else existing[-1]][1])


def disruption_budgets_respected(evidence: Evidence) -> Iterator[str]:
    power_cycles = evidence.journal_entries("power-cycle")
    once_ready = {each.uid for each in evidence.changes if each.kind == "pod" and each.facts["ready"]}
    for removal in removals(evidence):
        write, pod = removal.write, removal.pod
        evicted = write.resource == "pods/eviction"
        graceful = write.request.get("deleteOptions", {}).get("gracePeriodSeconds") != 0
        # An unscheduled pod is promise 8's concern, and a finished one has nothing to lose.
        if (evicted and graceful) or pod["engine"] or pod["daemon"] or pod["finished"] or not pod["node"]:
            continue
        policies = evidence.policies_around(write.at)
        allowed = any(policy.allows_force or (evicted and policy.sets_grace_period) for policy in policies)
        cycled = any(e["node"] == pod["node"] and _created(pod) <= e["at"] <= write.at for e in power_cycles)
        # A pod that never was Ready counts towards no budget, and its timeout may delete it.
        named = write.request.get("preconditions", {}).get("uid")
        stalled = named and named not in once_ready and write.request.get("gracePeriodSeconds") != 0
        if not (allowed or cycled or (stalled and any(policy.times_pods for policy in policies))):
            how = "evicted with no grace period" if evicted else "deleted, not evicted"
            yield f"{pod['name']} was {how}, and the policy does not set drain.forceAfterTimeout"


def queued_pods_left_alone(evidence: Evidence) -> Iterator[str]:
    for removal in removals(evidence):
        pod = removal.pod
        if pod["node"] or pod["engine"] or pod["daemon"]:
            continue
        by_policy = (policy.init_deadline for policy in evidence.policies_around(removal.write.at))
        timeout = duration_seconds(pod["initTimeout"] or "")
        if timeout is None:
            timeout = min(filter(None, by_policy), default=None)
        if timeout is None:
            yield f"{pod['name']} was removed while it waited for a node, and has no initialization deadline"
        elif (early := _created(pod) + timeout - removal.write.at) > 0:
            yield f"{pod['name']} was removed while it waited for a node, {early:.0f}s before its deadline"


def _created(pod: Object) -> float:
    return datetime.fromisoformat(pod["created"]).timestamp()
