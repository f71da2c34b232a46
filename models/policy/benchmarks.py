"""The benchmarks that a rollout's spec may name."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from models.policy.remediation import JobSpec
from models.values import Input, Percentage, Text, Timeout, parse_duration

Better = Literal["higher", "lower"]
Reader = Literal["json", "nccl", "dcgm"]


class Benchmark(Input):
    job: JobSpec
    """The `spec` of its Job. The result is what the first container of the first pod prints."""
    nodes: int = Field(default=1, ge=1, le=64, strict=True)
    """How many nodes one run takes. Each gets one pod."""
    reader: Reader = "json"
    """`nccl` reads nccl-tests and rccl-tests, `dcgm` reads `dcgmi diag -j`, and `json` your own program."""
    figures: list[Text] = Field(default=[], max_length=16)
    """Patterns for the figures to judge. Without any, `nccl` takes the largest size, and the others all."""
    better: Better = "higher"
    """`lower` for times, `higher` for rates."""
    tolerance: Percentage = Field(default="2%", validate_default=True)
    """How much a change may cost one node, compared with its own runs before."""
    fleet_tolerance: Percentage = Field(default="0.5%", validate_default=True)
    """How much a change may cost the measured nodes on average."""
    peer_tolerance: Percentage = Field(default="10%", validate_default=True)
    """In a test, how far a node may fall short of `expected`, or else of the nodes with the same GPUs."""
    expected: dict[Text, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """By figure or pattern, what a healthy node reaches. A test needs it to see that all nodes are slow."""
    runs: int = Field(default=3, ge=2, le=10, strict=True)
    """At least how often it runs before a change, and after it."""
    max_runs: int = Field(default=9, ge=2, le=20, strict=True)
    """At most how often on each side, while its runs are noisy or the result is in doubt."""
    timeout: Timeout = parse_duration("20m")
    """How long one run may take, with the pull of its image."""

    def suits(self, labels: Mapping[str, str]) -> bool:
        """Whether its pod's own `nodeSelector` allows a node with these labels."""
        selector = self.job["template"]["spec"].get("nodeSelector")
        return not isinstance(selector, dict) or selector.items() <= labels.items()

    @model_validator(mode="after")
    def _runs_fit(self) -> Self:
        if self.max_runs < self.runs:
            raise ValueError(f"maxRuns: {self.max_runs} is fewer than the {self.runs} runs")
        return self
