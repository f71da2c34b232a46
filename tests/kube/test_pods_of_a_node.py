"""Listing one node's pods must not make a large cluster's API server read all of them from etcd."""

import asyncio

import pytest

from kube.api import Api
from kube.cache import Cache
from kube.credentials import Credentials
from kube.nodes import NodeStore
from lab.api import NODES
from models.cluster.node import Node
from models.cluster.pod import Pod

N0 = "gpu-0000"
pytestmark = pytest.mark.lab(nodes=1, worker=False)


def fetch_behind_the_watch(lab, monkeypatch, other_pods: int, ahead: int = 0) -> list[tuple[bool, int]]:
    """Returns whether each request was for the index, and its status."""
    monkeypatch.setenv("KUBECONFIG", str(lab.directory.kubeconfig))
    earlier = len(lab.engine_requests())

    async def fetch():
        async with Api(Credentials(None), "worker") as api:
            cache = Cache(api)
            await cache.load(Pod)
            for number in range(other_pods):
                cache.snapshot.put(Pod(name=f"other-{number}"))
            lab.pod("late", node=N0)
            node = lab.api.patch(f"{NODES}/{N0}", {"metadata": {"labels": {"changed": "yes"}}})
            cordoned = Node(name=N0, resource_version=int(node["metadata"]["resourceVersion"]) + ahead)
            return await NodeStore(api, cache).fetch_pods(N0, cordoned=cordoned)

    assert "late" in [pod.name for pod in asyncio.run(fetch())]

    def lists():
        found = [each for each in lab.engine_requests()[earlier:] if "spec.nodeName" in each["requestURI"]]
        answers = [("NotOlderThan" in each["requestURI"], each["responseStatus"]["code"]) for each in found]
        return answers if answers and answers[-1][1] == 200 else None

    return lab.wait_for(lists, "the audit log")


@pytest.mark.parametrize(("other_pods", "from_the_index"), [(0, False), (1000, True)])
def test_only_a_small_cluster_is_read_whole(lab, monkeypatch, other_pods, from_the_index):
    assert fetch_behind_the_watch(lab, monkeypatch, other_pods) == [(from_the_index, 200)]


def test_an_index_that_stays_behind_does_not_hold_the_node(lab, monkeypatch):
    *refused, last = fetch_behind_the_watch(lab, monkeypatch, 1000, ahead=10**9)
    assert (set(refused), last) == ({(True, 504)}, (False, 200))
