"""The demo of pod timeouts: a queued pod, a bad image and a bad node, side by side."""

import asyncio
import time
from collections.abc import Callable

import yaml

from cli.options import Format
from cli.run import pods
from cli.run.command import Failure, command
from cli.run.demo import demo_lab
from cli.views.text import say
from lab import cluster, stuck_pods
from lab.api import NODES, PODS, collection_of, path_of
from lab.instance import Lab
from lab.kueue import Kueue
from lab.objects import condition, is_ready, labels
from lab.simulator.stalls import STALL

_LIMIT_SECONDS = 6
_PATIENCE_SECONDS = 180
_GOOD_NODE, _BAD_NODE = "gpu-0000", "gpu-0001"
_QUEUED = stuck_pods.pod("patient", "team-a", queue="full")
_WORK = (
    _QUEUED,
    stuck_pods.job("typo", "team-a", queue="open", stall="bad-image", node=_GOOD_NODE),
    stuck_pods.job("train", "team-a", node=_BAD_NODE),
    stuck_pods.job("finetune", "team-b", node=_BAD_NODE),
)


def run_demo(nodes: int, stay: bool = False) -> None:
    with demo_lab(nodes, stay) as lab, Kueue(lab.api, gpus=8) as kueue:
        kueue.quota["full"] = 0
        began, uid = time.monotonic(), _set_the_scene(lab)
        say(f"Every phase may take {_LIMIT_SECONDS} s here. With a stand-in for Kueue:")
        say("  team-a/patient waits in a queue that has no quota.")
        say("  team-a/typo is admitted, and names an image that does not exist.")
        say(f"  team-a/train and team-b/finetune need {_BAD_NODE}, which cannot make sandboxes.")
        time.sleep(1.5 * _LIMIT_SECONDS)
        say("")
        say("$ gpurefit pods explain")
        pods.explain(None, None, None, Format.TEXT)
        say("")
        say("Now with podInit.mode: enforce.")
        _write_policy(lab, "enforce")
        told: set[str] = set()
        _follow(lab, told, lambda: _running(lab) >= {"train", "finetune"} and _typo_is_stopped(kueue))
        waited = time.monotonic() - began
        kueue.quota["full"] = 8
        _follow(lab, told, lambda: "patient" in _running(lab))
        same = lab.api.get(path_of(_QUEUED))["metadata"]["uid"] == uid
        say("")
        say(f"Queued pod:     waited {waited:.0f} s, {'kept' if same else 'LOST'} its UID, and runs")
        say("Bad image:      its Workload is deactivated, and its quota is free")
        say(f"Bad node:       {_BAD_NODE} failed a probe and was repaired; both jobs run on it")


def _set_the_scene(lab: Lab) -> str:
    """Returns the queued pod's UID."""
    _write_policy(lab, "observe")
    lab.api.patch(f"{NODES}/{_BAD_NODE}", {"metadata": {"annotations": {STALL: "sandbox"}}})
    lab.simulator.catch_up()
    for namespace in ("team-a", "team-b"):
        cluster.create_namespace(lab.api, namespace)
    created = [lab.api.create(collection_of(manifest), manifest) for manifest in _WORK]
    return str(created[0]["metadata"]["uid"])


def _write_policy(lab: Lab, mode: str) -> None:
    limit = f"{_LIMIT_SECONDS}s"
    limits = dict.fromkeys(("placement", "sandbox", "imagePull", "initContainers", "crashing"), limit)
    section = {"mode": mode, "limits": limits, "probeTimeout": "4s", "retries": 10}
    cluster.write_policy(lab.api, yaml.safe_dump(yaml.safe_load(cluster.lab_policy()) | {"podInit": section}))


@command
async def _follow(lab: Lab, told: set[str], done: Callable[[], bool]) -> None:
    """Prints the engine's Events as they come."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while True:
        ended = done()
        events = lab.api.items("/api/v1/events", fieldSelector="source=gpurefit")
        for event in sorted(events, key=lambda each: int(each["metadata"]["resourceVersion"])):
            if event["metadata"]["uid"] not in told:
                told.add(event["metadata"]["uid"])
                about = event["involvedObject"]
                say(f"  {about['kind']} {about['name']}: {event['reason']}: {event['message']}")
        if ended:
            return
        if time.monotonic() > give_up:
            raise Failure(f"the stuck pods were not sorted out within {_PATIENCE_SECONDS} s")
        await asyncio.sleep(0.3)


def _running(lab: Lab) -> set[str]:
    return {labels(pod).get("app", "") for pod in lab.api.items(PODS) if is_ready(pod)}


def _typo_is_stopped(kueue: Kueue) -> bool:
    stopped = (each for each in kueue.workloads() if not each["spec"]["active"])
    return any(condition(each, "QuotaReserved").get("status") == "False" for each in stopped)
