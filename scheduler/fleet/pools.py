"""Which pool a node is in."""

from models.cluster.node import Node
from models.policy import Policy

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
)


def pool_of(policy: Policy, node: Node) -> str | None:
    """The first of the policy's `budget.pools` that selects it, else what a usual label says."""
    for pool in policy.budget.pools:
        if node.has_labels(pool.node_selector):
            return pool.name
    own = sorted(key for key in node.labels if key.rpartition("/")[2] in ("pool", "node-pool", "nodepool"))
    return next(filter(None, map(node.labels.get, (*_POOL_LABELS, *own))), None)
