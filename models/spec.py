"""What a person asks of a rollout: its goal, its nodes and its limits."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from models.goal import DRIVER, Action, Goal
from models.values import (
    BenchmarkName,
    Deadline,
    Duration,
    Input,
    LabelKey,
    Labels,
    LabelValue,
    Moment,
    Name,
    NodeName,
    SomeShare,
    StepName,
    StepVersion,
    Timeout,
    Version,
)

EDITABLE = {"deadline", "max_unavailable", "start_at"}
"""The fields that may change while the rollout runs."""


def unless_given(default: Any) -> Any:
    """A field that is not written while it has its default, because release 0.1.0 would refuse the key."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Canary(Input):
    nodes: int = Field(default=1, ge=1, strict=True)
    """How many nodes go first."""
    soak: Duration = Field(default="0s", validate_default=True)
    """How long they must stay healthy before the rest follow."""


class StepSpec(Input):
    name: StepName
    """One of the policy's `steps`."""
    version: StepVersion
    """The version to reach."""


def _each_once(steps: list[StepSpec]) -> list[StepSpec]:
    names = [step.name for step in steps]
    if DRIVER in names:
        raise ValueError("the driver is no step; give its version as `version`")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]} is named twice")
    return steps


def _distinct(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


StepSpecs = Annotated[list[StepSpec], Field(max_length=16), AfterValidator(_each_once)]


def goal_of(version: str | None, steps: list[StepSpec]) -> Goal:
    return Goal.of({step.name: step.version for step in steps} | ({DRIVER: version} if version else {}))


class Expression(Input):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] = []

    @model_validator(mode="after")
    def _values_fit(self) -> Self:
        if bool(self.values) != self.operator.endswith("In"):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class RebootCondition(Input):
    reboot_required: bool = False
    """The host asks for a reboot, by `/var/run/reboot-required` or `needs-restarting`."""
    uptime_over: Timeout | None = None
    """The host has been up for longer than this."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.reboot_required or self.uptime_over):
            raise ValueError("needs `rebootRequired: true` or `uptimeOver`")
        return self


class UpgradeSpec(Input):
    name: Name
    """Names the rollout; its workflow ID is `upgrade/<name>`."""
    action: Action = unless_given("upgrade")
    """`upgrade` reaches `version` and `steps`. `drain` empties all its nodes together. `test` measures."""
    version: Version | None = unless_given(None)
    """The driver version to reach."""
    steps: StepSpecs = unless_given([])
    """Other things to change under the same drain."""
    benchmarks: Annotated[list[BenchmarkName], Field(max_length=4), AfterValidator(_distinct)] = unless_given(
        []
    )
    """Names from the policy's `benchmarks`, to run before and after the change, or in a test."""
    take_busy: bool = unless_given(False)
    """For `test`: drain the nodes that have work. Otherwise it takes idle ones, and gives way to jobs."""
    only_if: RebootCondition | None = unless_given(None)
    """For `reboot`: take only the nodes that meet one of these conditions."""
    node_selector: Labels = {}
    """Labels of the nodes to take. With no selector of any kind, every GPU node in the policy's scope."""
    match_expressions: list[Expression] = unless_given([])
    """Further conditions on their labels, as in a Kubernetes label selector."""
    nodes: Annotated[list[NodeName], Field(min_length=1)] | None = unless_given(None)
    """Their names. A node must meet all the selectors that are given."""
    max_unavailable: SomeShare | None = None
    """A count, or a percentage of the selected nodes. It can only tighten the policy's budget."""
    canary: Canary | None = None
    start_at: Moment | None = unless_given(None)
    """No node is taken before this time. A drain's nodes are empty by then."""
    deadline: Deadline | None = None
    """A time, or a duration from the start. Until then, wait for running work rather than evict it."""
    first: list[NodeName] = []
    """Nodes to take before all others, in this order: a way to choose the canaries."""
    urgent: bool = False
    """Ignore maintenance windows and freezes, if the policy's `upgrade.allowUrgent` permits."""
    approval: bool = unless_given(False)
    """Wait until a person approves, and ask again if more nodes are selected later."""

    @property
    def goal(self) -> Goal:
        return goal_of(self.version, self.steps) or Goal(self.action)

    @property
    def title(self) -> str:
        """What messages call it, such as "upgrade q1" or "drain rack-7"."""
        return f"{self.action} {self.name}"

    @property
    def gives_way(self) -> bool:
        """Whether it evicts nothing, and lets go of a node that a job wants."""
        return self.action == "test" and not self.take_busy

    @property
    def is_plain(self) -> bool:
        """Whether release 0.1.0 can read it."""
        newer = self.steps or self.match_expressions or self.nodes or self.start_at or self.approval
        return bool(self.version) and not (newer or self.benchmarks or isinstance(self.deadline, datetime))

    @field_validator("node_selector", mode="before")
    @classmethod
    def _has_no_sets(cls, labels: object) -> object:
        if isinstance(labels, dict) and any(isinstance(each, list | dict) for each in labels.values()):
            raise ValueError("gives each label one value; put sets into `matchExpressions`, beside it")
        return labels

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if self.action == "upgrade" and not (self.version or self.steps):
            raise ValueError("version: required, unless the spec has `steps` or another `action`")
        strays: dict[str, object] = {}
        if self.action != "upgrade":
            strays |= {"version": self.version, "steps": self.steps}
        if self.action != "reboot":
            strays |= {"onlyIf": self.only_if}
        if self.action != "test":
            strays |= {"takeBusy": self.take_busy}
        elif not self.benchmarks:
            raise ValueError("benchmarks: a test needs at least one of the policy's")
        if self.action in ("drain", "reboot"):
            strays |= {"benchmarks": self.benchmarks}
        if self.action in ("drain", "test"):
            strays |= {"canary": self.canary, "first": self.first}
        if stray := next((key for key, value in strays.items() if value), None):
            raise ValueError(f"{stray}: does not go with `action: {self.action}`")
        if self.action == "drain" and self.start_at and self.deadline:
            raise ValueError("deadline: a drain's nodes are empty by its startAt; give one of the two")
        if self.start_at and isinstance(self.deadline, datetime) and self.deadline <= self.start_at:
            raise ValueError("deadline: must be later than startAt")
        return self


class SpecOrManifest(UpgradeSpec):
    """Also reads a whole NodeRollout, in which `canary:` alone means one node, as it does in a spec."""

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, data: object) -> object:
        match data:
            case {"kind": "NodeRollout", "metadata": {"name": name}, "spec": dict(spec)}:
                fields: dict[str, object] = {
                    key: value for key, value in spec.items() if key not in ("paused", "strict")
                }
            case _:
                return data
        if fields.get("canary", True) is None:
            fields["canary"] = {}
        if blank := next((key for key, value in fields.items() if value is None), None):
            raise ValueError(f"{blank}: has nothing after it; give it a value, or remove the key")
        if fields.setdefault("name", name) != name:
            raise ValueError("name: must be left out, or equal metadata.name")
        return fields

    @property
    def spec(self) -> UpgradeSpec:
        return UpgradeSpec(**dict(self))
