"""Pods that do not finish starting, as a kubelet shows them: in their status, and in Events."""

from dataclasses import dataclass

from lab.api import Object
from lab.objects import annotations, condition, is_daemon

STALL = "lab/stall"


@dataclass(frozen=True)
class Stall:
    waiting: str
    """The main containers' waiting reason."""
    message: str = ""
    events: tuple[tuple[str, str], ...] = ()
    """Reason and message."""
    sandboxed: bool = True
    restarts: int = 0


_PULLING = ("Pulling", 'Pulling image "{image}"')
_PULLED = ("Pulled", 'Successfully pulled image "{image}"')
_BACK_OFF = 'Back-off pulling image "{image}"'
_PULL_FAILED = 'Failed to pull image "{image}": '
_NO_SANDBOX = (
    "Failed to create pod sandbox: rpc error: code = DeadlineExceeded desc = context deadline exceeded"
)
STALLS = {
    "sandbox": Stall("ContainerCreating", events=(("FailedCreatePodSandBox", _NO_SANDBOX),), sandboxed=False),
    "missing-secret": Stall("CreateContainerConfigError", 'secret "token" not found', (_PULLING, _PULLED)),
    # Until a pull returns, a kubelet does not report the sandbox either.
    "pull": Stall("ContainerCreating", events=(_PULLING,), sandboxed=False),
    "bad-image": Stall("ImagePullBackOff", _BACK_OFF, (_PULLING, ("Failed", _PULL_FAILED + "not found"))),
    "registry": Stall("ImagePullBackOff", _BACK_OFF, (_PULLING, ("Failed", _PULL_FAILED + "i/o timeout"))),
    "init": Stall("PodInitializing", events=(_PULLING, _PULLED)),
    "crash": Stall(
        "CrashLoopBackOff", "back-off restarting failed container", (_PULLING, _PULLED), restarts=3
    ),
}


def stall_of(pod: Object, node_stall: str | None) -> str | None:
    """A node's stall spares its operands, and the host tasks that come to repair it."""
    spared = is_daemon(pod) or pod["spec"].get("hostPID")
    name = annotations(pod).get(STALL) or (None if spared else node_stall)
    return name if name in STALLS else None


def status(pod: Object, name: str, now: str) -> Object | None:
    """The patch that shows the stall, or None if the pod shows it."""
    stall = STALLS[name]
    waiting = {"reason": stall.waiting} | ({"message": _filled(stall.message, pod)} if stall.message else {})
    if (pod["status"].get("containerStatuses") or [{}])[0].get("state") == {"waiting": waiting}:
        return None
    holds = {
        "PodScheduled": True,
        "PodReadyToStartContainers": stall.sandboxed,
        "Initialized": name != "init",
        "ContainersReady": False,
        "Ready": False,
    }
    common = {"imageID": "", "ready": False, "restartCount": stall.restarts}
    last = {"lastState": {"terminated": {"exitCode": 1, "reason": "Error"}}} if stall.restarts else {}
    shown = {
        "phase": "Running" if stall.restarts else "Pending",
        "startTime": pod["status"].get("startTime") or now,
        "conditions": [
            {"type": kind, "status": str(value), "lastTransitionTime": now}
            for kind, value in holds.items()
            if condition(pod, kind).get("status") != str(value)
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "state": {"waiting": waiting}, **common, **last}
            for each in pod["spec"]["containers"]
        ],
    }
    if name == "init":
        shown["initContainerStatuses"] = [
            {"name": each["name"], "image": each["image"], "state": {"running": {"startedAt": now}}, **common}
            for each in pod["spec"].get("initContainers", [])[:1]
        ]
    return {"status": shown}


def events(pod: Object, name: str, now: str) -> list[Object]:
    metadata = pod["metadata"]
    about = {key: metadata[key] for key in ("namespace", "name", "uid")}
    about |= {"kind": "Pod", "fieldPath": f"spec.containers{{{pod['spec']['containers'][0]['name']}}}"}
    return [
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{metadata['uid']}.{reason.lower()}", "namespace": metadata["namespace"]},
            "involvedObject": about,
            "type": "Warning" if reason.startswith("Failed") else "Normal",
            "reason": reason,
            "message": _filled(message, pod),
            "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        for reason, message in STALLS[name].events
    ]


def _filled(text: str, pod: Object) -> str:
    return text.format(image=pod["spec"]["containers"][0]["image"])
