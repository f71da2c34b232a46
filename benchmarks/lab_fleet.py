"""Fills an empty lab with nodes and work, and lets today's worker and release 0.1.0's take turns on it."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import yaml

from benchmarks.real_sized import real_sized
from lab import cluster, names
from lab.api import NODES, Object, collection_of
from lab.instance import Lab
from tests.release.released import unpack

GANG = 8
_SERVICE = 50
_WORK = "work"
# More than half a node, so that each member of a gang has a node of its own.
_GPUS_OF_A_MEMBER = 5

Figures = dict[str, float]


def shared_policy() -> Object:
    """The lab's, less the sections that release 0.1.0 would refuse and that a plain upgrade never reads."""
    policy = yaml.safe_load(cluster.lab_policy())
    return {key: value for key, value in policy.items() if key not in ("steps", "benchmarks")}


def add_nodes(lab: Lab, count: int, *, real: bool) -> None:
    for name in (names.EXPORTER, names.DEVICE_PLUGIN) if real else ():
        operand = cluster.operand_manifest(name)
        operand["spec"]["template"] = _real_template(operand["spec"]["template"])
        lab.api.apply(operand)

    def create(index: int) -> None:
        node = cluster.node_manifest(index)
        lab.api.create(NODES, _real_node(node) if real else node)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(count)))
    lab.wait_for_fleet(count)


def add_work(lab: Lab, nodes: int, pods: int, *, real: bool) -> None:
    """Half of the nodes run gangs, and the other pods are services. The real controllers recreate them."""
    cluster.create_namespace(lab.api, _WORK)
    gangs = nodes // 2 // GANG if pods else 0
    served = nodes * pods - gangs * GANG
    replicas = [min(_SERVICE, served - first) for first in range(0, served, _SERVICE)]
    owners = [*map(_gang, range(gangs)), *(_service(*each) for each in enumerate(replicas))]
    for owner in owners if real else ():
        owner["spec"]["template"] = _real_template(owner["spec"]["template"])

    def create(numbered: tuple[int, Object]) -> None:
        """Its first pods are bound already, since the scheduler would need minutes for a large fleet's."""
        number, owner = numbered
        template = owner["spec"]["template"]
        for index in range(owner["spec"].get("replicas", 0)):
            node = f"gpu-{((number - gangs) * _SERVICE + index) % nodes:04d}"
            metadata = template["metadata"] | {"name": f"{owner['metadata']['name']}-{index}"}
            pod = {"metadata": metadata, "spec": template["spec"] | {"nodeName": node}}
            lab.api.create(f"/api/v1/namespaces/{_WORK}/pods", pod)
        lab.api.create(collection_of(owner), owner)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, enumerate(owners)))
    deadline = time.monotonic() + 60 + nodes * pods / 10
    while unready := unready_work(lab):
        if time.monotonic() > deadline:
            raise SystemExit(f"{unready} pods did not start")
        time.sleep(math.log(nodes + 1) / 2)


def unready_work(lab: Lab) -> int:
    jobs = lab.api.items(f"/apis/batch/v1/namespaces/{_WORK}/jobs")
    services = lab.api.items(f"/apis/apps/v1/namespaces/{_WORK}/replicasets")
    return sum(GANG - each["status"].get("ready", 0) for each in jobs) + sum(
        each["spec"]["replicas"] - each["status"].get("readyReplicas", 0) for each in services
    )


def beside_release(measure: Callable[[Mapping[str, str]], Figures], runs: int) -> None:
    """`measure` is given the environment that makes the engine's commands run one release or the other."""
    found: dict[str, list[Figures]] = {"0.1.0": [], "today": []}
    with tempfile.TemporaryDirectory() as folder:
        released = {"PYTHONPATH": str(unpack(Path(folder)))}
        for name in _turns(runs):
            print(f"\n{name}", flush=True)
            found[name].append(measure(released if name == "0.1.0" else {}))
    print(f"\n| Median of {runs} (least to most) | 0.1.0 | Today | Ratio |\n|---|---|---|---|")
    for figure in found["today"][0]:
        old, new = ([each[figure] for each in found[name]] for name in found)
        cells = (f"{median(each):.3g} ({min(each):.3g} to {max(each):.3g})" for each in (old, new))
        print(f"| {figure} | {' | '.join(cells)} | {median(new) / median(old):.2f} |")


def _turns(runs: int) -> Iterator[str]:
    """Neither always goes first, in case the machine's speed drifts."""
    for run in range(runs):
        yield from ("today", "0.1.0") if run % 2 else ("0.1.0", "today")


def _real_node(node: Object) -> Object:
    """The API server keeps the record of who wrote what, and the kubelet reports the rest of the status."""
    filled = real_sized(node)
    del filled["metadata"]["managedFields"]
    return node | {"metadata": filled["metadata"], "status": {"images": filled["status"]["images"]}}


def _real_template(template: Object) -> Object:
    filled = real_sized(
        {"kind": "Pod", "metadata": template["metadata"] | {"name": ""}, "spec": template["spec"]}
    )
    return {
        "metadata": {key: filled["metadata"][key] for key in ("labels", "annotations")},
        "spec": filled["spec"],
    }


def _gang(number: int) -> Object:
    name = f"gang-{number}"
    template = _template({"scheduling.x-k8s.io/pod-group": name}, _GPUS_OF_A_MEMBER)
    template["spec"]["restartPolicy"] = "Never"
    spec = {"completionMode": "Indexed", "completions": GANG, "parallelism": GANG, "template": template}
    spec["podFailurePolicy"] = {
        "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": _WORK},
        "spec": spec,
    }


def _service(number: int, replicas: int) -> Object:
    labels, metadata = {"app": f"serve-{number}"}, {"name": f"serve-{number}", "namespace": _WORK}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": _template(labels, 1)}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}


def _template(labels: dict[str, str], gpus: int) -> Object:
    # The scheduler spreads pods by their CPU and memory, not by their GPUs.
    limits = {names.GPU: str(gpus), "cpu": str(12 * gpus), "memory": f"{100 * gpus}Gi"}
    container = {"name": "main", "image": "lab.invalid/work", "resources": {"limits": limits}}
    return {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
