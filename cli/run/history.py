"""`gpurefit node history`."""

from cli.options import Format
from cli.run.command import command, open_cluster
from cli.run.record import read_record
from cli.views.history import print_history
from cli.views.text import print_json
from kube.cluster import Cluster
from models import keys
from models.operation import Operation
from models.report import NodeHistory
from models.stored import our_configmap
from scheduler.claims.admission import gpu_node
from scheduler.record.objects import label
from scheduler.reports.gpus import incidents_about


@command
async def history(name: str, output: Format) -> None:
    async with open_cluster("node history") as cluster:
        result = await node_history(cluster, name)
    if output == Format.JSON:
        print_json(result)
    else:
        print_history(result)


async def node_history(cluster: Cluster, node: str) -> NodeHistory:
    snapshot, found = cluster.snapshot, cluster.snapshot.nodes.get(node)
    selector = f"{keys.OPERATION_NODE}={label(node)}"
    operations, warnings = await read_record(cluster, Operation, selector, [found] if found else [])
    incidents = incidents_about(snapshot, cluster.policy, node)
    if not (operations or (incidents and not found)):
        # It says why there can be no history.
        gpu_node(snapshot, cluster.policy, node)
    entries = list(found.history) if found else []
    kept = [each.evidence for each in entries if our_configmap(snapshot, each.evidence or "")]
    return NodeHistory(
        node=node,
        deleted=found is None,
        history=entries,
        output={
            each.token: dict(sorted(stored.data.items()))
            for each in entries
            if (stored := our_configmap(snapshot, keys.output_name(each.token)))
        },
        incidents=incidents,
        operations=operations,
        evidence=kept[-1] if kept else None,
        warnings=warnings,
    )
