"""The second demo: a GPU falls off the bus in the middle of an upgrade."""

import asyncio

from cli.options import Format
from cli.run.command import Failure, command, open_cluster
from cli.run.demo import demo_lab, summarize
from cli.run.demo_upgrade import NEW_DRIVER
from cli.run.following import follow
from cli.run.upgrade import launch
from cli.views.text import say
from kube.cluster import Cluster
from lab import demo, names
from lab.faults import Fault
from lab.instance import Lab
from models.document import validate
from models.history import Outcome
from models.stored import our_configmap
from models.upgrade import UpgradeSpec


def run_demo(nodes: int, stay: bool = False) -> None:
    with demo_lab(nodes, stay) as lab:
        say(f"On it: {demo.fill_with_work(lab, nodes)}.")
        say("Once the upgrade is under way, a node that still waits for it will lose a GPU (Xid 79).")
        say("")
        _upgrade_through_a_fault(lab, nodes)
        say("")
        summarize(lab)


@command
async def _upgrade_through_a_fault(lab: Lab, nodes: int) -> None:
    spec = validate(UpgradeSpec, {"name": "demo", "version": NEW_DRIVER, "nodeSelector": {names.POOL: "gpu"}})
    async with open_cluster("demo") as cluster:
        await launch(cluster, spec, wait=True)
        mishap = asyncio.create_task(_break_a_gpu(lab, cluster))
        ending = await follow(cluster, spec.name, Format.TEXT)
        if ending.counts["done"] != nodes:
            raise Failure(f"expected every node to be upgraded, not: {ending.reason}")
        _tell_its_story(cluster, await mishap)


async def _break_a_gpu(lab: Lab, cluster: Cluster) -> str:
    with cluster.cache.subscribe() as changes:
        while not any(node.history for node in cluster.snapshot.nodes.values()):
            await changes.wait()
    nodes, claims = cluster.snapshot.nodes, cluster.ledger.cached.claims
    # The busiest node that still waits: the upgrade takes it last.
    unlucky = max(
        nodes, key=lambda n: (not nodes[n].history, n not in claims, len(cluster.snapshot.pods_on(n)))
    )
    await asyncio.to_thread(lab.inject, unlucky, Fault.GPU_OFF_BUS)
    return unlucky


def _tell_its_story(cluster: Cluster, name: str) -> None:
    history = cluster.snapshot.nodes[name].history
    repair = next((entry for entry in history if entry.outcome == Outcome.REPAIRED), None)
    if repair is None:
        raise Failure(f"expected {name} to be repaired")
    say("")
    say(f"gpurefit node history {name}")
    for entry in history:
        say(f"  {entry.at:%H:%M:%S}  {entry.owner:<24}  {entry.outcome:<11}  {entry.reason}")
    if evidence := our_configmap(cluster.snapshot, repair.evidence or ""):
        say(f"Its kernel log, kept before the reboot in ConfigMap {evidence.name}:")
        for line in evidence.data["kernel-log"].splitlines():
            say(f"  {line}")
