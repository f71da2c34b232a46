"""Reads of objects that are too many, or too rarely needed, to be cached."""

from datetime import datetime, timedelta

from kube import paths
from kube.api import Api, Json, KubeError
from models.cluster.node import Node
from scheduler.common.parsing import moment
from scheduler.fleet.other_controllers import KURED_REBOOTING, kured_lock_holders


async def kubelet_is_silent(api: Api, node: str, now: datetime) -> bool:
    """Whether its Lease has run out. A kubelet can be NotReady and still be stopping its pods."""
    lease = await api.get(
        f"{paths.collection('coordination.k8s.io', 'v1', 'leases', 'kube-node-lease')}/{node}"
    )
    spec = (lease or {}).get("spec") or {}
    if not (renewed := moment(spec.get("renewTime"))):
        return True
    duration = timedelta(seconds=spec.get("leaseDurationSeconds") or 40)
    return renewed + duration < now


async def kured_is_acting(api: Api, node: Node) -> bool:
    """kured annotates a node that merely waits for its turn; only the lock shows that it has begun."""
    try:
        kured = await api.get(f"{paths.collection('apps', 'v1', 'daemonsets', 'kube-system')}/kured")
    except KubeError as error:
        if error.status != 403:
            raise
        kured = None
    if kured is None:
        return KURED_REBOOTING in node.annotations
    return node.name in kured_lock_holders(kured["metadata"].get("annotations") or {})


async def events_about(api: Api, kind: str, name: str, namespace: str) -> list[Json]:
    """Oldest first."""
    selector = f"involvedObject.kind={kind},involvedObject.name={name}"
    pages = api.pages(paths.collection("", "v1", "events", namespace), fieldSelector=selector)
    return sorted([event async for page in pages for event in page["items"] or ()], key=event_time)


def event_time(event: Json) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"])


def event_line(event: Json) -> str:
    return f"{event_time(event)} {event.get('reason', '')}: {event.get('message', '')[:300]}"
