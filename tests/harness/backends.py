"""Runs a test on more than one driver back end, and reaches the stand-in operators' objects."""

import shlex
from pathlib import Path

import pytest
import yaml

from lab import names
from lab.api import NODES, Object, path_of, pod_path
from lab.objects import is_daemon, is_ready, is_terminating, labels
from lab.operators import manifests

CLUSTER_POLICY = path_of(manifests.cluster_policy())
DEVICE_CONFIG = path_of(manifests.device_config())
_PAIR = Path(__file__).parents[2] / "examples" / "nvidia-driver-pair.yaml"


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

    def newest() -> Object:
        found = lab.api.items(revisions, labelSelector=f"{names.COMPONENT}=nvidia-driver")
        owned = (each for each in found if each["metadata"].get("ownerReferences"))
        return max(owned, key=lambda each: each["revision"])

    lab.wait_for(lambda: text in str(newest()["data"]), f"the driver's template to show {text}")


def label(lab, node: str, new: dict[str, str | None], api=None) -> None:
    (api or lab.api).patch(f"{NODES}/{node}", {"metadata": {"labels": new}})


def replace_driver_pod(lab, node: str) -> None:
    """As a person would on an idle node."""
    old = driver_pod(lab, node)
    lab.api.delete(pod_path(old))

    def replaced() -> bool:
        pod = driver_pod(lab, node)
        return bool(pod and is_ready(pod) and pod["metadata"]["uid"] != old["metadata"]["uid"])

    lab.wait_for(replaced, f"another driver pod on {node}")
    lab.wait_for_fleet()


def create_pair(lab) -> None:
    """The NVIDIADrivers `blue` and `green` of the example."""
    for driver in yaml.safe_load_all(_PAIR.read_text()):
        lab.create(driver)


def orphan_driver_pods(lab) -> None:
    """Hands the nodes to the NVIDIADrivers, whose pods then wait behind the ClusterPolicy's."""
    set_driver(lab, useNvidiaDriverCRD=True)
    until_orphaned(lab)


def until_orphaned(lab) -> None:
    def orphaned() -> bool:
        pods = lab.pods(names.OPERAND_NAMESPACE, selector=f"{names.COMPONENT}=nvidia-driver")
        kinds = sorted((is_daemon(pod), "nodeName" in pod["spec"]) for pod in pods)
        return kinds == sorted([(False, True), (True, False)] * len(lab.nodes()))

    lab.wait_for(orphaned, "an orphan and a waiting driver pod for each node")


def move_to_a_pair(lab) -> None:
    """From the ClusterPolicy to `blue`, with every node, and `green`. The nodes must be idle."""
    create_pair(lab)
    nodes = [node["metadata"]["name"] for node in lab.nodes()]
    for node in nodes:
        label(lab, node, {manifests.SLOT: "blue"})
    orphan_driver_pods(lab)
    for node in nodes:
        replace_driver_pod(lab, node)


def move_to_a_default(lab) -> None:
    """From the ClusterPolicy to an NVIDIADriver like the chart's, with an empty pair beside it."""
    default = manifests.nvidia_driver("default")
    default["spec"]["default"] = True
    del default["spec"]["nodeSelector"]
    lab.create(default)
    create_pair(lab)
    orphan_driver_pods(lab)
    for node in lab.nodes():
        replace_driver_pod(lab, node["metadata"]["name"])
