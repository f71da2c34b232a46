"""A node, with the marks that gpurefit keeps on it."""

from collections.abc import Mapping
from functools import cached_property

from models import keys
from models.cluster.base import Slim, WithConditions, Words, at
from models.history import HistoryEntry, read_history
from models.incident import Incident, read_incident
from models.measurement import Measurement, read_measurements
from models.readings import Reading, read_readings


class Taint(Slim):
    key: str
    effect: str
    value: str | None = None
    # Kept as text: a patch rewrites the whole list, and must hand others' taints back unaltered.
    time_added: str | None = None


class Node(WithConditions):
    unschedulable: bool = at("spec.unschedulable", False)
    taints: tuple[Taint, ...] = at("spec.taints", ())
    provider_id: str = at("spec.providerID", "")
    capacity: Words = at("status.capacity", {})
    allocatable: Words = at("status.allocatable", {})
    boot_id: str = at("status.nodeInfo.bootID", "")
    os_image: str = at("status.nodeInfo.osImage", "")
    kernel: str = at("status.nodeInfo.kernelVersion", "")
    system_uuid: str = at("status.nodeInfo.systemUUID", "")

    @cached_property
    def ready(self) -> bool:
        return self.has("Ready")

    @property
    def state(self) -> str | None:
        return self.labels.get(keys.STATE)

    @property
    def token(self) -> str | None:
        return self.annotations.get(keys.TOKEN)

    @property
    def reason(self) -> str:
        return self.annotations.get(keys.REASON, "")

    @property
    def hold(self) -> str | None:
        return self.annotations.get(keys.HOLD)

    @property
    def changed(self) -> bool:
        """Whether something was done to the machine that no validation has followed."""
        return keys.CHANGED in self.annotations

    @cached_property
    def history(self) -> tuple[HistoryEntry, ...]:
        return read_history(self.annotations.get(keys.HISTORY, "[]"))

    @cached_property
    def incident(self) -> Incident | None:
        return read_incident(self.annotations.get(keys.INCIDENT))

    @cached_property
    def readings(self) -> Mapping[str, Reading]:
        return read_readings(self.annotations.get(keys.READINGS))

    @cached_property
    def measurements(self) -> tuple[Measurement, ...]:
        return read_measurements(self.annotations.get(keys.MEASUREMENTS))

    def has_labels(self, selector: Mapping[str, str]) -> bool:
        return selector.items() <= self.labels.items()

    def tainted(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)
