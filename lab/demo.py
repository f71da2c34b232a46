"""The work that keeps the demo's fleet busy."""

from lab import cluster, names
from lab.api import NODES, Object, collection_of
from lab.instance import Lab
from lab.objects import is_ready

NAMESPACE = "ml"


def fill_with_work(lab: Lab, nodes: int) -> str:
    """Starts a service under a PodDisruptionBudget and some training jobs. Returns a description."""
    replicas, small, wide = max(nodes // 4, 2), max(nodes // 6, 1), nodes // 12
    selector = {"matchLabels": {"app": "inference"}}
    service = {"replicas": replicas, "selector": selector, "template": _pod("inference", gpus=2)}
    manifests = [
        _manifest("apps/v1", "Deployment", "inference", service),
        _manifest(
            "policy/v1", "PodDisruptionBudget", "inference", {"selector": selector, "maxUnavailable": 1}
        ),
        *(_job(f"finetune-{number}", pods=1, gpus=4) for number in range(small)),
        *(_job(f"pretrain-{number}", pods=3, gpus=8) for number in range(wide)),
    ]
    cluster.create_namespace(lab.api, NAMESPACE)
    for manifest in manifests:
        lab.api.create(collection_of(manifest), manifest)
    pods = replicas + small + 3 * wide
    lab.processes.wait_until(lambda: running_pods(lab) >= pods, "the work was running", needs=["simulator"])
    gangs = f", {wide} of them spanning 3 nodes" if wide else ""
    return f"a service of {replicas} replicas under a PDB, and {small + wide} training jobs{gangs}"


def running_pods(lab: Lab) -> int:
    return sum(map(is_ready, lab.api.items(f"/api/v1/namespaces/{NAMESPACE}/pods")))


def idle_node(lab: Lab) -> str:
    busy = {pod["spec"].get("nodeName") for pod in lab.api.items(f"/api/v1/namespaces/{NAMESPACE}/pods")}
    return min({str(node["metadata"]["name"]) for node in lab.api.items(NODES)} - busy)


def _job(name: str, pods: int, gpus: int) -> Object:
    template = _pod(name, gpus)
    template["spec"]["restartPolicy"] = "Never"
    if pods > 1:
        template["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = name
    # An eviction is not the job's failure.
    evictions = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    spec = {"parallelism": pods, "completions": pods, "podFailurePolicy": evictions, "template": template}
    return _manifest("batch/v1", "Job", name, spec)


def _pod(app: str, gpus: int) -> Object:
    container = {
        "name": "main",
        "image": f"lab.invalid/{app}",
        "resources": {"limits": {names.GPU: str(gpus)}},
    }
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}}


def _manifest(api_version: str, kind: str, name: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
