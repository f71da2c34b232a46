"""What runs on the machines: the installer, the reboot and the validation."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from models.values import Duration, Input, LabelKey, Text, Timeout, parse_duration

Vendor = Literal["nvidia", "amd"]


class HostPolicy(Input):
    image: str = Field(default="busybox:1.37", min_length=1)
    """Runs the host tasks. It needs `sh` and `nsenter`."""
    image_pull_secrets: list[str] = []
    """Secrets in gpurefit's namespace."""
    start_timeout: Timeout = parse_duration("10m")
    """A host task that has not started by then expires and does nothing."""


class DriverPolicy(Input):
    allowed_versions: list[Text] | None = None
    """If set, an upgrade's version must match one of these patterns, such as `580.*`."""
    version_labels: list[LabelKey] = ["nvidia.com/cuda.driver-version.full"]
    """Node labels that show the loaded version. A node with none is probed before it is cordoned."""
    installers: dict[Vendor, Annotated[list[Text], Field(min_length=1)]] = {}
    """A command for `nvidia` or `amd`, run on the host in place of ours, with the version appended."""
    install_timeout: Timeout = parse_duration("45m")
    """For the installer to finish."""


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

    @field_validator("job")
    @classmethod
    def _has_containers(cls, job: dict[str, Any] | None) -> dict[str, Any] | None:
        match job:
            case None | {"template": {"spec": {"containers": [dict(), *_]}}}:
                return job
        raise ValueError("expected a Job's spec, with template.spec.containers")
