"""What a tenant's rights show: one namespace, and the limits that the worker publishes."""

from collections.abc import Iterator
from contextlib import contextmanager

from cli.failure import Failure
from kube import paths
from kube.api import Api, KubeError
from kube.namespace import NamespaceView
from models import keys
from models.cluster.base import ConfigMap
from models.cluster.event import PodEvent
from models.cluster.groups import KueueWorkload
from models.cluster.owners import Job
from models.cluster.pod import Pod
from models.document import InputError
from models.policy import Policy
from models.stored import read_policy

_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


@contextmanager
def pointing_tenants_elsewhere() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.status != 403:
            raise
        hint = "with rights in one namespace, use `gpurefit pods explain -n NAMESPACE`"
        raise Failure(f"{error}; {hint}") from None


async def published_limits(api: Api) -> Policy | None:
    """None if they cannot be read. A cluster that publishes none enforces none."""
    try:
        raw = await api.get(f"{paths.OUR_CONFIGMAPS}/{keys.LIMITS_CONFIGMAP}")
        return read_policy(ConfigMap.read(raw)) if raw else Policy()
    except KubeError as error:
        if error.status != 403:
            raise
    except InputError:
        # A later release has written a key that this one does not know.
        pass
    return None


def blind_spots(view: NamespaceView) -> list[str]:
    """What was forbidden and would have mattered."""
    objects = [*view.snapshot.all(Pod).values(), *view.snapshot.all(Job).values()]
    losses = {
        PodEvent: "events, so the maintenance ahead cannot be seen",
        Job: "jobs, so those without pods are left out",
    }
    if any(_KUEUE_QUEUE in each.labels for each in objects):
        losses[KueueWorkload] = "Kueue's workloads, so what they wait for cannot be seen"
    return [f"not allowed to list {loss}" for model, loss in losses.items() if model in view.forbidden]
