"""What surrounds the machines: their health monitors, and the provider that restarts or replaces them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from lab import faults, names
from lab.api import NODES, Object
from lab.faults import Fault
from lab.objects import labels
from lab.simulator.client import AsyncApi
from lab.simulator.detectors import withdrawn
from lab.simulator.logs import PodLogs
from lab.simulator.meetings import Meetings


class Site:
    def __init__(self, api: AsyncApi, find_node: Callable[[str], Object | None]) -> None:
        self._api, self._find_node = api, find_node
        self.logs = PodLogs()
        self.meetings: Meetings[Any] = Meetings()

    async def post_conditions(self, node: Object, conditions: list[Object]) -> None:
        await self._patch(node, {"status": {"conditions": conditions}})

    async def withdraw(self, node: Object, conditions: list[Object]) -> None:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        await self.post_conditions(node, [withdrawn(each, now) for each in conditions])

    async def leave_event(self, pod: Object, reason: str) -> None:
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        metadata = {"name": f"{about['name']}.{reason.lower()}", "namespace": about["namespace"]}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata,
            "reason": reason,
            "type": "Normal",
        }
        await self._api.apply(event | {"involvedObject": {"kind": "Pod", **about}})

    async def power_cycle(self, name: str) -> bool:
        """Returns whether there is such a machine."""
        if node := self._find_node(name):
            await self._patch(
                node, {"metadata": {"annotations": {faults.PREFIX + Fault.POWER_CYCLE: "once"}}}
            )
        return node is not None

    async def replace(self, name: str) -> bool:
        """The new machine joins under the old one's name, with the driver that the lab began with."""
        if node := self._find_node(name):
            placement = {
                key: value for key, value in labels(node).items() if key.startswith(("lab/", "topology."))
            }
            await self._api.delete(f"{NODES}/{name}", {})
            metadata = {
                "name": name,
                "labels": placement,
                "annotations": {names.LOADED_VERSION: names.INITIAL_DRIVER},
            }
            await self._api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        return node is not None

    async def _patch(self, node: Object, patch: Object) -> None:
        await self._api.patch_status(f"{NODES}/{node['metadata']['name']}", node["metadata"]["uid"], patch)
