"""A change to a node's labels, annotations, taints and cordon, as a value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from models import keys
from models.cluster.node import Node, Taint
from models.signature import SignedCommand
from models.values import plain_line

# The node controller would make it follow the cordon, in a write of its own that collides with our next.
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True)
class NodeChange:
    """None removes a label, an annotation or a taint."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    taints: Mapping[str, Taint | None] = field(default_factory=dict)
    unschedulable: bool | None = None
    command: SignedCommand | None = None
    """For the record: what a person said to bring it about."""
    step_of: str = ""
    """For the record: what the step that it begins installs or measures."""

    def applied_to(self, node: Node) -> Node:
        """With the new labels and annotations only."""

        def merged(old: Mapping[str, str], new: Mapping[str, str | None]) -> dict[str, str]:
            return {key: value for key, value in {**old, **new}.items() if value is not None}

        fields = {name: getattr(node, name) for name in Node.model_fields}
        fields["labels"] = merged(node.labels, self.labels)
        fields["annotations"] = merged(node.annotations, self.annotations)
        return Node.model_construct(**fields)

    def patch_for(self, node: Node) -> dict[str, Any] | None:
        labels = {key: value for key, value in self.labels.items() if node.labels.get(key) != value}
        notes = dict(self.annotations)
        if reason := notes.get(keys.REASON):
            # It quotes detectors, kubelets and installers, and people read it on a terminal.
            notes[keys.REASON] = plain_line(reason)
        notes = {key: value for key, value in notes.items() if node.annotations.get(key) != value}
        if keys.FORMAT not in node.annotations and any(
            key.startswith("gpurefit/") and notes[key] for key in notes
        ):
            notes[keys.FORMAT] = keys.FORMAT_VERSION
        spec: dict[str, Any] = {}
        wanted = dict(self.taints)
        if self.unschedulable not in (None, node.unschedulable):
            spec["unschedulable"] = self.unschedulable or None
            wanted[CORDON.key] = CORDON if self.unschedulable else None
        taints = [taint for taint in node.taints if taint.key not in wanted]
        taints += filter(None, wanted.values())
        if set(taints) != set(node.taints):
            spec["taints"] = [taint.model_dump(by_alias=True, exclude_none=True) for taint in taints]
        if not (labels or notes or spec):
            return None
        metadata = {"resourceVersion": node.resource_version, "labels": labels, "annotations": notes}
        return {"metadata": metadata, "spec": spec}
