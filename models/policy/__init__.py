"""The policy: everything the engine may do. Every key has a default."""

from typing import Literal, Self

from pydantic import model_validator

from models.policy.benchmarks import Benchmark
from models.policy.budget import BudgetPolicy
from models.policy.drain import DrainPolicy
from models.policy.host import DriverPolicy, HostPolicy, RebootPolicy, ValidationPolicy
from models.policy.notify import NotifyPolicy
from models.policy.pod_init import PodInitPolicy
from models.policy.record import RecordPolicy
from models.policy.remediation import RemediationPolicy
from models.policy.scheduling import SchedulingPolicy
from models.policy.soak import SoakPolicy
from models.policy.steps import Steps
from models.policy.testing import TestingPolicy
from models.policy.upgrade import UpgradePolicy
from models.values import BenchmarkName, ClusterName, Input, Labels, Timeout, parse_duration

OBSERVING = (
    "the policy is in observe mode, which refuses every disruption; "
    "set `mode: enforce` and run `gpurefit policy apply -f FILE`"
)


class Scope(Input):
    node_selector: Labels = {}
    """Only GPU nodes with these labels are counted or touched."""


class Policy(Input):
    mode: Literal["observe", "enforce"] = "observe"
    """`observe` reports and refuses every disruption; `enforce` acts."""
    cluster_name: ClusterName = ""
    """What webhooks, pages and reports call this cluster."""
    scope: Scope = Scope()
    budget: BudgetPolicy = BudgetPolicy()
    scheduling: SchedulingPolicy = SchedulingPolicy()
    drain: DrainPolicy = DrainPolicy()
    upgrade: UpgradePolicy = UpgradePolicy()
    soak: SoakPolicy = SoakPolicy()
    driver: DriverPolicy = DriverPolicy()
    steps: Steps = {}
    """By name, what a rollout may change beside the driver. `kernel: {}` allows the built-in one."""
    benchmarks: dict[BenchmarkName, Benchmark] = {}
    """By name, what a rollout may measure."""
    testing: TestingPolicy = TestingPolicy()
    host: HostPolicy = HostPolicy()
    reboot: RebootPolicy = RebootPolicy()
    validation: ValidationPolicy = ValidationPolicy()
    remediation: RemediationPolicy = RemediationPolicy()
    pod_init: PodInitPolicy = PodInitPolicy()
    notify: NotifyPolicy = NotifyPolicy()
    record: RecordPolicy = RecordPolicy()
    sweep_interval: Timeout = parse_duration("30s")
    """How often claims are checked for an owner that was terminated."""

    @model_validator(mode="after")
    def _tests_can_run(self) -> Self:
        testing = self.testing
        uses = [("newNodes", testing.new_nodes, 1), ("repairedNodes", testing.repaired_nodes, 1)]
        uses += [(f"schedules.{name}", each.benchmarks, 2) for name, each in testing.schedules.items()]
        for key, names, most in uses:
            for name in names:
                if name not in self.benchmarks:
                    raise ValueError(f"testing.{key}: `benchmarks` defines no {name}")
                if (size := self.benchmarks[name].nodes) > most:
                    raise ValueError(f"testing.{key}: {name} takes {size} nodes, and the most here is {most}")
        return self
