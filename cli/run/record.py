"""Reads the record for the commands that show it."""

from collections.abc import Collection
from datetime import UTC, datetime

from kube.cluster import Cluster
from kube.operations import Part, read_operations
from models.cluster.node import Node
from models.operation import Operation
from scheduler.record.objects import whole_record


async def read_record(
    cluster: Cluster, model: type[Part], selector: str, nodes: Collection[Node]
) -> tuple[list[Part | Operation], list[str]]:
    """The NodeOperations that `selector` names, with all that `nodes` say beyond them, and any warnings."""
    nodes = list(nodes)
    stored, warnings = await read_operations(cluster.api, model, selector)
    return whole_record(cluster.snapshot, cluster.policy, nodes, stored, datetime.now(UTC)), warnings
