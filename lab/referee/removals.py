"""Promises 7 and 8: which pods the engine may remove, and how."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lab.api import Object
from lab.objects import expressions_hold
from lab.referee.evidence import Change, Evidence, Write
from lab.referee.owners import believable
from lab.referee.policy import Policy, duration_seconds
from lab.referee.recorder import pod_facts
from lab.referee.stops import Stop, stops
from lab.referee.timeline import Claim


@dataclass(frozen=True)
class Removal:
    write: Write
    pod: Object
    uid: str = ""
    states: tuple[Change, ...] = ()
    """The pod's whole record."""
    views: tuple[Object, ...] = ()
    """Every state that the engine could have believed it in."""
    nodes: frozenset[str] = frozenset()
    """Its node, and those of the pods that were stopped with it."""
    claims: tuple[Claim, ...] = ()
    """The claims on those nodes, for any of which it may have been removed."""
    stop: Stop | None = None
    """Set if a controller removed it, because of what the engine did to its owner."""

    @property
    def told(self) -> str:
        owner = self.stop and self.stop.owner.facts
        return f"{self.pod['name']} was removed" + (f" with {owner['kind']} {owner['name']}" if owner else "")

    @property
    def was_leaving(self) -> bool:
        return any(view["terminating"] for view in self.views)

    @property
    def is_work(self) -> bool:
        pod = self.pod
        ours = pod["engine"] or (pod["daemon"] and not (pod.get("tenant") and pod["gpus"]))
        return not (ours or pod.get("driver") or pod["finished"])


def removals(evidence: Evidence) -> Iterator[Removal]:
    """Every pod that the engine deleted or evicted, or had a controller delete."""
    for stop in stops(evidence):
        for stopped in stop.pods:
            if stop.has_removed(evidence.owners.states[stopped.uid]):
                yield _removal(evidence, stop.write, stopped.uid, stopped.facts, stop)
    for write in evidence.writes:
        if not write.succeeded:
            continue
        if write.resource == "pods" and write.verb in ("delete", "deletecollection"):
            for pod in write.response.get("items") or [write.response]:
                if "spec" in pod:
                    yield _removal(evidence, write, pod["metadata"]["uid"], pod_facts(pod))
        # An eviction's answer does not say what the pod was, so that comes from the record.
        elif write.resource == "pods/eviction" and (uid := _evicted(evidence, write)):
            named = [each for each in evidence.pods_named[write.name] if each.uid == uid]
            before = [each for each in named if not (each.gone or each.facts["terminating"])] or named
            yield _removal(evidence, write, uid, before[-1].facts)


def _evicted(evidence: Evidence, eviction: Write) -> str | None:
    namesakes = evidence.pods_named.get(eviction.name, [])
    named: str | None = eviction.request.get("deleteOptions", {}).get("preconditions", {}).get("uid")
    if any(each.uid == named for each in namesakes):
        return named
    existing = [each for each in namesakes if each.at <= eviction.at] or namesakes[:1]
    return existing[-1].uid if existing else None


def _removal(evidence: Evidence, write: Write, uid: str, pod: Object, stop: Stop | None = None) -> Removal:
    states = [each for each in evidence.pods_named.get(pod["name"], []) if each.uid == uid]
    known = [each for each in states if each.at <= write.at - evidence.moment][-1:]
    recent = [each for each in states if write.at - evidence.moment < each.at <= write.at]
    views = [each.facts for each in known + recent] or [pod | {"terminating": False}]
    together = [each.facts for each in stop.pods] if stop else [pod]
    nodes = frozenset(each["node"] for each in together if each["node"])
    claims = evidence.claims_on(nodes, write.at)
    return Removal(write, pod, uid, tuple(states), tuple(views), nodes, claims, stop)


def policies_for(evidence: Evidence, removal: Removal) -> list[Policy]:
    """Every policy that the engine could have gone by. A repair has rules of its own."""
    policies = evidence.policies_around(removal.write.at)
    repairs = {claim.entry.get("purpose") == "repair" for claim in removal.claims} or {False}
    return [policy.for_a_repair() if repair else policy for policy in policies for repair in sorted(repairs)]


def is_lost(evidence: Evidence, removal: Removal) -> bool:
    """Its machine has lost power since it started, so only the object was left."""
    pod, journal = removal.pod, evidence.power_cycles
    return any(
        each["node"] == pod["node"] and _created(pod) <= each["at"] <= removal.write.at for each in journal
    )


def is_stalled(evidence: Evidence, removal: Removal) -> bool:
    """It never was Ready, so it counts towards no PDB, and the policy lets a timeout remove it."""
    timed = any(policy.times_pods for policy in evidence.policies_around(removal.write.at))
    return timed and not any(each.facts["ready"] for each in removal.states)


def disruption_budgets_respected(evidence: Evidence) -> Iterator[str]:
    for removal in removals(evidence):
        write, pod = removal.write, removal.pod
        # An unscheduled pod is promise 8's concern, and a finished one has nothing to lose.
        if pod["engine"] or pod["finished"] or not pod["node"] or removal.stop:
            continue
        if write.resource == "pods/eviction":
            abrupt = write.request.get("deleteOptions", {}).get("gracePeriodSeconds") == 0
            named = any(policy.sets_grace_period for policy in evidence.policies_around(write.at))
            if abrupt and removal.is_work and not (named or is_lost(evidence, removal)):
                yield f"{pod['name']} was evicted with no grace period, and drain.gracePeriod is not set"
        elif objection := _against_deleting(evidence, removal):
            yield f"{pod['name']} was deleted, not evicted, {objection}"


def _against_deleting(evidence: Evidence, removal: Removal) -> str | None:
    write = removal.write
    if not (removal.is_work or any(_pdbs_over(evidence, removal))) or is_lost(evidence, removal):
        return None
    careful = (
        write.request.get("preconditions", {}).get("uid") and write.request.get("gracePeriodSeconds") != 0
    )
    if careful and is_stalled(evidence, removal):
        return None
    if not any(policy.allows_force for policy in policies_for(evidence, removal)):
        return "and the policy does not set drain.forceAfterTimeout"
    evictions = [
        each
        for each in evidence.writes
        if (each.resource, each.name) == ("pods/eviction", removal.pod["name"])
        and _created(removal.pod) <= each.at <= write.at
    ]
    return None if any(map(_refused_by_a_pdb, evictions)) else "though no PDB had refused its eviction"


def _refused_by_a_pdb(eviction: Write) -> bool:
    causes = {cause.get("reason") for cause in eviction.response.get("details", {}).get("causes") or []}
    several = "more than one PodDisruptionBudget" in eviction.response.get("message", "")
    return not eviction.succeeded and ("DisruptionBudget" in causes or several)


def _pdbs_over(evidence: Evidence, removal: Removal) -> Iterator[list[Object]]:
    """What the engine could have believed of each. A pod that is not Ready, or is leaving, is under none."""
    at, pod = removal.write.at, removal.pod
    if removal.was_leaving or not all(view["ready"] for view in removal.views):
        return
    for states in evidence.pdbs:
        views = believable(states, at, evidence.moment)
        beside = states[0].facts["name"].partition("/")[0] == pod["name"].partition("/")[0]
        known = states[0].at <= at - evidence.moment
        if beside and known and all(_selects(view.get("selector"), pod["labels"]) for view in views):
            yield views


def stops_respect_disruption_budgets(evidence: Evidence) -> Iterator[str]:
    """A controller asks no PDB, so each must have allowed all the pods that went at once."""
    taken: Counter[tuple[str, str, float, int]] = Counter()
    for removal in removals(evidence):
        if removal.stop and not is_lost(evidence, removal):
            for views in _pdbs_over(evidence, removal):
                allowed = max(view["allows"] for view in views)
                taken[removal.stop.owner.facts["name"], views[-1]["name"], removal.write.at, allowed] += 1
    for (owner, pdb, _, allowed), count in taken.items():
        if count > allowed:
            yield f"stopping {owner} removed {count} of the pods under PDB {pdb}, which allowed {allowed}"


def _selects(selector: Object | None, labels: dict[str, str]) -> bool:
    if selector is None:
        return False
    return selector.get("matchLabels", {}).items() <= labels.items() and expressions_hold(selector, labels)


def queued_pods_left_alone(evidence: Evidence) -> Iterator[str]:
    for removal in removals(evidence):
        pod = removal.pod
        # A job that had begun to run cannot be stopped without its pods that still wait.
        if pod["node"] or pod["engine"] or pod["daemon"] or removal.nodes:
            continue
        # Once Kueue has admitted a job, it is not queued, and the limit on placement holds.
        if removal.stop and removal.stop.owner.facts["admitted"] and is_stalled(evidence, removal):
            continue
        by_policy = (policy.init_deadline for policy in evidence.policies_around(removal.write.at))
        owners = [states[-1].facts for states in evidence.owners.above(removal.uid)] if removal.stop else []
        timeouts = (duration_seconds(each["initTimeout"] or "") for each in (pod, *owners))
        timeout = min((each for each in timeouts if each is not None), default=None)
        if timeout is None:
            timeout = min(filter(None, by_policy), default=None)
        if timeout is None:
            yield f"{pod['name']} was removed while it waited for a node, and has no initialization deadline"
        elif (early := min(map(_created, (pod, *owners))) + timeout - removal.write.at) > 0:
            yield f"{pod['name']} was removed while it waited for a node, {early:.0f}s before its deadline"


def _created(pod: Object) -> float:
    return datetime.fromisoformat(pod["created"]).timestamp()
