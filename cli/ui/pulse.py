"""Whether the cache still shows the present."""

import asyncio
from datetime import UTC, datetime

from cli.views.tables import clock
from kube.api import KubeError
from kube.cluster import Cluster

_EVERY_SECONDS = 2
_PATIENCE_SECONDS = 5


class Pulse:
    """A watch on a dead network looks merely quiet for most of a minute, so the server is also asked."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._failure: str | None = None
        self._groups: tuple[str, ...] | None = None
        self._good_at = datetime.now(UTC)

    @property
    def staleness(self) -> str | None:
        """Why the data may be old, and how old."""
        cache = self._cluster.cache
        if cache.fresh and not self._failure:
            return None
        cause = self._failure or cache.failure or "a watch of the cluster has fallen silent"
        return f"it shows the cluster as of {clock(self._good_at, seconds=True)} UTC ({cause[:240]})"

    def may_serve(self, path: str) -> bool:
        """Whether a collection's API group exists. One that does not is forbidden all the same."""
        return self._groups is None or path.startswith(self._groups)

    async def take(self) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                groups = (await self._cluster.api.get("/apis") or {}).get("groups", [])
            served = (f"/apis/{each['groupVersion']}/" for group in groups for each in group["versions"])
            self._failure, self._groups = None, ("/api/", *served)
        except TimeoutError:
            self._failure = f"the API server has not answered for {_PATIENCE_SECONDS} s"
        except KubeError as error:
            # A refusal is an answer too.
            self._failure = str(error) if error.transient else None
        if not self.staleness:
            self._good_at = datetime.now(UTC)

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            await self.take()
