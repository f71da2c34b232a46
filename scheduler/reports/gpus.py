"""A node's GPUs, each with its present faults and its past."""

from collections.abc import Sequence
from datetime import datetime

from models.cluster.node import Node
from models.gpu import Gpu, GpuNote, PastIncident
from models.incident import Incident
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.fleet.identities import known_gpus
from scheduler.remediation.culprits import with_culprits
from scheduler.remediation.health import node_faults
from scheduler.remediation.ladder import with_faults
from scheduler.remediation.offences import past_incidents


def present_incident(
    snapshot: Snapshot, policy: Policy, node: Node, gpus: list[Gpu], now: datetime
) -> Incident:
    """The node's own, or the one that its faults would open, with its faults tied to their GPUs."""
    incident = node.incident or Incident(id="", boot_id=node.boot_id, since=now)
    return with_culprits(with_faults(incident, node_faults(snapshot, policy, node, now)), gpus)


def gpu_notes(
    snapshot: Snapshot, policy: Policy, node: Node, now: datetime, answers: Sequence[Gpu] = ()
) -> list[GpuNote]:
    gpus, past = known_gpus(snapshot, policy, node, answers), past_incidents(snapshot)
    notes = [GpuNote(gpu=gpu) for gpu in gpus]
    for culprit in present_incident(snapshot, policy, node, gpus, now).culprits:
        place = culprit.gpu.uuid, culprit.gpu.pci
        if note := next((each for each in notes if (each.gpu.uuid, each.gpu.pci) == place), None):
            note.faults = culprit.faults
        else:
            notes.append(GpuNote(gpu=culprit.gpu, faults=culprit.faults))
    for note in notes:
        note.incidents = [each for each in past if each.faults_of(note.gpu)]
    return notes


def incidents_about(snapshot: Snapshot, policy: Policy, name: str) -> list[PastIncident]:
    """Those on any node of this name, and those that its GPUs had elsewhere."""
    node = snapshot.nodes.get(name)
    gpus = known_gpus(snapshot, policy, node) if node else []
    return [each for each in past_incidents(snapshot) if each.node == name or any(map(each.faults_of, gpus))]
