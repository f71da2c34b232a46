"""Whether the record can be kept. A worker can only log that it cannot."""

from cli.doctor.finding import Finding
from kube.cluster import Cluster
from kube.operations import count_operations
from scheduler.common.text import counted


async def check_record(cluster: Cluster) -> Finding:
    count = await count_operations(cluster.api)
    if count is None:
        remedy = "upgrade the Helm release with `crds.install: true`"
        return Finding("warn", "NodeOperation is not installed, so no lasting record is kept", remedy)
    return Finding(
        "ok", f"it has {counted(count, 'NodeOperation')}, of at most {cluster.policy.record.max_count}"
    )
