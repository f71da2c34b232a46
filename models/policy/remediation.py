"""How faulty nodes are found and repaired."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from models.incident import REMEDIES, Action, Remedy
from models.values import (
    BmcUrl,
    Duration,
    Fingerprint,
    Input,
    LabelKey,
    Name,
    NodeName,
    Share,
    Text,
    Timeout,
    parse_duration,
)

ONLY_OBSERVING = (
    "remediation is in observe mode; set `remediation.mode: enforce` and run `gpurefit policy apply -f FILE`"
)
# Repairs are counted in the node's history, which is bounded.
_MOST_COUNTED = 10


def _has_containers(job: dict[str, Any]) -> dict[str, Any]:
    """Checks the parts to which gpurefit adds its own entries. The API server judges the rest."""
    match job:
        case {"template": {"spec": {"containers": [_, *_] as containers} as pod} as template} if all(
            isinstance(container, dict) for container in containers
        ):
            pass
        case _:
            raise ValueError("expected a Job's spec, with template.spec.containers")
    metadata = _part(template, "metadata", dict)
    for parent, key, kind in (
        (metadata, "labels", dict),
        (metadata, "annotations", dict),
        (pod, "volumes", list),
        *((container, key, list) for container in containers for key in ("env", "volumeMounts")),
    ):
        _part(parent, key, kind)
    return job


def _part(parent: dict[str, Any], key: str, kind: type) -> Any:
    if parent.get(key) is None:
        # YAML reads a key with nothing under it as null.
        parent.pop(key, None)
    if not isinstance(part := parent.get(key, kind()), kind):
        raise ValueError(f"`{key}` in the Job's template must be a {'map' if kind is dict else 'list'}")
    return part


JobSpec = Annotated[dict[str, Any], AfterValidator(_has_containers)]


class Rule(Input):
    """What to do about a fault. A key that is left out keeps the value of the default table."""

    action: Action | None = None
    """The first rung of the ladder. `none` ignores the fault, and `manual` gives it to a person."""
    after: Duration | None = None
    """How long the fault must last before it counts."""
    unhealthy_when: bool | None = None
    """For a condition of your own: the status that means a fault, true unless set."""
    monitor: bool | None = None
    """It means only that the GPUs cannot be seen, so `bootGrace` applies."""
    approval: bool | None = None
    """Replaces `remediation.approval` for this fault."""
    physical_action: bool | None = None
    """After the drain, wait for a person's work on the machine and `gpurefit node approve`."""
    skip_reboot: bool | None = None
    """Only drain, reset if that is the action, and test. If the fault remains, a person gets the node."""
    reboot_timeout: Timeout | None = None
    """Replaces `reboot.timeout` for this fault."""
    test: Name | None = None
    """The entry of `remediation.tests` to pass after each rung, in place of `validation.job`."""
    recipe: Name | None = None
    """Given to that test as `GPUREFIT_RECIPE`, and to AMD's test runner as its recipe."""
    attempts: int | None = Field(default=None, ge=1, le=_MOST_COUNTED)
    """Replaces `remediation.attempts` for this fault."""
    attempts_window: Timeout | None = None
    """Replaces `remediation.attemptsWindow` for this fault."""
    message: Text | None = Field(default=None, max_length=200)
    """Added to what a person is told, such as a link to a runbook."""


class AmdRunner(Input):
    framework: Literal["RVS", "AGFHC"] = "RVS"
    """AMD's public image runs only RVS; the default table's recipes are AGFHC's."""
    recipe: Name | None = None
    """Run this, whatever recipe the fault's rule names."""
    iterations: int = Field(default=1, ge=1)
    """How many times the recipe runs."""
    stop_on_failure: bool = True
    """Whether the first failed iteration ends the test."""


class RepairTest(Input):
    job: JobSpec
    """The `spec` of a Job that must succeed on the repaired node."""
    timeout: Timeout = parse_duration("90m")
    """How long to wait for `job` to finish."""
    amd_runner: AmdRunner | None = None
    """The Job is AMD's test runner: it is given its `config.json`, and must report `TestPassed`."""


class Redfish(Input):
    secret: NodeName = "gpurefit-bmc"
    """A Secret in gpurefit's namespace with `username`, `password` and, for a private CA, `ca.crt`."""
    url: BmcUrl | None = None
    """A node's BMC or its ComputerSystem, over https; `{node}` stands for the node's name."""
    urls: dict[NodeName, BmcUrl] = {}
    """The URL of each node's BMC by node name, for nodes that `url` does not fit."""
    fingerprints: dict[NodeName, Fingerprint] = {}
    """By node name, the SHA-256 fingerprint of a BMC's certificate. That one alone is then accepted."""
    timeout: Timeout = parse_duration("3m")
    """How long to wait for the BMC to show each change of power state."""

    def url_of(self, node: str) -> str | None:
        return self.urls.get(node) or (self.url and self.url.replace("{node}", node))


class PowerCycle(Input):
    redfish: Redfish | None = None
    """Switch the machine off and on through its BMC."""
    job: JobSpec | None = None
    """For nodes with no BMC: the `spec` of a Job that restarts `$GPUREFIT_NODE` from outside."""


class Replace(Input):
    job: JobSpec | None = None
    """The `spec` of a Job that has `$GPUREFIT_NODE` replaced."""
    timeout: Timeout = parse_duration("1h")
    """How long to wait for the node to be deleted, or to come back with a new boot ID."""


class Collector(Input):
    command: list[Text] = Field(min_length=1)
    """Run as root on the host, in an empty folder. What it prints and what it leaves there are collected."""
    timeout: Timeout = parse_duration("15m")
    """After this it is stopped, and what it has written so far is collected."""


class Lemon(Input):
    incidents: int = Field(default=5, ge=1, le=_MOST_COUNTED)
    """A node or a GPU with this many incidents of any kind in the window is quarantined at its next."""
    window: Timeout = parse_duration("7d")
    """How far back they are counted. `gpurefit node release` starts the count afresh."""


class BreakerPolicy(Input):
    max_faulty: Share = "20%"
    """The breaker opens when more nodes than this fault within the window: a count or a percentage."""
    max_faulty_in_pool: Share = "50%"
    """A limit like `maxFaulty` for each of `budget.pools`: a count, or a percentage of the pool."""
    floor: int = Field(default=3, ge=0)
    """This many are always allowed, so that a small fleet or pool can still be repaired."""
    window: Timeout = parse_duration("10m")
    """How far back faults are counted."""


class AlertPolicy(Input):
    node_labels: list[LabelKey] = ["node", "Hostname", "kubernetes_node", "nodename"]
    """Alert labels that may name the node, tried in this order."""
    xid_labels: list[LabelKey] = ["xid", "err_code", "sxid"]
    """Alert labels that may hold an XID, which then chooses the rule."""
    expire_after: Timeout = parse_duration("24h")
    """An alert that is neither repeated nor resolved for this long is forgotten."""


class RemediationPolicy(Input):
    mode: Literal["observe", "enforce"] = "observe"
    """It acts only when this and the policy's own `mode` are both `enforce`."""
    rules: dict[Text, Rule] = {}
    """By fault name, pattern or `name/code`, such as `Xid79` or `AMDGPU*`. They override the defaults."""
    default_rules: bool = True
    """If false, only the faults that `rules` gives an action count."""
    ladder: list[Remedy] = list(REMEDIES)
    """The rungs that may be used. They are always climbed from the mildest."""
    approval: bool = False
    """Cordon, then wait for `gpurefit node approve` before anything else."""
    max_parallel: int = Field(default=10, ge=1, le=1000)
    """Repairs at once, inside `budget.maxParallel`."""
    attempts: int = Field(default=3, ge=1, le=_MOST_COUNTED)
    """Repairs of one fault on one node within `attemptsWindow`. The next time, a person gets the node."""
    attempts_window: Timeout = parse_duration("5h")
    """How far back those repairs are counted."""
    lemon: Lemon = Lemon()
    breaker: BreakerPolicy = BreakerPolicy()
    boot_grace: Duration = parse_duration("15m")
    """After a node joins or boots, how long its monitors may be unreachable while its driver loads."""
    clear_timeout: Timeout = parse_duration("5m")
    """After a rung, for the detector to withdraw the fault."""
    reset_timeout: Timeout = parse_duration("5m")
    """How long to wait for a GPU reset to finish."""
    expected_faults: list[Text] = ["NotReady", "MissingGPU", "NvidiaDeviceCountMismatch", "GPUMissing"]
    """Patterns of faults that an upgrade may itself cause, beside the monitors'. It keeps such a node."""
    unsupported_devices: list[Text] = ["75a8", "75b8", "7551"]
    """PCI device IDs whose faults go straight to a person: by default MI350P and Radeon AI PRO."""
    tests: dict[Name, RepairTest] = {}
    """Test Jobs by name. The default rules for AMD's conditions use the one named `amd`, if there is one."""
    failed_job_ttl: Duration = parse_duration("24h")
    """How long a repair's failed Jobs and their pods are kept."""
    evidence_timeout: Timeout = parse_duration("2m")
    """How long to wait for the kernel log to be read. After that, the repair goes on without it."""
    evidence_ttl: Timeout = parse_duration("7d")
    """How long evidence is kept, or longer while its node is still out of service for that incident."""
    power_cycle: PowerCycle = PowerCycle()
    replace: Replace = Replace()
    alerts: AlertPolicy = AlertPolicy()
    collectors: dict[Literal["nvidia", "amd"], Collector] = {}
    """For `nvidia` or `amd`, the vendor's tool whose output `gpurefit node evidence` adds to its archive."""

    @model_validator(mode="after")
    def _tests_exist(self) -> Self:
        for name, rule in self.rules.items():
            if rule.test and rule.test not in self.tests:
                raise ValueError(f"rule {name[:70]!r} names test {rule.test}, which is not among `tests`")
        return self
