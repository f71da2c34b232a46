"""The API server gives a long list in pages, and may forget it half way."""

import asyncio

import pytest

from kube.cluster import connect
from lab.api import ENGINE_CONFIG_MAPS
from models.cluster.base import ConfigMap
from tests.chaos.proxy import Proxy

NAMES = {f"filler-{number:03d}" for number in range(520)}


@pytest.mark.lab(nodes=0, worker=False)
def test_the_cache_reads_every_page_and_believes_no_list_that_expired(lab, tmp_path, monkeypatch):
    for name in NAMES:
        lab.api.create(ENGINE_CONFIG_MAPS, {"metadata": {"name": name, "labels": {"filler": "true"}}})

    async def follow(proxy):
        async with connect("worker") as cluster:

            def fillers():
                return {
                    each.name for each in cluster.snapshot.all(ConfigMap).values() if "filler" in each.labels
                }

            async def until(predicate):
                while not predicate():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

            assert fillers() == NAMES
            removed = []
            cluster.snapshot.observers.append(lambda old, new: new is None and removed.append(old.name))
            async with cluster.following(), asyncio.timeout(60):
                await until(lambda: proxy.watches("configmaps"))
                proxy.expires_continue_tokens = True
                proxy.break_watches("gone")
                await until(lambda: proxy.injected[410])
                # No watch shows this, so only a whole list can.
                lab.api.delete(f"{ENGINE_CONFIG_MAPS}/filler-000")
                expired = proxy.injected[410]
                await until(lambda: proxy.injected[410] > expired)
                assert (cluster.cache.fresh, fillers()) == (False, NAMES)

                proxy.expires_continue_tokens = False
                await until(lambda: cluster.cache.fresh)
                assert fillers() == NAMES - {"filler-000"}
                # The policy is on the last page, and must never have seemed deleted.
                assert [name for name in removed if name.startswith(("filler", "gpurefit"))] == ["filler-000"]

    with Proxy(lab, tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        asyncio.run(follow(proxy))
    lab.api.delete(ENGINE_CONFIG_MAPS, labelSelector="filler")
