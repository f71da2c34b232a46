"""Driver back ends, as far as they can be decided: which one a node has, and what it allows."""

from models.cluster.node import Node
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.operators import amd, nvidia
from scheduler.operators.backend import Backend

_BY_NAME = {backend.name: backend for backend in (Backend, amd.AmdBackend, nvidia.NvidiaBackend)}


def backend_of(snapshot: Snapshot, policy: Policy, node: Node) -> Backend:
    """It remembers what it has looked up, so ask anew after the snapshot has changed."""
    name = policy.driver.backend
    if name == "auto":
        name = (
            "nvidia" if nvidia.manages(snapshot, node) else "amd" if amd.manages(snapshot, node) else "host"
        )
    return _BY_NAME[name](snapshot, policy, node)
