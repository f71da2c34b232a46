"""The `nvidia` back end: the operator's DaemonSet replaces a driver pod only when someone deletes it."""

from datetime import datetime

from activities.claimed import ClaimedNode, Waiting
from activities.drivers.probe import probe_versions
from activities.errors import Failed
from kube.removals import remove
from models import keys
from models.cluster.node import Node
from models.cluster.operators import NvidiaDriver
from models.cluster.pod import Pod
from models.node_change import NodeChange
from scheduler.drain.removal import Removal, Way
from scheduler.operators.nvidia import SLOT, NvidiaBackend
from scheduler.operators.nvidia_pods import driver_pods, manager_settings, switched_on

# As NVIDIA's own controller.
_MOST_RESTARTS = 10
_MOST_UNLOADS = 3


class NvidiaOperatorDriver:
    async def install(self, claimed: ClaimedNode, node: Node, version: str, deadline: datetime) -> None:
        def move(node: Node) -> NodeChange | None:
            backend = _backend(claimed, node)
            driver_object = backend.driver_object(version)
            if isinstance(driver_object, NvidiaDriver) and driver_object is backend.partner:
                return NodeChange({SLOT: driver_object.node_selector[SLOT]})
            return None

        def loaded(node: Node) -> Waiting | None:
            backend = _backend(claimed, node)
            pod = backend.pod
            if pod is None:
                return Waiting("the node has no driver pod")
            if pod.has("Ready"):
                return None
            if backend.reboots and _cannot_unload(pod):
                # Something that we do not know of holds the old module. The reboot will see to it.
                return None
            if any(status.restart_count > _MOST_RESTARTS for status in pod.init_statuses + pod.statuses):
                raise Failed(f"driver pod {pod.key} keeps failing; see its log")
            causes = [status.waiting_reason for status in pod.init_statuses + pod.statuses]
            cause = next(filter(None, causes), None)
            return Waiting(f"driver pod {pod.key} is not ready" + (f" ({cause})" if cause else ""))

        await claimed.change(move)
        await _renew_pod(claimed, version, deadline)
        await claimed.wait(deadline, loaded)

    async def prepare_reboot(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> bool:
        backend = _backend(claimed, node)
        if not (backend.owner and backend.pod_must_go_before_a_reboot):
            return False
        await _renew_pod(claimed, backend.owner.version, deadline)
        return True

    async def loaded_versions(self, claimed: ClaimedNode, node: Node, deadline: datetime) -> list[str]:
        def running(node: Node) -> Waiting | None:
            pod = _backend(claimed, node).pod
            return None if pod and pod.has("Ready") else Waiting("the driver pod is not ready")

        if node.token == claimed.claim.token:
            await _admit_driver_pod(claimed)
            await claimed.wait(deadline, running)
        return await probe_versions(claimed, await claimed.current(), deadline, "probe-nvidia-container")


def _backend(claimed: ClaimedNode, node: Node) -> NvidiaBackend:
    return NvidiaBackend(claimed.cluster.snapshot, claimed.cluster.policy, node)


async def _admit_driver_pod(claimed: ClaimedNode) -> None:
    await claimed.change(lambda _: NodeChange(taints={keys.DRIVER_CHANGE_TAINT: None}))


async def _renew_pod(claimed: ClaimedNode, version: str, deadline: datetime) -> None:
    """Returns once the node's only driver pod is of its DaemonSet's newest revision."""

    def outdated(node: Node) -> Pod | Waiting | None:
        backend = _backend(claimed, node)
        owner, desired, pod = backend.owner, backend.desired, backend.pod
        if owner and owner.version != version:
            raise Failed(f"{owner.title} was changed to {owner.version} meanwhile")
        # A pod deleted any sooner would come back as it was.
        if desired is None or switched_on(manager_settings(desired.template)):
            return Waiting(
                f"the operator's DaemonSet does not show {version or 'its driver'} with eviction off"
            )
        if due := [each for each in backend.outdated_pods if each.uid not in deleted]:
            return due[0]
        if pod is None or pod.uid in deleted or len(driver_pods(backend.snapshot, node)) > 1:
            return Waiting("the driver pod has not been replaced")
        return None

    deleted: set[str] = set()
    await _admit_driver_pod(claimed)
    while pod := await claimed.wait(deadline, outdated):
        claimed.check_may_disrupt(await claimed.fetch())
        await remove(claimed.cluster.api, Removal(pod, Way.DELETE))
        deleted.add(pod.uid)


def _cannot_unload(pod: Pod) -> bool:
    return any(each.restart_count >= _MOST_UNLOADS and each.exit_code != 0 for each in pod.init_statuses)
