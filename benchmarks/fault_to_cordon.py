"""Times a fault condition until its node's cordon: for gpurefit, and for a bare watch-and-patch loop.

Both run as a process of their own against the same lab, and are timed by the same watch, from just
before the condition is sent. Repairs wait for approval, so that their work does not load the lab's
small control plane, and the breaker is wide open.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import yaml

from benchmarks.lab_fleet import Figures, add_nodes, beside_release, shared_policy
from kube.api import Api
from kube.credentials import Credentials
from lab import cluster
from lab.api import NODES, Object
from lab.directory import LabDirectory
from lab.instance import Lab
from lab.simulator.client import AsyncApi
from lab.simulator.reports import fallen_off_the_bus

PAUSE_SECONDS = 0.3
SETTLE_SECONDS = 5


def bare_loop(environment: dict[str, str], ready: Event) -> None:
    """The least that can be done: no cache, no rules, no condition on the write."""

    async def run() -> None:
        async with Api(Credentials(None), "bare") as api, asyncio.TaskGroup() as patches:
            version = (await api.get(NODES, limit="1"))["metadata"]["resourceVersion"]
            done = set()
            ready.set()
            while True:
                async with api.watch(NODES, version) as events:
                    async for event in events:
                        node, version = event["object"], event["object"]["metadata"]["resourceVersion"]
                        name = node["metadata"].get("name")
                        if event["type"] == "MODIFIED" and name not in done and _faulty(node):
                            done.add(name)
                            path = f"{NODES}/{name}"
                            patches.create_task(api.patch(path, {"spec": {"unschedulable": True}}))

    os.environ.clear()
    os.environ.update(environment)
    asyncio.run(run())


def _faulty(node: Object) -> bool:
    return any(each["type"] == "SysLogsXIDError" for each in node["status"].get("conditions", ()))


async def measure(directory: LabDirectory, singles: Sequence[Object], burst: Sequence[Object]) -> list[float]:
    """The seconds that each single fault took, and last the whole burst."""
    api = AsyncApi(directory)
    cordoned = {node["metadata"]["name"]: asyncio.Event() for node in (*singles, *burst)}
    version = (await api.get(f"{NODES}?limit=1"))["metadata"]["resourceVersion"]

    async def watch() -> None:
        async for event in api.watch(NODES, version):
            name = event["object"]["metadata"].get("name")
            if name in cordoned and event["object"]["spec"].get("unschedulable"):
                cordoned[name].set()

    async def fault(node: Object) -> None:
        name, patch = node["metadata"]["name"], {"status": {"conditions": [fallen_off_the_bus()]}}
        await api.patch_status(f"{NODES}/{name}", node["metadata"]["uid"], patch)
        await cordoned[name].wait()

    watching, seconds = asyncio.create_task(watch()), []
    try:
        for nodes in (*([node] for node in singles), burst):
            # Opens the connections, which is no part of either's time.
            await asyncio.gather(*(api.get("/version") for _ in nodes))
            await asyncio.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            await asyncio.wait_for(asyncio.gather(*map(fault, nodes)), 60)
            seconds.append(time.perf_counter() - began)
    finally:
        watching.cancel()
        await api._session.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=100, help="single faults, one at a time")
    parser.add_argument("--burst", type=int, default=100, help="faults at once")
    parser.add_argument("--small", action="store_true", help="in place of nodes of 25 KB and pods of 10 KB")
    parser.add_argument("--beside-release", type=int, metavar="RUNS", help="take turns with release 0.1.0")
    options = parser.parse_args()
    if options.faults < 2 or options.burst < 1 or 2 * (options.faults + options.burst) > options.nodes:
        parser.error("needs at least 2 faults, a burst of 1, and twice their sum in nodes")
    if options.beside_release:
        beside_release(partial(_compare, options), options.beside_release)
    else:
        _compare(options, {})


def _compare(options: argparse.Namespace, release: Mapping[str, str]) -> Figures:
    each = options.faults + options.burst
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab.start(Path(folder), nodes=0, worker=False) as lab,
    ):
        add_nodes(lab, options.nodes, real=not options.small)
        policy = shared_policy() | {"sweepInterval": "30s"}
        policy["remediation"] |= {"approval": True, "breaker": {"maxFaulty": "100%"}}
        cluster.write_policy(lab.api, yaml.safe_dump(policy))
        nodes = lab.api.items(NODES)

        def timed(first: int) -> list[float]:
            time.sleep(SETTLE_SECONDS)
            split = first + options.faults
            return asyncio.run(measure(lab.directory, nodes[first:split], nodes[split : first + each]))

        context = multiprocessing.get_context("spawn")
        ready = context.Event()
        environment = lab.environment() | {"KUBECONFIG": str(lab.directory.worker_kubeconfig)}
        loop = context.Process(target=bare_loop, args=(environment, ready), daemon=True)
        loop.start()
        try:
            ready.wait(60)
            results = {"bare loop": timed(0)}
        finally:
            loop.kill()
        lab.start_worker(environment=release)
        results["gpurefit"] = timed(each)

    print(f"{options.nodes} nodes, {options.faults} single faults, a burst of {options.burst}")
    print(f"{'':10} {'median':>9} {'p99':>9} {'burst':>9}")
    medians = {}
    for name, (*singles, burst) in results.items():
        medians[name], p99 = (
            statistics.median(singles),
            statistics.quantiles(singles, n=100, method="inclusive")[-1],
        )
        print(f"{name:10} {medians[name] * 1000:6.1f} ms {p99 * 1000:6.1f} ms {burst:7.2f} s")
    print(f"gpurefit's median is {medians['gpurefit'] / medians['bare loop']:.1f} times the bare loop's")
    return {
        "fault to cordon, ms": 1000 * medians["gpurefit"],
        "the bare loop's, ms": 1000 * medians["bare loop"],
        "a burst, s": results["gpurefit"][-1],
    }


if __name__ == "__main__":
    main()
