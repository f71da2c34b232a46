"""What the repair and notification workflows say to their activities."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from models.incident import Remedy
from models.notice import WorkloadNotice
from models.policy.notify import Topic
from models.signature import SignedCommand
from models.spec import unless_given
from models.values import Duration, Input, Name, NodeName, Record, Text

Rung = Literal["recheck", "test", "reset", "reboot", "power-cycle", "replace"]
"""`recheck` validates a node whose fault has gone; `test` drains and tests it, with no remedy."""


class RemediationSpec(Input):
    node: NodeName
    action: Remedy | None = None
    """The rung to start at. Without it the node's faults decide, and a node with none is rebooted."""
    reason: Text = Field(default="", max_length=300)
    """Shown on the node."""
    incident: Name | None = None
    """Set by the watcher. Without it, the repair is a person's request."""


class RepairRequest(Record):
    spec: RemediationSpec
    token: str


class Approval(Record):
    node: str
    command: SignedCommand


class Prescription(Record):
    """The next thing to do for a node."""

    rung: Rung | Literal["physical-work", "manual"]
    faults: str
    """Their names, for people."""
    reason: str = ""
    """Why a person is needed."""
    drain: bool = True
    limit: Duration | None = None
    """The rung's deadline."""
    test: str | None = None
    recipe: str | None = None
    test_limit: Duration | None = None


class NotificationSpec(Input):
    topic: Topic
    subject: Text = Field(max_length=300)
    """The node, the upgrade or the workload; empty for the breaker."""
    message: Text = Field(max_length=1000)
    at: datetime
    workload: WorkloadNotice | None = unless_given(None)
    """For the topic `workload`."""


class Delivery(Record):
    notice: NotificationSpec
    secret: str
    key: str
    give_up_after: Duration
