"""The kinds that make up a snapshot. The watch cache and `--snapshot` both follow this table."""

from dataclasses import dataclass

from models.cluster.base import KubeObject
from models.cluster.node import Node
from models.cluster.pod import DisruptionBudget, Pod


@dataclass(frozen=True)
class Kind:
    model: type[KubeObject]
    """No two kinds share a model."""
    group: str
    kind: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """Most preferred first."""
    optional: bool = True
    """Whether a cluster may lack it, or gain it while we run."""


KINDS = (
    Kind(Node, "", "Node", "nodes", optional=False),
    Kind(Pod, "", "Pod", "pods", optional=False),
    Kind(DisruptionBudget, "policy", "PodDisruptionBudget", "poddisruptionbudgets", optional=False),
)
