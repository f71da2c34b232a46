"""What the cluster itself can tell a vendor of a node, whether the node is up, down or deleted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pydantic_core import to_json

from models import keys
from models.cluster.base import ConfigMap
from models.cluster.node import Node
from models.document import InputError
from models.gpu import Gpu, GpuNote, PastIncident, read_gpus
from models.ledger import Ledger
from models.policy import Policy
from models.policy.remediation import Collector
from models.snapshot import Snapshot
from models.values import plain_line
from scheduler.common.text import stamp
from scheduler.fleet.gates import OUT_OF_SCOPE, halted, in_scope
from scheduler.fleet.gpus import vendor_of
from scheduler.fleet.node_state import driver_version
from scheduler.fleet.quarantine import ticket_of
from scheduler.remediation.offences import past_incidents
from scheduler.reports.gpus import gpu_notes, incidents_about, present_incident

NOT_AVAILABLE = "not available"
_MACHINE_LABELS = (
    "node.kubernetes.io/instance-type",
    "nvidia.com/gpu.machine",
    "topology.kubernetes.io/zone",
)


@dataclass
class Gathered:
    """What had to be fetched, and why the rest could not be."""

    files: dict[str, bytes] = field(default_factory=dict)
    events: list[str] = field(default_factory=list)
    """Each begins with its time."""
    gpus: list[Gpu] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def machine_text(policy: Policy, node: Node) -> str:
    facts = {
        "Provider ID": node.provider_id,
        "System UUID": node.system_uuid,
        "Operating system": node.os_image,
        "Kernel": node.kernel,
        "Driver": driver_version(node, policy),
        **{label: node.labels.get(label) for label in _MACHINE_LABELS},
    }
    return "\n".join(f"{label}: {value[:300]}" for label, value in facts.items() if value)


def conditions_text(node: Node) -> str:
    lines = (f"{each.type}={each.status} {each.reason}: {each.message[:1100]}" for each in node.conditions)
    return "\n".join(lines)[:16000]


def kept_evidence(snapshot: Snapshot, name: str) -> list[ConfigMap]:
    """What repairs and failed tasks have kept of any node of this name, oldest first."""
    kept = [each for each in snapshot.all(ConfigMap).values() if keys.EVIDENCE in each.labels]
    uids = {each.node_uid for each in past_incidents(snapshot) if each.node == name}
    uids |= {
        each.labels.get(keys.NODE_UID, "")
        for each in kept
        if each.data.get("node", "").startswith(f"{name},")
    }
    uids |= {snapshot.nodes[name].uid} if name in snapshot.nodes else set()
    its = [each for each in kept if each.labels.get(keys.NODE_UID) in uids]
    return sorted(its, key=lambda each: (each.created_at.timestamp() if each.created_at else 0, each.name))


def check_known(snapshot: Snapshot, policy: Policy, name: str) -> None:
    if not (
        name in snapshot.nodes or incidents_about(snapshot, policy, name) or kept_evidence(snapshot, name)
    ):
        raise InputError(f"node: {name[:253]} does not exist, and gpurefit has no record of it")


def host_refusal(policy: Policy, ledger: Ledger, node: Node | None) -> str | None:
    """Why nothing may be run on the machine."""
    if node is None:
        return "the Node has been deleted"
    if not node.ready:
        return "the node is not Ready"
    return halted(policy, ledger) if in_scope(policy, node) else OUT_OF_SCOPE


def collector_for(snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node) -> Collector | str:
    """The collector to run, or why none runs."""
    if claim := ledger.claims.get(node.name):
        # A collector keeps the GPUs open, which would fail a reset or an install.
        return f"{claim.owner} is at work on the node; try again when it is done"
    if (vendor := vendor_of(snapshot, node)) is None:
        return "nothing shows who made the node's GPUs"
    return policy.remediation.collectors.get(vendor) or f"the policy has no remediation.collectors.{vendor}"


def archive_of(
    snapshot: Snapshot, policy: Policy, name: str, gathered: Gathered, now: datetime
) -> dict[str, bytes]:
    """The archive's files by name. It adds to `gathered.missing`."""
    node, kept = snapshot.nodes.get(name), kept_evidence(snapshot, name)
    past = incidents_about(snapshot, policy, name)
    texts = {f"kept/{each.name}/{key}.txt": text for each in kept for key, text in each.data.items()}
    if node:
        notes, machine = gpu_notes(snapshot, policy, node, now, gathered.gpus), machine_text(policy, node)
        texts["conditions.txt"] = conditions_text(node)
        incident = present_incident(snapshot, policy, node, [note.gpu for note in notes], now)
        facts = [f"Ticket: {ticket}"] if (ticket := ticket_of(node)) else []
        facts += [f"State: {': '.join(filter(None, [node.state or 'not held by gpurefit', node.reason]))}"]
        facts += [f"Fault: {fault}" for fault in incident.faults]
    else:
        last = next((each.data for each in reversed(kept) if "machine" in each.data), {})
        notes, machine = _last_known(read_gpus(last.get("gpus")), past), last.get("machine", "")
        facts = ["State: deleted; this is what was kept at its last incident"]
        facts += [f"Fault: {fault}" for each in past[-1:] for fault in each.faults]
        gathered.missing.append("Its conditions and history: the Node has been deleted")
    gathered.missing += _gaps(notes, machine, kept, [each for each in past if each.node == name])
    gone = [each.gpu for each in notes if each.gpu.is_replaced_in(gathered.gpus)]
    gathered.missing += [f"The present state of {gpu}: another part is in its place" for gpu in gone]
    texts["timeline.txt"] = _lines(sorted([*_timeline(node, past), *gathered.events]))
    files = {path: text.encode(errors="replace") for path, text in texts.items()} | gathered.files
    files["gpus.json"] = to_json(notes, indent=2, by_alias=True)
    summary = [f"Evidence of node {name}, gathered at {stamp(now)}", "", *facts, *machine.splitlines()]
    summary += _section(
        "Faulty GPUs", [f"{', '.join(each.faults)} on {each.gpu}" for each in notes if each.faults]
    )
    summary += _section("All GPUs", [_described(each.gpu) for each in notes if each.gpu not in gone])
    summary += _section("Missing", gathered.missing) + _section("Files", sorted(files))
    return {"README.txt": _lines(summary).encode(), **files}


def _last_known(gpus: list[Gpu], past: Sequence[PastIncident]) -> list[GpuNote]:
    culprits = past[-1].culprits if past else []
    gpus = [gpu for gpu in gpus if not gpu.is_replaced_in([each.gpu for each in culprits])]
    gpus += [
        each.gpu for each in culprits if each.gpu not in gpus and not any(map(each.gpu.is_same_part, gpus))
    ]
    return [
        GpuNote(
            gpu=gpu,
            faults=[
                name
                for each in culprits
                if each.gpu == gpu or each.gpu.is_same_part(gpu)
                for name in each.faults
            ],
            incidents=[each for each in past if each.faults_of(gpu)],
        )
        for gpu in gpus
    ]


def _gaps(
    notes: Sequence[GpuNote], machine: str, kept: Sequence[ConfigMap], past: Sequence[PastIncident]
) -> Iterator[str]:
    if not notes:
        yield "The GPUs' identities: none has been recorded, and none could be read"
    for note in notes:
        if note.faults and not note.gpu.serial:
            yield f"The serial of {note.gpu}: it has never reported one"
    if not machine:
        yield "The machine's versions: none were kept"
    if past and keys.evidence_name(past[-1].id) not in {each.name for each in kept}:
        yield f"What was kept of the incident of {stamp(past[-1].since)}: it has expired"


def _timeline(node: Node | None, past: Sequence[PastIncident]) -> Iterator[str]:
    for each in past:
        tied = "".join(f"; {culprit}" for culprit in each.culprits)
        faults = ", ".join(each.faults)
        yield f"{stamp(each.since)} Incident on {each.node}: {faults}{tied}; last rung: {each.rung}"
    for fault in node.incident.faults if node and node.incident else ():
        if fault.since:
            yield f"{stamp(fault.since)} Reported: {fault}"
    for entry in node.history if node else ():
        yield f"{stamp(entry.since)} Taken by {entry.owner}"
        driver = f" (driver {entry.version})" if entry.version else ""
        yield f"{stamp(entry.at)} Ended as {entry.outcome}{driver}: {entry.reason}"


def _described(gpu: Gpu) -> str:
    facts = [
        str(gpu),
        gpu.model,
        gpu.firmware and f"firmware {gpu.firmware}",
        gpu.silent and "does not answer",
    ]
    return ", ".join(each for each in facts if each)


def _section(title: str, items: Sequence[str]) -> list[str]:
    return ["", title, *(f"  {item}" for item in items)] if items else []


def _lines(lines: Sequence[str]) -> str:
    return "".join(f"{plain_line(line)}\n" for line in lines)
