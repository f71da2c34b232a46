"""What workflows and their activities say to each other. Names and small summaries only."""

from datetime import datetime, timedelta
from typing import Literal, Self, TypedDict

from pydantic import Field, model_validator

from models.goal import Goal
from models.history import Outcome
from models.incident import Incident
from models.ledger import Claim, Purpose
from models.measurement import Stage
from models.policy import Policy
from models.policy.host import Vendor
from models.policy.steps import Reboot
from models.repair import Prescription, Rung
from models.signature import Signature, SignedCommand
from models.spec import StepSpec, StepSpecs, goal_of, unless_given
from models.upgrade import Command, UpgradeSpec, UpgradeStatus
from models.values import Duration, Input, Name, NodeName, Record, Text, Version


class Limits(Record):
    """The policy's deadlines, as they stood when the node was claimed."""

    drain: Duration
    install: Duration
    reboot: Duration
    validation: Duration
    test: Duration | None = None
    evidence: Duration = timedelta(minutes=2)
    measure: Duration | None = unless_given(None)
    """For all the runs of one stage, and the wait for the team."""

    @classmethod
    def of(cls, policy: Policy, vendor: Vendor | None = None) -> "Limits":
        test = policy.validation.test_for(vendor)
        return cls(
            drain=policy.drain.timeout,
            install=policy.driver.install_timeout,
            reboot=policy.reboot.timeout,
            validation=policy.validation.timeout,
            test=test.timeout if test else None,
            evidence=policy.remediation.evidence_timeout,
        )


class Ticket(Record):
    """A workflow's copy of its claim. It proves nothing: every step checks it against the ledger."""

    node: NodeName
    claim: Claim
    limits: Limits
    previous: str | None = None
    """The driver version when the node was claimed, if that is known."""
    changed: bool = False
    """Whether the node came with a change that was never validated."""
    roll_back: bool = False
    """Whether a failure after the install is answered by installing `previous`."""
    step: int = 0
    """Counts the steps under this claim. The node shows the last to write, which shuts out earlier ones."""
    reboots: bool = True
    """Whether a reboot follows the install."""
    incident: Incident | None = None
    """What a repair is for."""
    tried: list[Rung] = []
    """A repair's rungs so far. They tell the tasks of one rung from those of the next, within one boot."""
    steps_before: dict[str, str] = unless_given({})
    """The versions that the goal's steps had when the node was inspected."""
    benchmarks: dict[str, list[str]] = unless_given({})
    """Those to run under this claim, each with its team of nodes. A benchmark of one node has none."""
    gives_way: bool = unless_given(False)
    """Whether it is a test that evicts nothing, and ends when a job wants the node."""
    command: SignedCommand | None = unless_given(None)
    """What a person asked of this one node."""


class NodeUpgradeSpec(Input):
    node: NodeName
    version: Version | None = unless_given(None)
    """The driver version to reach."""
    steps: StepSpecs = unless_given([])
    """Other things to change under the same drain."""
    name: Name | None = None
    """The upgrade to record it under."""
    ticket: Ticket | None = None
    """Set by DriverUpgrade. Without it, the workflow waits for a claim of its own."""

    @property
    def goal(self) -> Goal:
        """An action comes only by ticket. For one node by hand, there is NodeMaintenance."""
        claimed = self.ticket.claim.goal if self.ticket else Goal()
        return goal_of(self.version, self.steps) or (Goal() if claimed.versions else claimed)

    @classmethod
    def of(cls, ticket: Ticket) -> Self:
        goal = ticket.claim.goal
        steps = [StepSpec(name=name, version=version) for name, version in goal.steps.items()]
        return cls(node=ticket.node, version=goal.driver, steps=steps, ticket=ticket)

    @model_validator(mode="after")
    def _has_a_goal(self) -> Self:
        if not self.goal:
            raise ValueError("version: required, unless the spec has `steps`")
        return self


class Change(Record):
    """One thing that a node lacks: the driver, or a step of the policy."""

    name: str
    version: str
    before: str | None
    reboot: Reboot
    timeout: Duration
    undoable: bool
    undoing: bool = False
    """Whether it is a step's way back, which has a command of its own."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Inspection(Record):
    """What a node has, and which of a goal's steps it lacks."""

    versions: dict[str, str] = {}
    changes: list[Change] = []
    reboot_not_needed: str | None = None


class MaintenanceSpec(Input):
    node: NodeName
    action: Literal["drain", "reboot", "hold", "release"]
    reason: Text = Field(default="", max_length=300)
    """Shown on the node."""


class SignedMaintenance(MaintenanceSpec):
    """A worker of release 0.1.0 cannot read one with a command, and so leaves it to a later one."""

    command: SignedCommand | None = unless_given(None)


class ClaimRequest(Record):
    node: str
    token: str
    purpose: Purpose
    version: str | None = None
    upgrade: str | None = None
    action: str | None = unless_given(None)


class Step(Record):
    """Every field is here, as older workers read them. The classes below say which a step cannot lack."""

    ticket: Ticket
    deadline: datetime
    version: str | None = None
    """The driver version to install, or to find."""
    boot_id: str | None = None
    """The boot that a reboot is to end."""
    stop_operands: bool = False
    prescription: Prescription | None = None
    releasing: bool = False
    """A person is releasing the node, and so vouches for what no detector will withdraw."""
    changes: list[Change] = unless_given([])
    expected: dict[str, str] = unless_given({})
    """By step, the versions that must be in effect."""
    stage: Stage | None = unless_given(None)


class StepDetails(TypedDict, total=False):
    """What a workflow adds to the ticket and the deadline."""

    version: str | None
    boot_id: str | None
    stop_operands: bool
    prescription: Prescription
    releasing: bool
    changes: list[Change]
    expected: dict[str, str]
    stage: Stage


class MeasureStep(Step):
    stage: Stage


class InstallStep(Step):
    version: str


class BootStep(Step):
    """A step that acts on one boot of the machine, and does nothing on any other."""

    boot_id: str


class PrescribedStep(Step):
    prescription: Prescription


class Validated(Record):
    """What the node reported, and during which boot."""

    boot_id: str
    version: str | None


class Release(Record):
    ticket: Ticket
    outcome: Outcome
    reason: str = ""
    validated: Validated | None = None


class NodeStatus(Record):
    """The answer to a node workflow's `status` query, and its result."""

    node: str = ""
    step: str = "starting"
    deadline: datetime | None = None
    outcome: Outcome | None = None
    reason: str = ""


class Commands(Record):
    spec: UpgradeSpec
    commands: list[Command] = []
    source: str | None = None
    """The UID of the NodeRollout that started the workflow."""
    signatures: dict[str, Signature] = unless_given({})
    """By command, with `start` among them."""


class Survey(Record):
    """Nodes in service that are to be asked what a rollout must know of them."""

    upgrade: str
    nodes: list[str]


class Turn(Record):
    """What DriverUpgrade already knows; the next turn returns when there is more."""

    spec: UpgradeSpec
    started: list[str] = []
    """Tokens of the claims whose workflows it has started."""
    status: UpgradeStatus | None = None


class TurnResult(Record):
    status: UpgradeStatus
    start: list[Ticket] = []
    started: list[str] = []
    """Those of the turn's tokens that are still needed."""
    survey: Survey | None = None
