"""The objects and patches with which a kubelet reports its pods, its node and its devices."""

import time
from datetime import UTC, datetime

from lab import names
from lab.api import Object
from lab.objects import condition, is_ready
from lab.simulator.containers import Container
from lab.simulator.host import Host
from lab.simulator.parts import Part

_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
STANDARD_CONDITIONS = (*_PRESSURES, "NetworkUnavailable", "Ready")
_RESOURCES = {"cpu": "128", "memory": "1Ti", "ephemeral-storage": "2Ti", "pods": "110"}


def timestamp(moment: float | None = None) -> str:
    return datetime.fromtimestamp(moment or time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def pod_status(pod: Object, container: Container) -> Object | None:
    """The patch that makes the pod's status true, or None if it is."""
    verdict = container.verdict._asdict() if container.verdict else {}
    if container.rejected:
        return {"status": {"phase": "Failed", **verdict}}
    phase, state = _phase_and_state(container)
    ready = "running" in state
    status = pod["status"]
    shown = (status.get("containerStatuses") or [{}])[0]
    # A short task's container is seen to have ended one report before its pod is.
    newly_ended = "terminated" in state and "terminated" not in shown.get("state", {})
    if container.shown_from and newly_ended and status.get("phase") == "Pending" and not verdict:
        phase = "Pending"
    current = (status.get("phase"), is_ready(pod), shown.get("restartCount"), list(shown.get("state", {})))
    init_restarts = (status.get("initContainerStatuses") or [{}])[0].get("restartCount", 0)
    if (
        current == (phase, ready, container.restarts, list(state))
        and init_restarts == container.init_restarts
    ):
        return None
    conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    common = {
        "imageID": "",
        "ready": ready,
        "started": ready,
        "restartCount": container.restarts,
        "state": state,
    }
    failing = {"ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    done = {"ready": True, "state": {"terminated": {"exitCode": 0}}}
    init = {"imageID": "", "restartCount": container.init_restarts} | (
        failing if container.init_restarts else done
    )
    init_statuses = [
        {"name": each["name"], "image": each["image"], **init}
        for each in pod["spec"].get("initContainers", [])
    ]
    return {
        "status": {
            **({"initContainerStatuses": init_statuses} if init_restarts or container.init_restarts else {}),
            "phase": phase,
            **verdict,
            "startTime": status.get("startTime") or timestamp(container.started_at),
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": timestamp()}
                for kind, holds in conditions.items()
                if condition(pod, kind).get("status") != str(holds)
            ],
            "containerStatuses": [
                {"name": each["name"], "image": each["image"], **common} for each in pod["spec"]["containers"]
            ],
        }
    }


def _phase_and_state(container: Container) -> tuple[str, Object]:
    started = timestamp(container.started_at)
    match container.state:
        case "creating":
            return "Running" if container.restarts else "Pending", {
                "waiting": {"reason": "ContainerCreating"}
            }
        case "running" if time.time() < container.shown_from:
            return "Pending", {"waiting": {"reason": "ContainerCreating"}}
        case "running":
            return "Running", {"running": {"startedAt": started}}
        case "crashing":
            back_off = {
                "reason": "CrashLoopBackOff",
                "message": container.message or "back-off restarting failed container",
            }
            return "Running", {"waiting": back_off}
        case "exited":
            outcome = container.exit
            terminated = {
                "exitCode": outcome.code,
                "reason": outcome.reason or ("Error" if outcome.code else "Completed"),
                "message": outcome.message,
                "startedAt": started,
                "finishedAt": timestamp(),
            }
            return "Failed" if outcome.code else "Succeeded", {"terminated": terminated}


def node_conditions(alive: bool) -> list[Object]:
    times = {"lastTransitionTime": timestamp()}
    if not alive:
        silent = {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status.", **times}
        return [{"type": kind, "status": "Unknown", **silent} for kind in (*_PRESSURES, "Ready")]
    times["lastHeartbeatTime"] = timestamp()
    ready = {"status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status"}
    return [{"type": "Ready", **ready, **times}] + [
        {"type": kind, "status": "False", "reason": f"KubeletHasNo{kind}", "message": "", **times}
        for kind in _PRESSURES
    ]


def disk_pressure(present: bool) -> Object:
    reason = "KubeletHasDiskPressure" if present else "KubeletHasNoDiskPressure"
    return {
        "type": "DiskPressure",
        "status": str(present),
        "reason": reason,
        "lastTransitionTime": timestamp(),
    }


def shutting_down() -> Object:
    said = {"reason": "KubeletNotReady", "message": "node is shutting down"}
    return {"type": "Ready", "status": "False", **said, "lastTransitionTime": timestamp()}


def fallen_off_the_bus() -> Object:
    """As NVSentinel reports it."""
    line = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    return {
        "type": "SysLogsXIDError",
        "status": "True",
        "reason": "SysLogsXIDErrorIsNotHealthy",
        "message": f"ErrorCode:79 PCI:0000:3b:00 {line} Recommended Action=RESTART_BM;",
        "lastTransitionTime": timestamp(),
    }


def registration(host: Host) -> Object:
    """The part of a node's status that a kubelet posts when it starts."""
    conditions = node_conditions(alive=True)
    for each in conditions:
        # A reboot that nobody noticed is no transition.
        if condition(host.node, each["type"]).get("status") == each["status"]:
            del each["lastTransitionTime"]
    return {
        "capacity": dict(_RESOURCES),
        "allocatable": dict(_RESOURCES),
        "conditions": conditions,
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": host.site.logs.port}},
        "nodeInfo": {
            "bootID": host.boot_id,
            "machineID": host.uid.replace("-", ""),
            "systemUUID": host.uid,
            "architecture": "amd64",
            "operatingSystem": "linux",
            "osImage": "Ubuntu 24.04 LTS (simulated)",
            "kernelVersion": host.steps.kernel_release,
            "kubeletVersion": "v1.34.3",
            "containerRuntimeVersion": "simulated://1",
        },
    }


def lease(host: Host, duration: int, renewed: float) -> Object:
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": host.name, "namespace": "kube-node-lease", "ownerReferences": _owner(host)},
        "spec": {
            "holderIdentity": host.name,
            "leaseDurationSeconds": duration,
            "renewTime": datetime.fromtimestamp(renewed, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        },
    }


def resource_slice(host: Host, generation: int) -> Object:
    def device(number: int, part: Part) -> Object:
        attributes = {"type": "gpu", "productName": "Simulated GPU", "uuid": part.uuid(host.vendor)}
        attributes["resource.kubernetes.io/pciBusID"] = f"{part.address}.0"
        return {
            "name": f"gpu-{number}",
            "attributes": {key: {"string": attributes[key]} for key in attributes},
        }

    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {
            "name": f"{host.name}-{names.DRA_DRIVERS[host.vendor]}-{host.uid[:5]}",
            "ownerReferences": _owner(host),
        },
        "spec": {
            "driver": names.DRA_DRIVERS[host.vendor],
            "nodeName": host.name,
            "pool": {"name": host.name, "generation": generation, "resourceSliceCount": 1},
            "devices": [device(*each) for each in enumerate(host.visible_parts)],
        },
    }


def _owner(host: Host) -> list[Object]:
    return [{"apiVersion": "v1", "kind": "Node", "name": host.name, "uid": host.uid}]
