"""Which of the policy's repeating tests are due."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from models import keys
from models.ledger import Ledger
from models.policy import Policy
from models.upgrade import UpgradeSpec
from scheduler.fleet.gates import rollouts_halted


def scheduled_tests(policy: Policy) -> Iterator[tuple[UpgradeSpec, timedelta]]:
    for key, test in policy.testing.schedules.items():
        spec = UpgradeSpec(
            name=keys.SCHEDULED + key,
            action="test",
            benchmarks=test.benchmarks,
            node_selector=test.node_selector,
            max_unavailable=test.max_unavailable,
            deadline=test.deadline,
        )
        yield spec, test.every


def due_tests(policy: Policy, ledger: Ledger, now: datetime) -> Iterator[UpgradeSpec]:
    for spec, every in () if rollouts_halted(policy, ledger) else scheduled_tests(policy):
        last = ledger.upgrades.get(spec.name)
        if last is None or (last.result and now >= last.started_at + every):
            yield spec
