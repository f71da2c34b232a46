"""Clusters under a GPU operator, correctly set up unless a test says otherwise."""

from models.policy import Policy
from scheduler.operators import backend_of
from tests import builders
from tests.builders import NOW, resource, rfc3339, snapshot_of

POLICY = Policy()
OLD, NEW = "570.172.08", "580.65.06"
DEPLOY = "nvidia.com/gpu.deploy."
SLOT = "gpurefit/driver-slot"
SAFE = [
    {"name": "ENABLE_GPU_POD_EVICTION", "value": "false"},
    {"name": "ENABLE_AUTO_DRAIN", "value": "false"},
]
CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
_DRIVER = {"app.kubernetes.io/component": "nvidia-driver"}


def _without_none(settings):
    return {key: value for key, value in settings.items() if value is not None}


def _nvidia_settings(settings):
    usual = {"version": OLD, "upgradePolicy": {"autoUpgrade": False}, "manager": {"env": SAFE}}
    return _without_none(usual | settings)


def cluster_policy(*, generation=1, labels=None, annotations=None, spec=None, **driver):
    body = {"driver": _nvidia_settings(driver)} | (spec or {})
    built = resource(
        "nvidia.com/v1",
        "ClusterPolicy",
        "cp",
        namespace=None,
        labels=labels,
        annotations=annotations,
        spec=body,
    )
    built["metadata"]["generation"] = generation
    return built


def nvidia_driver(name, **spec):
    settings = _nvidia_settings({"default": False, "nodeSelector": {SLOT: name}} | spec)
    return resource("nvidia.com/v1alpha1", "NVIDIADriver", name, namespace=None, spec=settings)


def nvidia_node(name="a", *, version=OLD, labels=None, **options):
    usual = {f"{DEPLOY}driver": "true", "nvidia.com/cuda.driver-version.full": version}
    return builders.node(name, labels=usual | (labels or {}), **options)


def template(version=OLD, *, env=SAFE, digest="d1"):
    manager = {"name": "k8s-driver-manager", "env": [*env, {"name": "DRIVER_CONFIG_DIGEST", "value": digest}]}
    driver = {"name": "nvidia-driver-ctr", "image": f"registry.example:5000/driver:{version}-ubuntu24.04"}
    return {"metadata": {"labels": _DRIVER}, "spec": {"initContainers": [manager], "containers": [driver]}}


def _owned(item, kind, name):
    item["metadata"]["ownerReferences"] = [
        {"kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    ]
    return item


def driver_daemon_set(*templates, observed=True, owner="ClusterPolicy/cp"):
    """With its revisions, whose hashes are h1, h2, ... The last template is the present one."""
    status = {"observedGeneration": len(templates) - (not observed)}
    daemon_set = resource("apps/v1", "DaemonSet", "driver", spec={"template": templates[-1]}, status=status)
    daemon_set["metadata"]["generation"] = len(templates)
    revisions = [
        resource(
            "apps/v1", "ControllerRevision", f"driver-h{n}", revision=n, data={"spec": {"template": each}}
        )
        for n, each in enumerate(templates, 1)
    ]
    return [
        _owned(daemon_set, *owner.split("/")),
        *(_owned(each, "DaemonSet", "driver") for each in revisions),
    ]


def driver_pod(node="a", revision="h1"):
    labels = _DRIVER | {"controller-revision-hash": revision}
    return builders.pod(f"driver-{node}", node, owner="DaemonSet/driver", labels=labels)


def nvidia_operand(name, **spec):
    spec = {"nodeSelector": {DEPLOY + name: "true"}} | spec
    return builders.pod(name, "a", owner="DaemonSet/", spec=spec)


def device_config(*, spec=None, **driver):
    settings = _without_none({"version": "30.10.2", "upgradePolicy": {"enable": False}} | driver)
    return resource("amd.com/v1alpha1", "DeviceConfig", "dc", spec={"driver": settings} | (spec or {}))


def module(*tolerations):
    return resource("kmm.sigs.x-k8s.io/v1beta1", "Module", "dc", spec={"tolerations": list(tolerations)})


def amd_node(name="a", *, labels=None, **options):
    usual = {
        "feature.node.kubernetes.io/amd-gpu": "true",
        "kmm.node.kubernetes.io/version-module.team.dc": "30.10.2",
        "kmm.node.kubernetes.io/team.dc.ready": "",
    }
    built = builders.node(
        name,
        gpus=None,
        resources={"amd.com/gpu": "8"},
        labels=_without_none(usual | (labels or {})),
        **options,
    )
    built["status"]["conditions"][0]["lastTransitionTime"] = rfc3339(NOW)
    return built


def node_modules(version, node="a", **entry):
    kernel = "6.8.0-60-generic"
    config = {
        "containerImage": f"registry.example/amdgpu:ubuntu-24.04-{kernel}-{version}",
        "kernelVersion": kernel,
    }
    status = {"modules": [{"name": "dc", "namespace": "team", "config": config} | entry]}
    return resource("kmm.sigs.x-k8s.io/v1beta1", "NodeModulesConfig", node, namespace=None, status=status)


def backend(*objects, policy=POLICY):
    snapshot = snapshot_of(*objects)
    return backend_of(snapshot, policy, snapshot.nodes["a"])
