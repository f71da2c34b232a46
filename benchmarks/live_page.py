"""Times a change of a node until a real browser shows it, and measures what an open page costs.

The nodes and their pods are bare objects on a real API server, with no controller or simulator behind them.
A rollout is under way in the ledger, so that each look also assesses it.
"""

import argparse
import gzip
import itertools
import random
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.meters import cpu_seconds, peak_mebibytes
from lab import cluster, names
from lab.api import ENGINE_CONFIG_MAPS, NODES
from lab.instance import Lab
from models.ledger import Ledger
from models.stored import write_ledger
from models.upgrade import UpgradeRecord, UpgradeSpec
from tests.harness.browser import Browser, chromium

NEW = "580.65.06"
_PODS = "/api/v1/namespaces/ml/pods"
# It answers with the time of the first frame after the tile has changed.
_AWAIT_TILE = """
const [node, tone, answer] = arguments;
const check = () => document.querySelector(`.tile.${tone}[href="/nodes/${node}"]`)
  ? requestAnimationFrame(() => setTimeout(() => answer(Date.now())))
  : setTimeout(check, 10);
check();
"""


def build_fleet(lab: Lab, nodes: int, per_rack: int) -> None:
    lab.processes.stop("simulator", "kube-controller-manager", "kube-scheduler", "temporal")
    chance = random.Random(0)
    upgraded = [index < nodes * 0.4 or chance.random() < 0.05 for index in range(nodes)]

    def add(index: int) -> None:
        labels = {names.RACK: f"rack-{index // per_rack:03d}", names.GPU_PRESENT: "true"}
        labels["nvidia.com/cuda.driver-version.full"] = NEW if upgraded[index] else names.INITIAL_DRIVER
        node = cluster.node_manifest(index, labels=labels)
        room = {names.GPU: "8", "cpu": "128", "memory": "1024Gi", "pods": "110"}
        ready = {"type": "Ready", "status": "Unknown" if index % 997 == 500 else "True"}
        node["status"] = {"capacity": room, "allocatable": room, "conditions": [ready]}
        made = lab.api.create(NODES, node)["metadata"]["name"]
        # Admission taints a new node as not ready, and no controller is left to lift that.
        lab.api.patch(f"{NODES}/{made}", {"spec": {"taints": None}})
        if index % 4:
            owner = {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": made,
                "uid": made,
                "controller": True,
            }
            work = {"name": "main", "image": "lab.invalid/work", "resources": {"limits": {names.GPU: "4"}}}
            pod = {"metadata": {"name": made, "ownerReferences": [owner]}}
            lab.api.create(_PODS, pod | {"spec": {"nodeName": made, "containers": [work]}})

    cluster.create_namespace(lab.api, "ml")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(nodes)))
    record = UpgradeRecord(spec=UpgradeSpec(name="q1", version=NEW), started_at=datetime.now(UTC))
    data = write_ledger(Ledger(upgrades={"q1": record}), None)
    lab.api.create(ENGINE_CONFIG_MAPS, {"metadata": {"name": names.LEDGER}, "data": data})


def latencies(lab: Lab, browser: Browser, nodes: int, changes: int) -> list[float]:
    seconds, chance = [], random.Random(1)
    for index in chance.sample([each for each in range(nodes) if each % 997 != 500], changes):
        time.sleep(chance.random())
        began, name = time.time(), f"gpu-{index:04d}"
        lab.api.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
        seconds.append(browser.execute_async_script(_AWAIT_TILE, name, "absent") / 1000 - began)
    return seconds


@contextmanager
def churn(lab: Lab, nodes: int) -> Iterator[None]:
    """Ten pods change a second, so that the server never finds its last look still good."""
    enough = threading.Event()

    def touch() -> None:
        for index in itertools.cycle(each for each in range(nodes) if each % 4):
            change = {"metadata": {"annotations": {"touched": str(time.time())}}}
            lab.api.patch(f"{_PODS}/gpu-{index:04d}", change)
            if enough.wait(0.1):
                return

    with ThreadPoolExecutor(1) as pool:
        touching = pool.submit(touch)
        try:
            yield
        finally:
            enough.set()
        touching.result()


def cores(lab: Lab, meanwhile: Callable[[], object]) -> float:
    began, used = time.monotonic(), cpu_seconds(lab, "ui")
    meanwhile()
    return (cpu_seconds(lab, "ui") - used) / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--per-rack", type=int, default=16)
    parser.add_argument("--changes", type=int, default=40)
    options = parser.parse_args()
    if not 1 <= options.changes <= options.nodes // 2 or options.per_rack < 1:
        parser.error("needs at least 1 change, twice as many nodes, and 1 node to a rack")

    with (
        tempfile.TemporaryDirectory() as folder,
        Lab.start(Path(folder), nodes=0, worker=False) as lab,
        chromium() as browser,
    ):
        build_fleet(lab, options.nodes, options.per_rack)
        began = time.monotonic()
        address = lab.start_ui()
        ready = time.monotonic() - began
        unwatched = cores(lab, lambda: time.sleep(10))
        browser.screen(1920, 1080)
        browser.get(address)
        loaded = browser.js("performance.getEntriesByType('navigation')[0].duration")
        quiet = cores(lab, lambda: time.sleep(10))
        seconds: list[float] = []
        with churn(lab, options.nodes):
            busy = cores(lab, lambda: seconds.extend(latencies(lab, browser, options.nodes, options.changes)))
        update = browser.js("performance.getEntriesByName('update')[0].duration")
        elements = browser.js("document.querySelectorAll('*').length")
        with urllib.request.urlopen(
            urllib.request.Request(address, headers={"Accept-Encoding": "gzip"})
        ) as reply:
            sent = reply.read()
        used = cpu_seconds(lab, "ui")
        browser.get(f"{address}/rollouts/q1")
        lab.processes.wait_until(lambda: browser.each("article"), "the report was shown", needs=["ui"])
        report = cpu_seconds(lab, "ui") - used
        memory = peak_mebibytes(lab, "ui")

    print(f"{options.nodes} nodes in racks of {options.per_rack}, {options.changes} changes")
    print(f"Change to screen: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")
    print(f"Server: ready after {ready:.1f} s, at most {memory} MiB")
    print(f"Its cores: {unwatched:.2f} unwatched, {quiet:.2f} with a page open, {busy:.2f} under changes")
    print(
        f"Page: {len(gzip.decompress(sent)) // 1024} KiB, {len(sent) // 1024} KiB sent, {elements} elements"
    )
    print(f"The rollout's report: {report:.1f} s of the server's CPU")
    print(f"Browser: loads it in {loaded:.0f} ms; its last update took {update:.0f} ms of script")


if __name__ == "__main__":
    main()
