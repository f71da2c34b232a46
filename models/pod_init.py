"""What is said about pods that have not finished starting, and what is noted on their workloads."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from models.lenient import if_readable
from models.notice import WorkloadNotice
from models.times import Time
from models.values import Input, Name, Record

START_PROBE = "start-probe"

Phase = Literal[
    "queued",
    "unscheduled",
    "unplaced",
    "no-pods",
    "sandbox",
    "image-pull",
    "init-containers",
    "crashing",
    "running",
    "stopping",
]
Verdict = Literal["wait", "retry", "stop", "suspect-node"]
Action = Literal[
    "none",
    "delete",
    "requeue",
    "resume",
    "switch-off",
    "delete-for-good",
    "report",
    "probe",
    "open-breaker",
    "mark-initialized",
]


class LastRetry(Record):
    at: Time
    covers: Time | None = None
    """A stall that began before this belongs to that retry, and is not counted again."""


def read_last_retry(text: str | None) -> LastRetry | None:
    return if_readable(LastRetry.model_validate_json, text)


class Judgement(Record):
    workload: str
    """As `Kind namespace/name`."""
    phase: Phase
    verdict: Verdict
    reason: str
    since: datetime | None = None
    due: datetime | None = None
    """When its first clock runs out, if it has any."""
    attempts: int = 0


class PodJudgement(Judgement):
    pod: str
    node: str | None = None


class Obstacle(Record):
    """Why a workload does not run, where no timed GPU pod says so."""

    workload: str
    reason: str


class PodsExplanation(Record):
    pods: list[PodJudgement]
    workloads: list[Judgement]
    """Kueue Workloads that have no pods."""
    held: str | None = None
    """Why no verdict is being acted on."""
    warnings: list[str] = []


class NamespaceExplanation(PodsExplanation):
    namespace: str
    obstacles: list[Obstacle] = []
    maintenance: list[WorkloadNotice] = []
    """The drains ahead, the soonest first, and then the stops of the last hour."""


class PodInitSpec(Input):
    """The input of `PodInitTimeout`. It only says where to look."""

    namespace: Name
    uid: Name
    """Of the Job or other top owner, the Kueue Workload, or the bare pod."""


class PodInitStep(Record):
    spec: PodInitSpec
    probed: list[str] = []
    """The nodes that this run has probed."""


class ProbeRequest(PodInitStep):
    node: str
    since: datetime


class ReleaseWait(PodInitStep):
    since: datetime


class PodInitStatus(Record):
    workload: str = ""
    step: str = "judging"
    phase: Phase | None = None
    verdict: Verdict = "wait"
    action: Action = "none"
    reason: str = ""
    node: str | None = None
    """The node to probe."""
    settle_seconds: float = 0
    """How long the stall must go on before it is believed."""
    probes: dict[str, str] = Field(default_factory=dict)
    """What became of each probe, by node."""
    released: bool | None = None
    """Whether the workload gave up its quota and its nodes."""

    @property
    def outcome(self) -> str:
        """How the run ended, for logs and metrics."""
        return "held" if self.step == "held" else self.action
