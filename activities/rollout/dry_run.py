"""Tries an upgrade's writes as dry runs, before it is entered."""

from activities.errors import Refused
from activities.host.benchmark_job import TASK, benchmark_manifest
from activities.host.dry_run import task_refusal
from activities.host.task import refuses_the_object
from activities.stalls import patch_refusal
from kube import paths
from kube.api import KubeError
from kube.cluster import Cluster
from models import keys
from models.cluster.node import Node
from models.ledger import Ledger
from models.upgrade import UpgradeRecord
from scheduler.rollout.progress import node_progress

_MOST_NODES = 20


async def try_writes(cluster: Cluster, ledger: Ledger, record: UpgradeRecord) -> None:
    """Refuses an upgrade that could take no node. One node that the cluster guards is only stalled."""
    progress = node_progress(cluster.snapshot, cluster.policy, ledger, record)
    names = sorted(name for name, each in progress.items() if each.kind in ("pending", "blocked"))
    # Spread over the fleet, since nodes that are guarded together tend to be named together.
    nodes = [cluster.snapshot.nodes[name] for name in names[:: len(names) // _MOST_NODES + 1]]
    for name in record.spec.benchmarks if nodes and not record.rolling_back else ():
        await _try_benchmark(cluster, name, nodes[0])
    refusals = []
    for node in nodes:
        if error := await patch_refusal(cluster, node):
            refusals.append(f"the API server would refuse to cordon {node.name}: {error}")
        elif record.spec.action not in ("drain", "test") and (refusal := await task_refusal(cluster, node)):
            refusals.append(refusal)
        else:
            return
    if refusals:
        raise Refused(refusals[0])


async def _try_benchmark(cluster: Cluster, name: str, node: Node) -> None:
    if benchmark := cluster.policy.benchmarks.get(name):
        manifest = benchmark_manifest(
            "gpurefit-dry-run", {keys.TASK: TASK}, node, [node.name], name, benchmark
        )
        try:
            await cluster.api.create(paths.OUR_JOBS, manifest, dryRun="All", fieldValidation="Strict")
        except KubeError as error:
            if not refuses_the_object(error):
                raise
            raise Refused(f"benchmarks: the API server would refuse the Job of {name}: {error}") from None
