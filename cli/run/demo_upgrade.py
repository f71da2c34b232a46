"""The first demo: a busy fleet is upgraded, and one node fails its validation."""

from cli.options import Format
from cli.run.command import Failure, command, open_cluster
from cli.run.demo import demo_lab, summarize
from cli.run.following import follow
from cli.run.upgrade import launch
from cli.views.text import say
from lab import demo, names
from lab.faults import Fault
from models.document import validate
from models.upgrade import UpgradeSpec

NEW_DRIVER = "580.65.06"


def run_demo(nodes: int, stay: bool = False) -> None:
    with demo_lab(nodes, stay) as lab:
        say(f"On it: {demo.fill_with_work(lab, nodes)}.")
        # The canary is named, because a failure there would rightly pause the rollout.
        canary = demo.idle_node(lab)
        unlucky = next(name for back in (2, 1) if (name := f"gpu-{nodes - back:04d}") != canary)
        lab.inject(unlucky, Fault.MISSING_GPU_WITH_NEW_DRIVER)
        say(f"{unlucky} will lose a GPU under the new driver.")
        say("")
        _upgrade(nodes, canary)
        say("")
        summarize(lab)


@command
async def _upgrade(nodes: int, canary: str) -> None:
    fields = {"name": "demo", "version": NEW_DRIVER, "canary": {"nodes": 1, "soak": "2s"}}
    spec = validate(UpgradeSpec, fields | {"nodeSelector": {names.POOL: "gpu"}, "first": [canary]})
    async with open_cluster("demo") as connected:
        await launch(connected, spec, wait=True)
        ending = await follow(connected, spec.name, Format.TEXT)
    if ending.counts["done"] != nodes - 1:
        raise Failure(f"expected all nodes but one to be upgraded, not: {ending.reason}")
