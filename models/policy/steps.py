"""The steps that a rollout's spec may name, beside the driver."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from models.goal import DRIVER, KERNEL, REBOOT
from models.policy.remediation import JobSpec
from models.values import Input, LabelKey, StepName, Text, Timeout, parse_duration

CommandLine = Annotated[list[Text], Field(min_length=1)]
Reboot = Literal["shared", "own", "never"]


class StepPolicy(Input):
    read: CommandLine | None = None
    """Prints the version in effect, and changes nothing. It also runs on nodes that are in service."""
    apply: CommandLine | None = None
    """Gets the version appended, and may be run twice. The step named `kernel` has one built in."""
    undo: CommandLine | None = None
    """Gets the earlier version appended. A step without it cannot be undone."""
    reboot: Reboot = "shared"
    """`shared` is one reboot after all steps, `own` is one before the next step, and `never` is none."""
    timeout: Timeout = parse_duration("45m")
    """How long `apply` or `undo` may run."""
    job: JobSpec | None = None
    """The `spec` of a Job on the node, whose first container runs the commands. Otherwise the host does."""
    allowed_versions: list[Text] | None = None
    """If set, a spec's version must match one of these patterns."""
    version_label: LabelKey | None = None
    """A node label that shows the version, for plans that are made before `read` has run."""
    version_annotation: LabelKey | None = None
    """A node annotation that does the same."""

    @property
    def undoable(self) -> bool:
        return bool(self.undo) or self.apply is None


def _complete(steps: dict[str, StepPolicy]) -> dict[str, StepPolicy]:
    for name, step in steps.items():
        if name in (DRIVER, REBOOT):
            raise ValueError(f"{name} is built in; give the step another name")
        if name != KERNEL and not (step.read and step.apply):
            raise ValueError(f"{name} needs the commands `read` and `apply`")
        if name == KERNEL and step.reboot == "never":
            raise ValueError("a kernel takes effect only with a reboot")
        if step.apply is None and (step.job or step.undo):
            raise ValueError("kernel needs an `apply` of your own to go with `job` or `undo`")
    return steps


Steps = Annotated[dict[StepName, StepPolicy], AfterValidator(_complete)]
