"""Makes the checks of a soak that are due, and stores them in the rollout's record."""

import asyncio

from activities.base import now
from activities.rollout.prometheus import ask
from kube.cache import NO_NODE
from kube.cluster import Cluster
from models.ledger import Ledger
from scheduler.fleet.gates import may_write
from scheduler.rollout.soak import checked
from scheduler.rollout.state import Rollout


async def check_soak(cluster: Cluster, rollout: Rollout) -> None:
    """Gives up as soon as the record or the policy changes, so that no command waits for Prometheus."""
    policy, record, due, asked_at = cluster.policy, rollout.record, rollout.soak_due, now()
    if not (due and due.settings == policy.soak and policy.soak.prometheus and may_write(policy)):
        return

    def is_current(ledger: Ledger) -> bool:
        return ledger.upgrades.get(record.spec.name) == record and cluster.policy == policy

    queries = {name: policy.soak.queries[name] for name in due.queries}
    with cluster.cache.subscribe(NO_NODE) as changes:
        asking = asyncio.create_task(ask(cluster.api, policy.soak.prometheus, queries))
        asking.add_done_callback(lambda _: changes.event.set())
        try:
            while not asking.done():
                if not is_current(cluster.ledger.cached):
                    return
                await changes.wait()
        finally:
            asking.cancel()
    others = [*rollout.nodes["waiting"], *rollout.nodes["blocked"]]
    after = checked(cluster.snapshot, record, due, others, asking.result(), asked_at)
    # Of two workers that asked at once, only the first counts.
    await cluster.ledger.change(lambda ledger: ledger.with_upgrade(after) if is_current(ledger) else ledger)
