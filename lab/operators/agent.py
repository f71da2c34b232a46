"""What an operator does on one machine. It is stepped whenever the machine is woken."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lab import names
from lab.api import NODES, Object
from lab.faults import Fault, faults_on
from lab.objects import annotations, full_name, labels, operand, revision, uses_gpus
from lab.simulator.client import AsyncApi
from lab.simulator.host import Host, annotated_number

Objects = dict[str, dict[str, Object]]
"""The operators' own objects, and the nodes of NVIDIA's stand-in, by kind and UID."""

_LOAD_SECONDS = 0.2


@dataclass(frozen=True)
class Admission:
    """What becomes of a pod whose containers are due to start."""

    outcome: Literal["start", "wait", "crash"] = "start"
    restarts: int = 0
    """Of its init container, if it waits."""
    message: str = ""


@dataclass(frozen=True)
class Surroundings:
    api: AsyncApi
    host: Host
    objects: Objects
    pods: dict[str, Object]
    running: Callable[[], list[Object]]
    wake: Callable[[], None]


class Agent:
    """As it stands, the agent of a machine that no operator manages."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.around, self.host = surroundings, surroundings.host
        self._began: dict[object, float] = {}
        self._sound_version: str | None = None

    @property
    def has_real_operator(self) -> bool:
        """If so, only what runs on the machine itself is simulated."""
        return names.REAL_OPERATOR in labels(self.host.node)

    async def step(self) -> None:
        """Does what is due."""

    def admit(self, pod: Object) -> Admission:
        return Admission()

    def publishes_devices(self) -> bool:
        return True

    def is_settled(self) -> bool:
        return True

    def has_taken(self, work: object, seconds: float) -> bool:
        """Whether that long has passed since this was first asked. If not, the machine is woken then."""
        left = self._began.setdefault(work, time.monotonic()) + seconds - time.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left + 0.003, self.around.wake)
        return left <= 0

    def has_loaded(self, work: object, *, after_boot: bool) -> bool:
        usual = annotated_number(self.host.node, "lab/load-seconds", _LOAD_SECONDS)
        return self.has_taken(work, usual if after_boot else self.host.seconds("install"))

    def adopt(self, version: str) -> None:
        """A new machine has its operator's version at once, so that a lab starts quickly."""
        self._sound_version = version
        self.host.swap_driver(version)

    def builds(self, version: str) -> bool:
        affected = version != self._sound_version or faults_on(self.host.node).get(Fault.FAILED_INSTALL)
        return not (affected and self.host.suffers(Fault.FAILED_INSTALL))

    def note_change(self, version: str | None) -> None:
        running = self.around.running()
        self.host.note(
            "install",
            version=version,
            token=annotations(self.host.node).get(names.TOKEN),
            workloads=[full_name(pod) for pod in running if uses_gpus(pod)],
            operands=[full_name(pod) for pod in running if operand(pod)],
        )

    def driver_is_held(self) -> bool:
        return any(
            uses_gpus(pod) or operand(pod) or annotations(pod).get(names.HOLDS_DRIVER) == "true"
            for pod in self.around.running()
        )

    async def set_labels(self, wanted: dict[str, str | None]) -> None:
        present = labels(self.host.node)
        if changes := {key: value for key, value in wanted.items() if present.get(key) != value}:
            await self.patch_node({"metadata": {"labels": changes}})

    async def patch_node(self, patch: Object) -> None:
        node = await self.around.api.merge(f"{NODES}/{self.host.name}", patch)
        if revision(node) > revision(self.host.node):
            self.host.node = node
        self.around.wake()
