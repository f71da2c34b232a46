"""Keeps one simulated machine for each node labelled `lab/pool`, and hands each its pods."""

import asyncio
import contextlib
from collections import defaultdict

from lab import names
from lab.api import Object
from lab.directory import LabDirectory, Timings
from lab.objects import full_name, labels, revision
from lab.operators.controllers import Controllers
from lab.simulator.client import API_FAILURES, AsyncApi
from lab.simulator.host import Host
from lab.simulator.machine import Machine
from lab.simulator.site import Site

_SHORTEST_LEASE_INTERVAL = 10
# Well inside the hour after which the lab's node controller gives a node up.
_LONGEST_LEASE_INTERVAL = 1200
_RENEWALS_PER_SECOND = 2


class Fleet:
    def __init__(self, api: AsyncApi, directory: LabDirectory, timings: Timings) -> None:
        self._api = api
        self._directory = directory
        self._timings = timings
        self._machines: dict[str, Machine] = {}
        self._pods: defaultdict[str, dict[str, Object]] = defaultdict(dict)
        self._operators = Controllers(api, self._wake_managed)
        self._managed: set[str] = set()
        self._site = Site(
            api, lambda name: self._machines[name].host.node if name in self._machines else None
        )
        self.logs = self._site.logs

    def on_node(self, node: Object, gone: bool) -> None:
        name = node["metadata"]["name"]
        machine = self._machines.get(name)
        if machine and (gone or machine.host.uid != node["metadata"]["uid"]):
            self._machines.pop(name).scrap()
            self._managed.discard(name)
            machine = None
        if machine:
            machine.observe(node)
        elif not gone and names.POOL in labels(node):
            host = Host(node, self._directory.journal(name), self._timings, self._site)
            self._machines[name] = Machine(
                self._api, host, self._pods[name], self.lease_interval, self._operators.objects
            )
            if host.operator:
                self._managed.add(name)
        self._operators.set_running(bool(self._managed))
        self._operators.on_node(node, gone)

    def _wake_managed(self) -> None:
        for name in self._managed:
            self._machines[name].wake()

    def on_pod(self, pod: Object, gone: bool) -> None:
        self._operators.on_pod(pod, gone)
        node, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
        if not node:
            return
        pods = self._pods[node]
        if gone:
            pods.pop(uid, None)
            self.logs.forget(full_name(pod))
        elif uid not in pods or revision(pod) > revision(pods[uid]):
            pods[uid] = pod
        else:
            return  # The echo of the machine's own write.
        if machine := self._machines.get(node):
            machine.wake()

    def is_settled(self) -> bool:
        return all(machine.is_settled() for machine in self._machines.values())

    def lease_interval(self) -> int:
        return min(
            max(_SHORTEST_LEASE_INTERVAL, len(self._machines) // _RENEWALS_PER_SECOND),
            _LONGEST_LEASE_INTERVAL,
        )

    async def renew_leases(self) -> None:
        """One node at a time, so that the cost stays the same however large the fleet."""
        while True:
            machines = list(self._machines.values())
            for machine in machines:
                await asyncio.sleep(self.lease_interval() / len(machines))
                with contextlib.suppress(*API_FAILURES):
                    await machine.renew_lease()
            await asyncio.sleep(0.5)
