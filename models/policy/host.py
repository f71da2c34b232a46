"""What runs on the machines: the installer, the reboot and the validation."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from models.policy.remediation import RepairTest
from models.values import Duration, Input, LabelKey, Text, Timeout, parse_duration

Vendor = Literal["nvidia", "amd"]
BackendName = Literal["host", "nvidia", "amd"]


class HostPolicy(Input):
    image: str = Field(default="busybox:1.37", min_length=1)
    """Runs the host tasks. It needs `sh` and `nsenter`."""
    image_pull_secrets: list[str] = []
    """Secrets in gpurefit's namespace."""
    start_timeout: Timeout = parse_duration("10m")
    """A host task that has not started by then expires and does nothing."""


class DriverPolicy(Input):
    backend: Literal["auto", BackendName] = "auto"
    """What changes the driver. `auto` takes each node's GPU operator if that manages it, else `host`."""
    version_set_by: Literal["auto", "gpurefit", "git"] = "auto"
    """Who writes the version into an operator's object. `auto` is `git` if Flux or Argo CD marks it."""
    nvidia_reboot: bool = True
    """Whether a reboot follows a change through NVIDIA's operator, which can do without."""
    allowed_versions: list[Text] | None = None
    """If set, an upgrade's version must match one of these patterns, such as `580.*`."""
    version_labels: list[LabelKey] = ["nvidia.com/cuda.driver-version.full"]
    """Node labels that show the loaded version. A node with none is probed before it is cordoned."""
    installers: dict[Vendor, Annotated[list[Text], Field(min_length=1)]] = {}
    """A command for `nvidia` or `amd`, run on the host in place of ours, with the version appended."""
    install_timeout: Timeout = parse_duration("45m")
    """For the installer to finish, or the operator to load the new driver."""


class RebootPolicy(Input):
    timeout: Timeout = parse_duration("40m")
    """From the request until the node is Ready with a new boot ID."""
    pull_wait: Duration = parse_duration("5m")
    """The longest wait for image pulls in progress."""


class ValidationPolicy(Input):
    timeout: Timeout = parse_duration("15m")
    """For the driver, the GPUs and the operands to come back."""
    job: dict[str, Any] | None = None
    """The `spec` of a Job that must then succeed on the node."""
    job_timeout: Timeout = parse_duration("30m")
    """For that Job to finish."""
    tests: dict[Vendor, RepairTest] = {}
    """A test for the nodes of `nvidia` or `amd`, in place of `job`. It may be AMD's test runner."""

    def test_for(self, vendor: Vendor | None) -> RepairTest | None:
        if vendor in self.tests:
            return self.tests[vendor]
        return RepairTest(job=self.job, timeout=self.job_timeout) if self.job else None

    @field_validator("job")
    @classmethod
    def _has_containers(cls, job: dict[str, Any] | None) -> dict[str, Any] | None:
        match job:
            case None | {"template": {"spec": {"containers": [dict(), *_]}}}:
                return job
        raise ValueError("expected a Job's spec, with template.spec.containers")
