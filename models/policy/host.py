"""What runs on the machines: the installer, the reboot and the validation."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from models.cluster.quantity import quantity
from models.policy.remediation import JobSpec, RepairTest
from models.values import ClassName, Duration, Input, LabelKey, Text, Timeout, parse_duration

Vendor = Literal["nvidia", "amd"]
BackendName = Literal["host", "nvidia", "amd"]


def _amount(text: str) -> str:
    if quantity(text) is None:
        raise ValueError(f"{text[:40]!r} is not an amount such as 100m, 64Mi or 2Gi")
    return text


Amount = Annotated[Text, AfterValidator(_amount)]
Resource = Literal["cpu", "memory", "ephemeral-storage"]


class TaskResources(Input):
    requests: dict[Resource, Amount] = {"cpu": "10m", "memory": "32Mi"}
    """What a host task's pod requests: `cpu`, `memory` and `ephemeral-storage`."""
    limits: dict[Resource, Amount] = {}
    """Its limits, which a ResourceQuota may demand. An installer runs outside the pod, and outside them."""

    @model_validator(mode="after")
    def _requests_within_limits(self) -> Self:
        for name, limit in self.limits.items():
            if (quantity(self.requests.get(name, "0")) or 0) > (quantity(limit) or 0):
                raise ValueError(f"the {name} request {self.requests[name]} is above its limit {limit}")
        return self


class HostPolicy(Input):
    image: str = Field(default="busybox:1.37", min_length=1)
    """Runs the host tasks. It needs `sh` and `nsenter`."""
    image_pull_secrets: list[str] = []
    """Secrets in gpurefit's namespace."""
    start_timeout: Timeout = parse_duration("10m")
    """A host task that has not started by then expires and does nothing."""
    priority_class_name: ClassName = "system-node-critical"
    """Under node pressure, the kubelet rejects or evicts every pod that lacks a `system-` class."""
    resources: TaskResources = TaskResources()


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
    """How long the installer may run, or the operator take to load the driver. The download gets as long."""
    min_free_disk: Amount = "2Gi"
    """The space that `/usr` and `/var` must have free before the `host` back end cordons a node."""


class RebootPolicy(Input):
    timeout: Timeout = parse_duration("40m")
    """From the request until the node is Ready with a new boot ID."""
    pull_wait: Duration = parse_duration("5m")
    """The longest wait for image pulls in progress."""


class ValidationPolicy(Input):
    timeout: Timeout = parse_duration("15m")
    """How long to wait for the driver, the GPUs and the operands to come back."""
    job: JobSpec | None = None
    """The `spec` of a Job that must then succeed on the node."""
    job_timeout: Timeout = parse_duration("30m")
    """How long to wait for `job` to finish."""
    tests: dict[Vendor, RepairTest] = {}
    """A test for the nodes of `nvidia` or `amd`, in place of `job`. It may be AMD's test runner."""

    def test_for(self, vendor: Vendor | None) -> RepairTest | None:
        if vendor in self.tests:
            return self.tests[vendor]
        return RepairTest(job=self.job, timeout=self.job_timeout) if self.job else None
