"""Runs a test on more than one driver back end, and reaches the stand-in operators' objects."""

import shlex

import pytest

from lab import names
from lab.api import Object, path_of
from lab.objects import is_ready, is_terminating, labels
from lab.operators import manifests

CLUSTER_POLICY = path_of(manifests.cluster_policy())
DEVICE_CONFIG = path_of(manifests.device_config())


def on(*backends: str, long: tuple[str, ...] = ()):
    forms = [*backends, *(pytest.param(each, marks=pytest.mark.long) for each in long)]
    return pytest.mark.parametrize("backend", forms)


on_all = on("host", "nvidia", "amd")
on_operators = on("nvidia", "amd")
on_host_and_long_on_operators = on("host", long=("nvidia", "amd"))


def driver_object(lab) -> str:
    return DEVICE_CONFIG if lab.backend == "amd" else CLUSTER_POLICY


def target(lab) -> str:
    return lab.api.get(driver_object(lab))["spec"]["driver"]["version"]


def set_driver(lab, **settings) -> None:
    lab.api.patch(driver_object(lab), {"spec": {"driver": settings}})


def driver_pod(lab, node: str) -> Object | None:
    pods = lab.pods(names.OPERAND_NAMESPACE, node=node, selector=f"{names.COMPONENT}=nvidia-driver")
    return next((pod for pod in pods if not is_terminating(pod)), None)


def barriers(lab) -> list[str]:
    """Whatever still keeps operands away from any node."""
    return [
        mark
        for node in lab.nodes()
        for mark in [
            *(taint["key"] for taint in node["spec"].get("taints", [])),
            *(key for key, value in labels(node).items() if "paused" in value),
        ]
        if not mark.startswith("node.kubernetes.io/")
    ]


def follow_advice(lab, refusal: str) -> int:
    """Runs each `kubectl patch` that a refusal ends its lines with. Returns how many."""
    commands = [line.partition("; kubectl ")[2] for line in refusal.splitlines() if "; kubectl " in line]
    for command in commands:
        lab.kubectl(*shlex.split(command))
    return len(commands)


def until_template(lab, text: str) -> None:
    """Waits for the operator, and then the DaemonSet controller, to have seen a change."""
    revisions = f"/apis/apps/v1/namespaces/{names.OPERAND_NAMESPACE}/controllerrevisions"
    newest = lambda: max(  # noqa: E731
        lab.api.items(revisions, labelSelector=f"{names.COMPONENT}=nvidia-driver"),
        key=lambda each: each["revision"],
    )
    lab.wait_for(lambda: text in str(newest()["data"]), f"the driver's template to show {text}")


def move_to_a_pair(lab) -> None:
    """From the ClusterPolicy to the NVIDIADrivers `blue`, with every node, and `green`."""
    for slot in ("blue", "green"):
        lab.create(manifests.nvidia_driver(slot))
    nodes = [node["metadata"]["name"] for node in lab.nodes()]
    for node in nodes:
        lab.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {manifests.SLOT: "blue"}}})
    set_driver(lab, useNvidiaDriverCRD=True)

    def moved(node: str) -> bool:
        pod = driver_pod(lab, node)
        return bool(pod and is_ready(pod) and pod["metadata"]["name"].startswith("nvidia-gpu-driver"))

    lab.wait_for(lambda: all(map(moved, nodes)), "the nodes to move to NVIDIADriver blue")
    lab.wait_for_fleet()
