"""Times a plan, `choose`, the handover and the notices on synthetic fleets of real-sized nodes and pods."""

import argparse
import gc
import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from benchmarks.real_sized import real_sized
from models.cluster.base import KubeObject
from models.cluster.kai import KaiPodGroup
from models.cluster.node import Node
from models.cluster.pod import DisruptionBudget, Pod
from models.ledger import Claim, Ledger
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.common.collector import collector_paused
from scheduler.reports.handover import handover
from scheduler.reports.node_list import list_nodes
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.order import choose
from scheduler.tenants.notices import letters
from tests import builders
from tests.builders import NOW, Json

PODS_PER_NODE = 10
POLICY = Policy(mode="enforce")
SPEC = UpgradeSpec(name="benchmark", version="580.65.06")
_DAEMON_SETS = ("kube-proxy", "cilium", "nvidia-device-plugin", "dcgm-exporter")
_MODELS = {"Node": Node, "Pod": Pod, "PodDisruptionBudget": DisruptionBudget, "PodGroup": KaiPodGroup}
_SMALL = {"cpu": "500m", "memory": "1Gi"}


def synthetic_fleet(size: int, seed: int = 0, pods_per_node: int = PODS_PER_NODE) -> Iterator[Json]:
    """In runs of 16 nodes: KAI gangs, small Jobs, or idle GPUs. The other pods are services under budgets."""
    chance = random.Random(seed)
    services = max(size // 10, 1)
    for service in range(services):
        yield builders.disruption_budget(
            f"web-{service}", {"app": f"web-{service}"}, allowed=6, pods=40, maxUnavailable=6
        )
    for first in range(0, size, 16):
        use = ("gang", "jobs", "gang", "jobs", "idle")[first // 16 % 5]
        names = [f"gpu-{index:04}" for index in range(first, min(first + 16, size))]
        if use == "gang":
            yield builders.kai_pod_group(f"gang-{first}", minMember=len(names), queue="research")
        for name in names:
            yield real_sized(builders.node(name, labels={"example.com/rack": f"rack-{first // 16}"}))
            pods = [
                builders.pod(f"{each}-{name}", name, owner=f"DaemonSet/{each}", limits=_SMALL)
                for each in _DAEMON_SETS[: pods_per_node * 2 // 5]
            ]
            started = NOW - timedelta(minutes=chance.randrange(10_000))
            work = partial(builders.pod, on=name, started=started, limits={"cpu": "8", "memory": "64Gi"})
            if use == "gang":
                pods.append(work(f"gang-{name}", gpus=8, annotations={"pod-group-name": f"gang-{first}"}))
            elif use == "jobs":
                jobs = range(pods_per_node * 2 // 5)
                pods += [work(f"job-{index}-{name}", gpus=chance.choice((1, 2))) for index in jobs]
            while len(pods) < pods_per_node:
                app = f"web-{chance.randrange(services)}"
                labels = {"app": app, "pod-template-hash": "5d4f"}
                owner = f"ReplicaSet/{app}-5d4f"
                pods.append(
                    builders.pod(f"{app}-{len(pods)}-{name}", name, owner=owner, labels=labels, limits=_SMALL)
                )
            yield from map(real_sized, pods)


def seconds(action: Callable[[], object]) -> float:
    began = time.process_time()
    action()
    return time.process_time() - began


def parsed_fleet(size: int) -> tuple[list[KubeObject], float]:
    objects: list[KubeObject] = []
    # All of a large fleet's JSON at once would take gigabytes.
    fleet, parsing = synthetic_fleet(size), 0.0
    with collector_paused():
        while texts := list(map(json.dumps, itertools.islice(fleet, 100))):
            parsed = (_MODELS[raw["kind"]].read(raw) for raw in map(json.loads, texts))
            parsing += seconds(partial(objects.extend, parsed))
    return objects, parsing


def measure(size: int, repeats: int) -> dict[str, float]:
    objects, parsing = parsed_fleet(size)
    timings = {"parse (baseline)": parsing}
    plans = []
    for _ in range(repeats):
        # A new snapshot remembers nothing.
        snapshot = Snapshot(objects)
        gc.collect()
        plans.append(seconds(partial(plan_upgrade, snapshot, POLICY, Ledger(), SPEC, NOW)))
    timings["plan"] = statistics.median(plans)

    record = UpgradeRecord(spec=SPEC, started_at=NOW)
    names = sorted(snapshot.nodes)
    places = min(size // 10, POLICY.budget.max_parallel - 1)
    claim = Claim(uid="", token="", owner="", purpose="upgrade", since=NOW)
    for case, taken in (("choose, budget full", places), ("choose, one place and an idle node", places - 1)):
        ledger = Ledger(claims=dict.fromkeys(names[:taken], claim))
        again = partial(choose, snapshot, POLICY, ledger, record, names[taken:], NOW)
        timings[case] = statistics.median(seconds(again) for _ in range(5 * repeats))

    running = Ledger().with_upgrade(record)
    status = partial(handover, policy_error=None)
    for case, report in (("status", status), ("node list", list_nodes), ("notices to owners", letters)):
        runs = []
        for _ in range(repeats):
            look = partial(report, Snapshot(objects), POLICY, running, now=NOW)
            gc.collect()
            runs.append((seconds(look), seconds(look)))
        timings[f"{case}, first look"], timings[f"{case}, again"] = map(
            statistics.median, zip(*runs, strict=True)
        )
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="the larger fleet; the smaller is a tenth")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sizes = arguments.nodes // 10, arguments.nodes
    small, large = (measure(size, arguments.repeats) for size in sizes)
    print(f"Synthetic and real-sized, {PODS_PER_NODE} pods to a node. CPU time, median of the repeats.\n")
    print(f"| | {sizes[0]:,} nodes | {sizes[1]:,} nodes | Ratio |\n|---|---|---|---|")
    for case in small:
        cells = " | ".join(f"{timings[case] * 1000:,.1f} ms" for timings in (small, large))
        print(f"| {case} | {cells} | {large[case] / small[case]:.1f} |")


if __name__ == "__main__":
    main()
