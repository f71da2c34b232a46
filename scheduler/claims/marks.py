"""The marks that take a node out of service, and their removal."""

from collections.abc import Mapping
from datetime import datetime

from models import keys
from models.cluster.node import Node
from models.history import Baseline, State
from models.incident import Incident
from models.ledger import Claim
from models.node_change import NodeChange
from scheduler.common.parsing import moment
from scheduler.common.text import stamp
from scheduler.drain.operands import lifted
from scheduler.fleet.other_controllers import opt_back_in, opt_out

CLAIM_MARKS = dict.fromkeys([keys.TOKEN, keys.CLAIM, keys.STEP, keys.POWER])
_OUT_MARKS = dict.fromkeys([keys.OWNER, keys.REASON, keys.SINCE, keys.BASELINE, keys.CORDONED, keys.CHANGED])


def out_since(node: Node, claim: Claim) -> datetime | None:
    """When the claim cordoned the node. Until then, while packages are downloaded, it stays in service."""
    if node.token != claim.token:
        return None
    # The annotation is in whole seconds.
    return max(moment(node.annotations.get(keys.SINCE)) or claim.since, claim.since)


def incident_marks(node: Node, incident: Incident) -> dict[str, str | None]:
    return {
        keys.OWNER: keys.remediation_id(node.name),
        keys.REASON: describe(incident),
        keys.SINCE: stamp(incident.since),
        keys.INCIDENT: incident.model_dump_json(exclude_defaults=True),
    }


def describe(incident: Incident) -> str:
    return "; ".join(map(str, incident.faults))[:600] or "its fault has cleared"


def fault_cordon(node: Node, incident: Incident, baseline: Baseline) -> NodeChange:
    """One write holds all that a repair needs, so any worker can go on from it."""
    labels, annotations = opt_out(node)
    annotations |= {keys.BASELINE: baseline.model_dump_json(), keys.CORDONED: "true", keys.CHANGED: None}
    return NodeChange(
        labels | {keys.STATE: State.FAULTY},
        annotations | incident_marks(node, incident),
        {keys.OUTDATED_TAINT: None},
        unschedulable=True,
    )


def back_in_service(node: Node, also: dict[str, str | None]) -> NodeChange:
    labels, annotations = opt_back_in(node)
    annotations |= CLAIM_MARKS | _OUT_MARKS | dict.fromkeys([keys.HOLD, keys.KEPT_FOR, keys.QUARANTINE])
    if node.unschedulable:
        # Where a person has lifted the cordon, the incident stays to show what was overruled.
        annotations[keys.INCIDENT] = None
    ours = keys.CORDONED in node.annotations
    return operands_back(node, labels | {keys.STATE: None}, annotations | also, False if ours else None)


def operands_back(
    node: Node,
    labels: Mapping[str, str | None],
    annotations: Mapping[str, str | None],
    unschedulable: bool | None = None,
) -> NodeChange:
    """That change, and with it the removal of whatever kept the node's operands away."""
    undo = lifted(node)
    return NodeChange({**undo.labels, **labels}, annotations, undo.taints, unschedulable)


def tidy(node: Node) -> NodeChange | None:
    """A person who uncordons a held or quarantined node has released it."""
    if node.token:
        return None
    if node.state and not node.unschedulable:
        return back_in_service(node, {keys.SLOW: None})
    # NVIDIA's driver-manager writes back the labels that it found, even after we have let go.
    return operands_back(node, {}, {}) if lifted(node).labels else None
