"""Keeps each incident in the record that outlives its node."""

import asyncio
import logging

from kube.api import KubeError
from kube.cluster import Cluster
from kube.configmaps import set_keys
from models import keys
from models.cluster.node import Node
from models.incident import Incident
from scheduler.remediation.offences import record_changes

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5


async def record_incident(cluster: Cluster, node: Node, incident: Incident, rung: str) -> None:
    """A failure holds up no repair. The next diagnosis, if there is one, writes the record again."""
    if changes := record_changes(cluster.snapshot, node, incident, rung):
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await set_keys(cluster.api, keys.INCIDENTS_CONFIGMAP, changes)
        except (KubeError, TimeoutError) as error:
            log.warning("could not record the incident of %s: %s", node.name, str(error) or "timed out")
