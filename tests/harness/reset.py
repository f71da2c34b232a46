"""Gives a running lab a fresh fleet, far faster than starting another."""

import contextlib
import time
from datetime import datetime
from uuid import uuid4

from lab import cluster, crds, names, workflow_runs
from lab.api import ENGINE_CONFIG_MAPS, LEASES, NODES, PODS, RESOURCE_SLICES, ApiError
from lab.instance import Lab
from lab.operators.install import install_operator

NAMESPACE = "work"

_SYSTEM_NAMESPACES = {"kube-system", "kube-public", "kube-node-lease"}
_POD_MAKERS = (
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/statefulsets",
    "/apis/apps/v1/daemonsets",
    "/apis/batch/v1/cronjobs",
    "/apis/batch/v1/jobs",
)
_OTHER_KINDS = (
    PODS,
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/resource.k8s.io/v1/resourceclaims",
    "/apis/resource.k8s.io/v1/resourceclaimtemplates",
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/api/v1/configmaps",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/persistentvolumes",
)
_OPERANDS = {names.DEVICE_PLUGIN, names.EXPORTER, names.DRA_PLUGIN}


def reset(lab: Lab, nodes: int, dra: bool, backend: str = "host") -> None:
    """No worker may be running."""
    _outwait_held_creates(lab)
    workflow_runs.terminate_running(lab.temporal_address, lab.temporal_namespace)
    # In a namespace of its own, a test does not meet the closed workflows of earlier tests.
    lab.use_temporal_namespace(f"test-{uuid4().hex[:8]}")
    for path in (NODES, LEASES, RESOURCE_SLICES):
        lab.api.delete(path)
    cluster.install_operands(lab.api, dra)
    cluster.create_namespace(lab.api, NAMESPACE)
    _empty(lab, _POD_MAKERS)
    while _empty(lab, _POD_MAKERS + _OTHER_KINDS + crds.installed_collections(lab.api)):
        pass
    empty_ledger(lab)
    cluster.write_policy(lab.api, cluster.lab_policy(backend))
    for name in (names.LEDGER, names.POLICY):
        path = f"{ENGINE_CONFIG_MAPS}/{name}"
        notes = lab.api.get(path)["metadata"].get("annotations", {})
        if signed := [key for key in notes if key.startswith("gpurefit/last-")]:
            lab.api.patch(path, {"metadata": {"annotations": dict.fromkeys(signed)}})
    for namespace in {event["metadata"]["namespace"] for event in lab.api.items("/api/v1/events")}:
        lab.api.delete(f"/api/v1/namespaces/{namespace}/events")
    if backend != "host":
        install_operator(lab.api, backend, dra)
    cluster.create_nodes(lab.api, nodes, backend)
    lab.wait_for_fleet()
    _forget_the_past(lab)


def empty_ledger(lab: Lab) -> None:
    ledger = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "data": {"ledger.json": "{}", "rollouts.json": "{}", "stop": ""},
    }
    lab.api.apply(ledger | {"metadata": {"name": names.LEDGER, "namespace": names.ENGINE_NAMESPACE}})


def path_in(collection: str, metadata: dict) -> str:
    """The path of an object that was listed across all namespaces."""
    group, _, plural = collection.rpartition("/")
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{group}{scope}/{plural}/{metadata['name']}"


def _outwait_held_creates(lab: Lab) -> None:
    """In a kind's first 5 s, the API server holds each create for 2 s, so it can outlive its worker."""
    for kind in crds.ENGINE_KINDS:
        if definition := lab.api.find(f"{crds.DEFINITIONS}/{kind.name}"):
            created = datetime.fromisoformat(definition["metadata"]["creationTimestamp"])
            time.sleep(max(0, created.timestamp() + 8 - time.time()))


def _empty(lab: Lab, collections: tuple[str, ...]) -> int:
    """Removes what tests made. Returns how many objects there were."""
    doomed = [
        (collection, item["metadata"])
        for collection in collections
        for item in lab.api.items(collection)
        if not _belongs_to_the_lab(collection, item["metadata"])
    ]

    for collection, metadata in doomed:
        path = path_in(collection, metadata)
        lab.api.delete(path, gracePeriodSeconds="0", propagationPolicy="Background")
        if metadata.get("finalizers"):
            with contextlib.suppress(ApiError):
                lab.api.patch(path, {"metadata": {"finalizers": None}})
    return len(doomed)


def _belongs_to_the_lab(collection: str, metadata: dict) -> bool:
    name, namespace = metadata["name"], metadata.get("namespace")
    if collection.endswith("/configmaps"):
        return namespace in _SYSTEM_NAMESPACES or name in ("kube-root-ca.crt", names.POLICY, names.LEDGER)
    if collection.endswith("/daemonsets"):
        return namespace == names.OPERAND_NAMESPACE and name in _OPERANDS
    return collection.endswith("/priorityclasses") and name.startswith("system-")


def _forget_the_past(lab: Lab) -> None:
    directory = lab.directory
    lab.simulator.restart_record()
    # The API server appends, so its log can be emptied under it.
    for file in (directory.audit_log, directory.uptime, *directory.logs.glob("worker*.log")):
        file.write_bytes(b"")
    for journal in directory.journals.iterdir():
        journal.unlink()
    directory.reset_time.write_text(str(time.time()))
