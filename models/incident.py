"""What is wrong with a node, as it is kept on the node."""

from typing import Literal, get_args

from pydantic import TypeAdapter

from models.gpu import Culprit
from models.lenient import if_readable
from models.times import Time
from models.values import Record

Action = Literal["none", "reset", "reboot", "power-cycle", "replace", "manual"]
Remedy = Literal["reset", "reboot", "power-cycle", "replace"]
Source = Literal["condition", "node", "alert", "suspect"]

ACTIONS: tuple[Action, ...] = get_args(Action)
"""Mildest first."""
REMEDIES: tuple[Remedy, ...] = get_args(Remedy)


class Finding(Record):
    """One fault of one node, however often it is reported."""

    name: str
    """What rules know it by: `Xid79`, `AMDGPUHwsHang`, `NotReady`, `alert:GpuHot`."""
    action: Action = "manual"
    source: Source = "condition"
    via: str = ""
    """The condition or alert that carries it, if that has another name."""
    detail: str = ""
    since: Time | None = None
    code: str = ""
    """The detector's own word for the cause, such as `DCGM_FR_FAULTY_MEMORY`."""
    gpus: list[str] = []
    """How the detector names the GPUs that have it, such as `pci=0000:3b:00`."""

    def __str__(self) -> str:
        return f"{self.name} ({self.detail})" if self.detail else self.name


class Incident(Record):
    """One node's faults, from our cordon until the node is back in service."""

    id: str
    boot_id: str
    since: Time
    faults: list[Finding] = []
    request: str | None = None
    """A person's reason, if a person asked for the repair."""
    start_at: Remedy | None = None
    """The rung that this person chose."""
    approved: bool = False
    work_done: bool = False
    """Whether a person has confirmed the physical work."""
    blocked: bool = False
    """Whether its repair ended because something would not let the node be drained."""
    culprits: list[Culprit] = []
    """The GPUs that its faults have been tied to."""

    @property
    def names(self) -> list[str]:
        return [fault.name for fault in self.faults]

    @property
    def summary(self) -> str:
        return ", ".join(self.names[:5]) or self.request or ""


class Alert(Record):
    """A firing Alertmanager alert. It is a fault for as long as the boot that it was raised in."""

    name: str
    xid: int | None = None
    summary: str = ""
    started: Time
    expires: Time
    boot_id: str
    gpus: list[str] = []


class UnmatchedAlert(Record):
    """A firing alert whose labels name no node of the cluster."""

    name: str
    labels: dict[str, str] = {}
    """Those that should have named it."""
    expires: Time

    def __str__(self) -> str:
        labels = ", ".join(f"{key}={value}" for key, value in self.labels.items())
        return (
            f"alert {self.name} matches no node ({labels or 'it has none of remediation.alerts.nodeLabels'})"
        )


_ALERTS = TypeAdapter(dict[str, Alert])


def read_incident(annotation: str | None) -> Incident | None:
    return if_readable(Incident.model_validate_json, annotation)


def read_alerts(annotation: str | None) -> dict[str, Alert]:
    """By fingerprint."""
    return if_readable(_ALERTS.validate_json, annotation) or {}


def write_alerts(alerts: dict[str, Alert]) -> str | None:
    return _ALERTS.dump_json(alerts, exclude_defaults=True).decode() if alerts else None
