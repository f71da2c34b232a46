"""Questions about raw Kubernetes objects."""

from lab import names
from lab.api import Object


def labels(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def revision(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])


def condition(item: Object, kind: str) -> Object:
    conditions = item.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def full_name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def is_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_daemon(pod: Object) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences") or [])


def is_engine_pod(pod: Object) -> bool:
    ours = labels(pod).get(names.MANAGED_BY) == "gpurefit" or names.TASK in labels(pod)
    return ours and pod["metadata"]["namespace"] == names.ENGINE_NAMESPACE


def is_evictable(pod: Object) -> bool:
    of_kmm = any(key.startswith("kmm.node.kubernetes.io/") for key in labels(pod))
    stays = is_daemon(pod) or is_engine_pod(pod) or is_driver_pod(pod) or of_kmm
    return not (stays or "kubernetes.io/config.mirror" in annotations(pod))


def is_driver_pod(pod: Object) -> bool:
    """It may have outlived its DaemonSet."""
    return labels(pod).get(names.COMPONENT) == "nvidia-driver" and "controller-revision-hash" in labels(pod)


def operand(pod: Object) -> str | None:
    """Which GPU operand the pod is, if it is one. AMD's go by the names of NVIDIA's that do the same."""
    if pod["metadata"]["namespace"] == names.OPERAND_NAMESPACE and not is_driver_pod(pod):
        # The toolkit does not hold the driver open.
        return None if labels(pod).get("app") == names.TOOLKIT else labels(pod).get("app")
    if pod["metadata"]["namespace"] == names.AMD_NAMESPACE and is_daemon(pod):
        owner = pod["metadata"]["ownerReferences"][0]["name"]
        return next((role for end, role in names.AMD_OPERANDS.items() if owner.endswith(end)), None)
    return labels(pod).get(names.OPERAND)


def holds_claims(pod: Object) -> bool:
    return bool(pod["spec"].get("resourceClaims") or pod.get("status", {}).get("extendedResourceClaimStatus"))


def uses_gpus(pod: Object) -> bool:
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    limits = [container.get("resources", {}).get("limits", {}) for container in containers]
    return holds_claims(pod) or any(
        limit.get(resource, "0") != "0" for limit in limits for resource in names.RESOURCES.values()
    )


def expressions_hold(selector: Object, labels: dict[str, str]) -> bool:
    def holds(term: Object) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    return all(map(holds, selector.get("matchExpressions", [])))
