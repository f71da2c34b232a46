"""The demo of benchmarks: a driver that passes every health check is stopped for being slower."""

from cli.options import Format
from cli.run.command import Failure, command, open_cluster
from cli.run.demo import demo_lab, summarize
from cli.run.demo_upgrade import NEW_DRIVER
from cli.run.following import follow
from cli.run.upgrade import launch
from cli.views.text import say
from lab import demo
from lab.api import NODES
from lab.faults import Fault
from models.document import validate
from models.upgrade import UpgradeSpec


def run_demo(nodes: int, stay: bool = False) -> None:
    with demo_lab(nodes, stay) as lab:
        say(f"On it: {demo.fill_with_work(lab, nodes)}.")
        for node in lab.api.items(NODES):
            lab.inject(node["metadata"]["name"], Fault.SLOW_WITH_NEW_DRIVER)
        say(f"Driver {NEW_DRIVER} will pass every health check, and make each simulated GPU 5% slower.")
        say("")
        _upgrade(demo.idle_node(lab))
        say("")
        summarize(lab)


@command
async def _upgrade(canary: str) -> None:
    fields = {"name": "demo", "version": NEW_DRIVER, "canary": {"nodes": 1}, "first": [canary]}
    spec = validate(UpgradeSpec, fields | {"benchmarks": ["gemm"]})
    async with open_cluster("demo") as connected:
        await launch(connected, spec, wait=True)
        ending = await follow(connected, spec.name, Format.TEXT)
    if ending.phase != "paused" or [each.verdict for each in ending.benchmarks] != ["regressed"]:
        raise Failure(f"expected the canary to be found slower, not: {ending.reason}")
