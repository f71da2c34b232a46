"""The demo of a maintenance window: three changes under one drain, from Git, and then a rack drain."""

import time

from cli.options import Format
from cli.run.command import Failure, command, open_cluster
from cli.run.demo import demo_lab, summarize
from cli.run.demo_upgrade import NEW_DRIVER
from cli.run.following import follow
from cli.run.upgrade_commands import give_command
from cli.views.text import say
from lab import demo, names
from lab.api import NODES, Object
from lab.faults import Fault
from lab.instance import Lab
from lab.simulator.steps import version_key

_STEPS = {"kernel": "6.8.0-60", "firmware": "96.00.bc"}


def run_demo(nodes: int, stay: bool = False) -> None:
    with demo_lab(nodes, stay) as lab:
        say(f"On it: {demo.fill_with_work(lab, nodes)}.")
        canary = demo.idle_node(lab)
        unlucky = next(name for back in (2, 1) if (name := f"gpu-{nodes - back:04d}") != canary)
        lab.inject(unlucky, Fault.INEFFECTIVE_STEP)
        say(f"{unlucky} will keep its old firmware. A NodeRollout asks for a kernel, firmware and a driver.")
        steps = [{"name": name, "version": version} for name, version in _STEPS.items()]
        spec = {
            "version": NEW_DRIVER,
            "steps": steps,
            "canary": {"nodes": 1, "soak": "2s"},
            "first": [canary],
        }
        _apply(lab, "window", spec, done=nodes - 1)

        # The lab's budget is a quarter of the fleet.
        rack = [f"gpu-{index:04d}" for index in range(nodes - min(nodes // 4, 4), nodes)]
        say(f"\nAnother drains {', '.join(rack)} together, and one command releases them.")
        _apply(lab, "rack", {"action": "drain", "nodes": rack}, done=len(rack))
        give_command("rack", "release", True)

        say("")
        summarize(lab)
        for step, version in _STEPS.items():
            have = sum(
                each["metadata"]["annotations"][version_key(step)] == version for each in lab.api.items(NODES)
            )
            say(f"{step.capitalize() + ':':16}{have} of {nodes} at {version}")


def _apply(lab: Lab, name: str, spec: Object, done: int) -> None:
    say("")
    manifest = {"apiVersion": "gpurefit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": name}}
    lab.api.create(names.ROLLOUTS, manifest | {"spec": spec})
    while not (status := lab.api.get(f"{names.ROLLOUTS}/{name}")["status"]).get("startedAt"):
        if status.get("phase") == "refused":
            raise Failure(status["message"])
        time.sleep(0.1)
    _follow(name, done)


@command
async def _follow(name: str, done: int) -> None:
    async with open_cluster("demo") as connected:
        ending = await follow(connected, name, Format.TEXT)
    if ending.counts["done"] != done:
        raise Failure(f"expected {done} nodes to be done, not: {ending.reason}")
