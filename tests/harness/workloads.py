"""Manifests of workloads for the lab. Each takes its name as the label `app`."""

from lab import names
from lab.api import Object
from tests.harness.reset import NAMESPACE


def pod_template(
    name: str,
    *,
    node: str | None = None,
    gpus: int = 1,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    run_seconds: float | None = None,
    spec: Object | None = None,
) -> Object:
    """`node` is a selector, so the pod passes through the scheduler; `spec` adds to the pod's spec."""
    container: Object = {"name": "main", "image": "lab.invalid/workload"}
    if gpus:
        container["resources"] = {"limits": {names.GPU: str(gpus)}}
    placement = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    duration = {} if run_seconds is None else {names.RUN_SECONDS: str(run_seconds)}
    return {
        "metadata": {
            "labels": {"app": name, **(labels or {})},
            "annotations": duration | (annotations or {}),
        },
        "spec": {"containers": [container], **placement, **(spec or {})},
    }


def pod(name: str, *, namespace: str = NAMESPACE, finalizers: tuple[str, ...] = (), **template) -> Object:
    body = pod_template(name, **template)
    body["metadata"] |= {"name": name, "namespace": namespace, "finalizers": list(finalizers)}
    return {"apiVersion": "v1", "kind": "Pod", **body}


def deployment(name: str, replicas: int = 1, *, namespace: str = NAMESPACE, **template) -> Object:
    spec = {"replicas": replicas, "selector": _selector(name), "template": pod_template(name, **template)}
    return _manifest("apps/v1", "Deployment", name, namespace, spec)


def daemon_set(name: str, *, namespace: str = NAMESPACE, gpus: int = 0, **template) -> Object:
    spec = {"selector": _selector(name), "template": pod_template(name, gpus=gpus, **template)}
    return _manifest("apps/v1", "DaemonSet", name, namespace, spec)


def job(
    name: str, parallelism: int = 1, *, namespace: str = NAMESPACE, backoff_limit: int = 6, **template
) -> Object:
    body = pod_template(name, **template)
    body["spec"].setdefault("restartPolicy", "Never")
    spec = {"parallelism": parallelism, "completions": parallelism, "backoffLimit": backoff_limit}
    return _manifest("batch/v1", "Job", name, namespace, spec | {"template": body})


def pdb(
    name: str,
    *,
    app: str | None = None,
    min_available: int | str | None = None,
    max_unavailable: int | str = 0,
    namespace: str = NAMESPACE,
) -> Object:
    limit = {"maxUnavailable": max_unavailable} if min_available is None else {"minAvailable": min_available}
    spec = {"selector": _selector(app or name), **limit}
    return _manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec)


def claim_template(name: str, gpus: int = 1, *, namespace: str = NAMESPACE) -> Object:
    request = {"name": "gpus", "exactly": {"deviceClassName": names.DRA_DRIVER, "count": gpus}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    return _manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, namespace, spec)


def claiming(template: str) -> Object:
    """Options with which a workload takes its GPUs through a ResourceClaimTemplate."""
    container = {"name": "main", "image": "lab.invalid/workload", "resources": {"claims": [{"name": "gpus"}]}}
    claims = [{"name": "gpus", "resourceClaimTemplateName": template}]
    return {"spec": {"containers": [container], "resourceClaims": claims}}


def _selector(app: str) -> Object:
    return {"matchLabels": {"app": app}}


def _manifest(api_version: str, kind: str, name: str, namespace: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
