"""Moves each operation from its node's journal into a NodeOperation. No workflow waits for this."""

import asyncio
import logging

from temporalio.client import Client

from activities.base import now
from kube.api import KubeError
from kube.cache import Changes
from kube.cluster import Cluster
from kube.operations import store_operation
from models import keys
from models.cluster.base import KubeObject
from models.cluster.node import Node
from scheduler.fleet.gates import may_write
from scheduler.record.journal import journal_of
from scheduler.record.objects import is_due, without
from scheduler.record.operation import finish
from worker.surprises import surviving

log = logging.getLogger(__name__)

_AFTER_AN_ERROR_SECONDS = 5


class Recorder:
    """Any number of workers may run one: an operation's name is fixed, and only a later state replaces it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._changes = cluster, Changes()
        # By UID, and as last seen, since a node may be deleted before its turn.
        self._due = {node.uid: node for node in cluster.snapshot.nodes.values() if _has_news(None, node)}
        self._complaint: int | None = None
        cluster.snapshot.observers.append(self._note)

    def _note(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if isinstance(old, Node) and (new is None or new.uid != old.uid) and _has_news(None, old):
            self._due[old.uid] = old
        if isinstance(new, Node) and _has_news(old, new):
            self._due[new.uid] = new
        if self._due:
            self._changes.event.set()

    async def run(self) -> None:
        while True:
            if not (self._due and may_write(self._cluster.policy)):
                await self._changes.wait()
                continue
            node = self._due.pop(next(iter(self._due)))
            with surviving(f"record the operations of {node.name}"):
                await self._record_or_retry(node)

    async def _record_or_retry(self, node: Node) -> None:
        try:
            await self._record(node)
        except KubeError as error:
            # Behind the others, so that one which is refused for good holds none of them up.
            self._due.setdefault(node.uid, node)
            if error.status not in (409, self._complaint):
                self._complaint = error.status
                log.warning("could not store a NodeOperation, and will keep trying: %s", error)
            await asyncio.sleep(0.1 if error.status == 409 else _AFTER_AN_ERROR_SECONDS)

    async def _record(self, seen: Node) -> None:
        cluster = self._cluster
        node = cluster.snapshot.nodes.get(seen.name)
        node = node if node and node.uid == seen.uid else None
        journal = journal_of(cluster.snapshot, cluster.policy, node or seen, now())
        if node is None and journal and not journal[-1].finished_at:
            finish(journal[-1], "deleted", now())
        for operation in filter(is_due, journal):
            await store_operation(cluster.api, operation)
            self._complaint = None
        if any(each.finished_at for each in journal):
            await cluster.nodes.change(node, lambda node: without(node, journal))


def _has_news(old: KubeObject | None, node: Node) -> bool:
    before = (old.annotations.get(keys.JOURNAL), old.labels.get(keys.STATE)) if old else (None, None)
    return (node.annotations.get(keys.JOURNAL), node.state) != before


async def record_operations(cluster: Cluster, _: Client) -> None:
    await Recorder(cluster).run()
