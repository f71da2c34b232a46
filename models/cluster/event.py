"""What a kubelet says about a pod only in Events: that it is pulling, and why something failed."""

from datetime import datetime

from pydantic import ValidationInfo, field_validator

from models.cluster.base import KubeObject, at
from models.times import Time

PULLING, PULLED = "Pulling", "Pulled"
FAILURES = (
    "Failed",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
    "FailedPrepareDynamicResources",
)
# A field selector has no "or", so it names the common reasons that are of no use.
_NOISE = (
    *("Scheduled", "FailedScheduling", "Unschedulable", "Bound", "AddedInterface", "SuccessfulAttachVolume"),
    *("Created", "Started", "Killing", "Unhealthy", "BackOff", "CreatedWorkload", "Nominated"),
)
SELECTOR = ",".join(["involvedObject.kind=Pod", *(f"reason!={reason}" for reason in _NOISE)])


class WorkloadEvent(KubeObject):
    """Any Event in a tenant's namespace."""

    about_uid: str = at("involvedObject.uid", "")
    reason: str = ""
    message: str = ""
    last_timestamp: Time | None = None


class PodEvent(KubeObject):
    about_kind: str = at("involvedObject.kind", "Pod")
    pod_name: str = at("involvedObject.name", "")
    pod_uid: str = at("involvedObject.uid", "")
    container: str = at("involvedObject.fieldPath", "")
    reason: str = ""
    message: str = ""
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None
    event_time: Time | None = None

    @field_validator("message")
    @classmethod
    def _only_of_failures(cls, message: str, info: ValidationInfo) -> str:
        return message[:1000] if info.data.get("reason") in FAILURES else ""

    @property
    def telling(self) -> bool:
        return self.about_kind == "Pod" and self.reason in (PULLING, PULLED, *FAILURES)

    @property
    def first(self) -> datetime | None:
        return self.first_timestamp or self.event_time or self.last_timestamp or self.created_at

    @property
    def last(self) -> datetime | None:
        return self.last_timestamp or self.first
