"""A connection to one cluster, with its cache, its policy and its ledger."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from kube.api import Api
from kube.cache import Cache
from kube.credentials import Credentials
from kube.ledger import LedgerStore
from kube.nodes import NodeStore
from kube.notices import NoticeStore
from models import keys
from models.cluster.base import ConfigMap, KubeObject
from models.cluster.node import Node
from models.document import InputError
from models.node_change import NodeChange
from models.policy import Policy
from models.stored import our_configmap, read_policy
from scheduler.record.journal import journaled

log = logging.getLogger(__name__)


class Cluster:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.cache = Cache(api)
        self.snapshot = self.cache.snapshot
        self.nodes = NodeStore(api, self.cache, self._journaled)
        self.ledger = LedgerStore(api, self.cache)
        self.notices = NoticeStore(api)
        self.changing_workloads = asyncio.Lock()
        self._policy = Policy()
        self._policy_error: str | None = None
        self._policy_source: ConfigMap | None = None

    @property
    def policy(self) -> Policy:
        """The last good policy; before there is one, the defaults, which only observe."""
        self._reread_policy()
        return self._policy

    @property
    def name(self) -> str:
        """What a page calls it."""
        return self.policy.cluster_name or self.api.context_name

    @property
    def policy_error(self) -> str | None:
        self._reread_policy()
        return self._policy_error

    def _reread_policy(self) -> None:
        source = our_configmap(self.snapshot, keys.POLICY_CONFIGMAP)
        if source is not self._policy_source:
            self._policy_source = source
            try:
                self._policy, self._policy_error = read_policy(source), None
            except InputError as error:
                self._policy_error = str(error)
                log.error("keeping the last good policy: %s", error)

    def _journaled(self, node: Node, change: NodeChange) -> NodeChange:
        try:
            return journaled(self.snapshot, self.policy, self.ledger.cached, node, change, datetime.now(UTC))
        except Exception:
            # The record must never hold a node.
            log.exception("could not keep the journal of %s", node.name)
            return change

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Keeps the cache current meanwhile. Should that fail, the caller is interrupted with the error."""
        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(self.cache.follow())
                yield
                task.cancel()
        except BaseExceptionGroup as errors:
            # Callers expect their own errors as they raised them.
            first = errors.exceptions[0]
            raise first from first.__cause__


@asynccontextmanager
async def connect(
    command: str, context: str | None = None, only: Sequence[type[KubeObject]] = ()
) -> AsyncIterator[Cluster]:
    """Yields a cluster whose cache is loaded. `command` names the caller in the audit log."""
    async with Api(Credentials(context), command) as api:
        cluster = Cluster(api)
        await cluster.cache.load(*only)
        yield cluster
