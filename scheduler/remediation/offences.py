"""The record of incidents that outlives nodes, and what it says of the parts in one node."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from models import keys
from models.cluster.node import Node
from models.gpu import Culprit, Gpu, PastIncident, read_past_incident
from models.history import Outcome
from models.incident import Finding, Incident
from models.policy import Policy
from models.snapshot import Snapshot
from models.stored import our_configmap
from models.values import roughly
from scheduler.common.text import counted, digest, some
from scheduler.fleet.identities import known_gpus
from scheduler.remediation.fault_table import rule_for

# Half of what a ConfigMap can hold, since several workers may add to it at once.
MOST_BYTES = 500_000


class Offences(NamedTuple):
    swapped_out: frozenset[str] = frozenset()
    """The evidence names of the node's incidents whose GPUs have since been replaced."""
    brought_along: Sequence[tuple[Culprit, list[PastIncident]]] = ()
    """Each faulty GPU that has also had an incident in another Node, with all its earlier ones."""


NO_OFFENCES = Offences()


def past_incidents(snapshot: Snapshot) -> list[PastIncident]:
    """Oldest first."""
    stored = our_configmap(snapshot, keys.INCIDENTS_CONFIGMAP)
    readable = filter(None, map(read_past_incident, stored.data.values() if stored else ()))
    return sorted(readable, key=lambda each: (each.since, each.id))


def record_changes(snapshot: Snapshot, node: Node, incident: Incident, rung: str) -> dict[str, str | None]:
    """The keys of the ConfigMap to set and to remove. An incident always has the same key."""
    stored = our_configmap(snapshot, keys.INCIDENTS_CONFIGMAP)
    data, key = stored.data if stored else {}, digest(node.uid, incident.id)
    text = PastIncident(
        id=incident.id,
        node=node.name,
        node_uid=node.uid,
        since=incident.since,
        faults=incident.names,
        culprits=incident.culprits,
        rung=rung,
    ).model_dump_json(exclude_defaults=True)
    if not incident.faults or data.get(key) == text:
        return {}

    def worth(name: str) -> tuple[bool, float]:
        """What we cannot read may be a later release's, and goes last."""
        past = read_past_incident(data[name])
        return past is None, past.since.timestamp() if past else 0

    changes: dict[str, str | None] = {key: text}
    room = MOST_BYTES - len(f"{key}{text}".encode())
    for name in sorted(data.keys() - {key}, key=worth, reverse=True):
        room -= len(f"{name}{data[name]}".encode())
        if room < 0:
            changes[name] = None
    return changes


def offences_of(snapshot: Snapshot, policy: Policy, node: Node, incident: Incident) -> Offences:
    past = [each for each in past_incidents(snapshot) if each.id != incident.id]
    fitted = known_gpus(snapshot, policy, node) if past else []

    def replaced(gpu: Gpu) -> bool:
        return gpu.is_replaced_in(fitted) and not any(
            gpu.is_same_part(each.gpu) for each in incident.culprits
        )

    swapped_out = frozenset(
        keys.evidence_name(each.id)
        for each in past
        if each.node_uid == node.uid and each.culprits and all(replaced(one.gpu) for one in each.culprits)
    )
    records = [(culprit, _unforgiven(node, culprit.gpu, past)) for culprit in incident.culprits]
    moved = [(culprit, its) for culprit, its in records if any(each.node_uid != node.uid for each in its)]
    return Offences(swapped_out, moved)


def _unforgiven(node: Node, gpu: Gpu, past: Sequence[PastIncident]) -> list[PastIncident]:
    """A release forgives a GPU that has failed in this node, but not one that has only just been fitted."""
    its = [each for each in past if each.faults_of(gpu)]
    released = max((entry.at for entry in node.history if entry.outcome == Outcome.RELEASED), default=None)
    if released and any(each.node_uid == node.uid and each.since < released for each in its):
        return [each for each in its if each.since > released]
    return its


def lemon_gpus(policy: Policy, offences: Offences, faults: Sequence[Finding], now: datetime) -> Iterator[str]:
    """Why a GPU has had all its chances, under the limits that a node has."""
    settings = policy.remediation
    for culprit, past in offences.brought_along:
        for fault in (each for each in faults if each.name in culprit.faults):
            rule = rule_for(settings, fault)
            window = rule.attempts_window or settings.attempts_window
            repairs = [
                each
                for each in past
                if each.rung != "recheck"
                and fault.name in each.faults_of(culprit.gpu)
                and now - each.since < window
            ]
            if len(repairs) >= (rule.attempts or settings.attempts):
                earlier = f"{_listed(repairs)} in {roughly(window)}"
                yield f"lemon: {fault.name} is back on the same GPU after {earlier}"
        recent = [each for each in past if now - each.since < settings.lemon.window]
        if len(recent) >= settings.lemon.incidents:
            yield f"lemon: the same GPU has had {_listed(recent)} in {roughly(settings.lemon.window)}"


def _listed(incidents: Sequence[PastIncident]) -> str:
    return f"{counted(len(incidents), 'incident')} on {some({each.node for each in incidents})}"
