"""NVIDIA's driver pods and operands: which is which, and what each was made from."""

from collections.abc import Iterable

from models.cluster.base import Owner
from models.cluster.node import Node
from models.cluster.operators import ControllerRevision, DaemonSet, DriverObject, DriverTemplate, Variable
from models.cluster.pod import Pod
from models.snapshot import Index, Snapshot, itself

DEPLOY = "nvidia.com/gpu.deploy."
DRA_DRIVER = f"{DEPLOY}dra-driver"
VALIDATORS = (f"{DEPLOY}operator-validator", f"{DEPLOY}dra-validator")
# The toolkit is left to driver-manager: it holds no GPU, and stopping it restarts the container runtime.
OPERANDS = (
    *VALIDATORS,
    *(
        DEPLOY + name
        for name in (
            "client",
            "dcgm",
            "dcgm-dra",
            "dcgm-exporter",
            "dcgm-exporter-dra",
            "device-plugin",
            "gpu-feature-discovery",
            "mig-manager",
            "nvsm",
        )
    ),
    DRA_DRIVER,
)
EVICTION_SWITCHES = ("ENABLE_GPU_POD_EVICTION", "ENABLE_AUTO_DRAIN")

_COMPUTE_DOMAIN = "resource.nvidia.com/computeDomain"
_HASH = "controller-revision-hash"
_FALSE = ("0", "f", "F", "false", "False", "FALSE")


def is_driver_pod(pod: Pod) -> bool:
    return pod.labels.get("app.kubernetes.io/component") == "nvidia-driver"


def is_orphan(pod: Pod) -> bool:
    """A ClusterPolicy that hands its nodes to NVIDIADrivers leaves its driver pods running, ownerless."""
    return is_driver_pod(pod) and pod.controller is None and _HASH in pod.labels


def is_imex_daemon(pod: Pod) -> bool:
    """It tolerates every taint, and leaves once the DRA driver has released its domain's last claim."""
    return bool(pod.daemon_set and pod.claims) and _COMPUTE_DOMAIN in (pod.node_selector or ())


def _awaited_node(pod: Pod) -> str | None:
    """A DaemonSet names its pod's node in an affinity."""
    fields = (each for term in pod.node_terms for each in term.match_fields)
    waits = not pod.node_name and is_driver_pod(pod) and pod.daemon_set
    return next((name for each in fields for name in each.values), None) if waits else None


def _owner_uid(item: DaemonSet | ControllerRevision) -> str | None:
    return item.controller.uid if item.template and item.controller else None


_DRIVER_PODS: Index[Pod, Pod] = Index(Pod, lambda pod: pod.node_name if is_driver_pod(pod) else None, itself)
_WAITING_PODS: Index[Pod, Pod] = Index(Pod, _awaited_node, itself)
_BY_HASH: Index[ControllerRevision, ControllerRevision] = Index(
    ControllerRevision,
    lambda each: (each.namespace, each.name.rpartition("-")[2]) if each.template else None,
    itself,
)
_MAKERS: Index[DaemonSet, Owner | None] = Index(
    DaemonSet, lambda each: each.uid if each.template else None, lambda each: each.controller
)
_DAEMON_SETS: Index[DaemonSet, DaemonSet] = Index(DaemonSet, _owner_uid, itself)
_REVISIONS: Index[ControllerRevision, ControllerRevision] = Index(ControllerRevision, _owner_uid, itself)


def driver_pods(snapshot: Snapshot, node: Node) -> list[Pod]:
    return list(snapshot.find(_DRIVER_PODS, node.name).values())


def waiting_driver_pods(snapshot: Snapshot, node: Node) -> list[Pod]:
    """Those that are not yet bound, as none can be beside another driver pod."""
    return list(snapshot.find(_WAITING_PODS, node.name).values())


def deploy_label(pod: Pod) -> str | None:
    """The node label that switches this operand off."""
    return next((key for key in pod.node_selector or () if key in OPERANDS), None)


def template_of(snapshot: Snapshot, pod: Pod) -> DriverTemplate | None:
    if is_orphan(pod):
        # Its revision was orphaned with it, and only the hash still connects the two.
        revision = next(iter(snapshot.find(_BY_HASH, (pod.namespace, pod.labels[_HASH])).values()), None)
    else:
        revision = snapshot.get(
            ControllerRevision, f"{pod.namespace}/{pod.daemon_set}-{pod.labels.get(_HASH)}"
        )
    return revision.template if revision else None


def maker_of(snapshot: Snapshot, pod: Pod) -> Owner | None:
    """The driver object that owns the pod's DaemonSet."""
    return (
        snapshot.find(_MAKERS, pod.controller.uid).get(f"{pod.namespace}/{pod.daemon_set}")
        if pod.controller
        else None
    )


def desired_revision(snapshot: Snapshot, owner: DriverObject, node: Node) -> ControllerRevision | None:
    """What a new driver pod on the node would be made from. None while a controller is behind."""
    for daemon_set in snapshot.find(_DAEMON_SETS, owner.uid).values():
        template = daemon_set.template
        if not template or not node.has_labels(template.node_selector):
            continue
        revisions = snapshot.find(_REVISIONS, daemon_set.uid).values()
        newest = max(revisions, key=lambda each: each.revision, default=None)
        observed = daemon_set.observed_generation >= daemon_set.generation
        if newest and newest.template == template and observed and installs(template, owner.version):
            return newest
    return None


def installs(template: DriverTemplate, version: str) -> bool:
    """The tag is <version>-<os>, unless the version has a digest. With no version, the operator chooses."""
    image = driver_image(template)
    if not version or "sha256:" in version:
        return image.endswith(version)
    return image.rpartition(":")[2].startswith(f"{version}-")


def driver_image(template: DriverTemplate | None) -> str:
    containers = template.containers if template else ()
    return next((each.image for each in containers if each.name == "nvidia-driver-ctr"), "")


def is_current(snapshot: Snapshot, pod: Pod, desired: ControllerRevision) -> bool:
    """By its revision's hash; or by the operator's digest, which a cosmetic change leaves as it was."""
    if not (pod.controller and desired.controller) or pod.controller.uid != desired.controller.uid:
        return False
    if desired.name == f"{pod.daemon_set}-{pod.labels.get(_HASH)}":
        return True
    digests = [
        manager_settings(each).get("DRIVER_CONFIG_DIGEST")
        for each in (template_of(snapshot, pod), desired.template)
    ]
    return bool(digests[0]) and digests[0] == digests[1]


def manager_settings(template: DriverTemplate | None) -> dict[str, str]:
    containers = template.init_containers if template else ()
    return settings(each for c in containers if c.name == "k8s-driver-manager" for each in c.env)


def settings(env: Iterable[Variable]) -> dict[str, str]:
    """Of two variables with one name, the last counts."""
    return {variable.name: variable.value for variable in env}


def switched_on(environment: dict[str, str]) -> list[str]:
    """Those of driver-manager's switches that make it uncordon the node. Unset, each is on."""
    return [name for name in EVICTION_SWITCHES if environment.get(name) not in _FALSE]
