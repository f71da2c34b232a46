"""Which of the policy's repeating tests are due."""

from collections.abc import Iterator
from datetime import datetime

from models.ledger import Ledger
from models.policy import Policy
from models.upgrade import UpgradeSpec
from scheduler.fleet.gates import rollouts_halted


def due_tests(policy: Policy, ledger: Ledger, now: datetime) -> Iterator[UpgradeSpec]:
    for key, test in () if rollouts_halted(policy, ledger) else policy.testing.schedules.items():
        name = f"scheduled-{key}"
        last = ledger.upgrades.get(name)
        if last is None or (last.result and now >= last.started_at + test.every):
            yield UpgradeSpec(
                name=name,
                action="test",
                benchmarks=test.benchmarks,
                node_selector=test.node_selector,
                max_unavailable=test.max_unavailable,
                deadline=test.deadline,
            )
