"""Copies the limits on starting pods into a ConfigMap that tenants may read."""

import logging
from datetime import timedelta

from temporalio.client import Client

from activities.base import now
from kube.api import KubeError
from kube.cache import Changes
from kube.cluster import Cluster
from kube.configmaps import set_key
from models import keys
from models.cluster.base import ConfigMap, KubeObject
from models.stored import our_configmap
from scheduler.fleet.gates import may_write
from scheduler.tenants.limits import DEFAULT_LIMITS, public_limits

log = logging.getLogger(__name__)

_AFTER_AN_ERROR = timedelta(seconds=30)


async def publish_limits(cluster: Cluster, _temporal: Client) -> None:
    changes = Changes()

    def note(old: KubeObject | None, new: KubeObject | None) -> None:
        item = old or new
        # Not on another worker's write: two that disagree over the policy would answer each other for ever.
        gone = item and item.name == keys.LIMITS_CONFIGMAP and new is None
        if isinstance(item, ConfigMap) and (gone or item.name == keys.POLICY_CONFIGMAP):
            changes.event.set()

    cluster.snapshot.observers.append(note)
    while True:
        again, wanted = None, public_limits(cluster.policy)
        stored = our_configmap(cluster.snapshot, keys.LIMITS_CONFIGMAP)
        if may_write(cluster.policy) and wanted != (
            stored.data.get(keys.POLICY_KEY) if stored else DEFAULT_LIMITS
        ):
            try:
                await set_key(cluster.api, keys.LIMITS_CONFIGMAP, keys.POLICY_KEY, wanted)
            except KubeError as error:
                log.warning("could not publish the limits on starting pods, and will try again: %s", error)
                again = now() + _AFTER_AN_ERROR
        await changes.wait(again)
