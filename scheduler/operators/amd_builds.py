"""KMM's pods that look for, build or sign a driver's image."""

from models.cluster.node import Node
from models.cluster.operators import KmmModule, NodeModulesConfig
from models.cluster.pod import Pod
from models.snapshot import Index, Snapshot, itself

# The first is the owner before KMM v2.4. All three have the Module's name.
_OWNERS = ("Module", "ModuleBuildSignConfig", "ModuleImagesConfig")
_KERNEL = "kmm.node.kubernetes.io/target-kernel"


def module_built_by(pod: Pod) -> str | None:
    owner = pod.controller
    if (
        owner
        and owner.kind in _OWNERS
        and any(key.startswith("kmm.node.kubernetes.io/") for key in pod.labels)
    ):
        return f"{pod.namespace}/{owner.name}"
    return None


_BUILDS: Index[Pod, Pod] = Index(Pod, module_built_by, itself)


def unfinished_builds(snapshot: Snapshot, module: KmmModule, node: Node) -> list[Pod]:
    """Those that stand between the node and the Module's version, whether they run or have failed."""
    status = snapshot.get(NodeModulesConfig, node.name)
    kernels = {each.kernel for each in status.modules} if status else set()
    # A label cannot hold the `+` that some kernels have.
    names = {None, *(kernel.replace("+", "_") for kernel in kernels)}
    builds = [
        pod
        for _, pod in sorted(snapshot.find(_BUILDS, module.key).items())
        if pod.phase != "Succeeded"
        and not pod.deleted_at
        and (pod.labels.get(_KERNEL) in names or not kernels)
    ]
    # A pod does not say which version it builds, and a failed one stays. An image that is loaded exists.
    loaded = (
        (each for config in snapshot.all(NodeModulesConfig).values() for each in config.modules)
        if builds
        else ()
    )
    exists = any(each.kernel in kernels and each.image.endswith(f"-{module.version}") for each in loaded)
    return [] if exists else builds
