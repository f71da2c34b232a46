"""Changes of the ledger wake each step a bounded number of times, and the last is never missed."""

import asyncio
from contextlib import ExitStack

from kube.cache import NO_NODE, Cache
from models import keys
from models.cluster.base import ConfigMap


def ledger(version):
    return ConfigMap(name=keys.LEDGER_CONFIGMAP, namespace=keys.NAMESPACE, resource_version=version)


def test_a_burst_of_claims_wakes_the_rollout_each_time_and_a_step_seldom():
    async def burst():
        cache, seen_by_a_step = Cache(None), []
        cache.snapshot.put(ledger(0))
        with ExitStack() as stack:
            rollout, claims, step, *_ = (
                stack.enter_context(cache.subscribe(node))
                for node in (None, NO_NODE, *"abcdefghijklmnopqrst")
            )

            async def follow():
                while seen_by_a_step[-1:] != ["100"]:
                    await step.wait()
                    seen_by_a_step.append(cache.snapshot.get(ConfigMap, ledger(0).key).resource_version)

            following = asyncio.create_task(follow())
            for version in range(1, 101):
                cache.refresh(ledger(version))
                for each in (rollout, claims):
                    assert each.event.is_set()
                    each.event.clear()
                await asyncio.sleep(0)
            await asyncio.wait_for(following, 60)
        return seen_by_a_step

    assert len(asyncio.run(burst())) < 10
