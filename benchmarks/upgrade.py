"""Times a whole upgrade on the lab, beside the ideal: an engine that takes no time.

python -m benchmarks.upgrade --nodes 200 --parallel 20 --work 5
"""

import argparse
import asyncio
import json
import math
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median

import yaml

from benchmarks.histories import read_histories
from benchmarks.lab_fleet import Figures, add_nodes, add_work, beside_release, shared_policy, unready_work
from benchmarks.meters import Stalls, cpu_seconds, peak_mebibytes, requests
from lab import cluster, names
from lab.api import ENGINE_CONFIG_MAPS, NODES
from lab.directory import Timings, read_json_lines
from lab.instance import Lab
from lab.processes import python_module
from lab.referee.verdict import judge

VERSION = "580.65.06"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--nodes", type=int, nargs="+", default=[200], help="the first is the others' baseline"
    )
    parser.add_argument("--parallel", type=int, default=20)
    parser.add_argument(
        "--work", type=float, default=5, help="simulated seconds of install and reboot a node"
    )
    parser.add_argument("--pods", type=int, default=0, help="pods a node to evict, beside its two operands")
    parser.add_argument("--small", action="store_true", help="in place of nodes of 25 KB and pods of 10 KB")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--kill-after", type=float, help="seconds after which one worker gets SIGKILL")
    parser.add_argument("--restart", action="store_true", help="start that worker again, and time its stalls")
    parser.add_argument("--abort-after", type=float, help="seconds after which the upgrade is aborted")
    parser.add_argument("--beside-release", type=int, metavar="RUNS", help="take turns with release 0.1.0")
    options = parser.parse_args()

    if not options.small and max(options.nodes) > 1000:
        # With the lab's rare garbage collection, its control plane would need more than 24 GiB.
        os.environ.setdefault("GOGC", "150")
    if options.beside_release:
        beside_release(partial(_measure, options.nodes[0], options), options.beside_release)
        return
    baseline, *others = (_measure(nodes, options, {}) for nodes in options.nodes)
    for nodes, costs in zip(options.nodes[1:], others, strict=True):
        ratios = ", ".join(f"{name} {cost / baseline[name]:.2f}" for name, cost in costs.items())
        _say(f"{nodes} to {options.nodes[0]} nodes", f"{ratios} times as much")


def _measure(nodes: int, options: argparse.Namespace, release: Mapping[str, str]) -> Figures:
    # The ideal counts only the install and the reboot, so the machines take no other time.
    instant = {"task_start": 0, "status_lags": 0, "gpus_linger": 0, "gpus_return": 0}
    timings = Timings(install=options.work * 0.6, reboot=options.work * 0.4, **instant)
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab.start(Path(folder), nodes=0, worker=False, timings=timings) as lab,
        Stalls() if options.restart else nullcontext() as stalls,
    ):
        _prepare(lab, nodes, options)
        workers: dict[int | None, str] = {}

        def start(name: str) -> None:
            began, probed = time.monotonic(), stalls.environment if stalls and name == "worker-0" else {}
            lab.start_worker(name, environment={**release, **probed})
            workers[lab.processes.pid(name)] = name
            _say(
                "Started", f"{name} in {time.monotonic() - began:.1f} s, with {peak_mebibytes(lab, name)} MiB"
            )

        for number in range(options.workers):
            start(f"worker-{number}")
        before = {name: cpu_seconds(lab, name) for name in lab.processes.running()}
        _command(lab, release, "start", "-f", "-")
        killed_at = None
        if options.kill_after:
            time.sleep(options.kill_after)
            _say("Killed", f"worker-0, which had peaked at {peak_mebibytes(lab, 'worker-0')} MiB")
            killed_at = time.time()
            before["worker-0"] -= cpu_seconds(lab, "worker-0")
            lab.kill_worker("worker-0")
            if options.restart:
                start("worker-0")
        _until_it_ends(lab, options, partial(_command, lab, release, "abort", "bench"))
        spent = {name: cpu_seconds(lab, name) - before[name] for name in lab.processes.running()}

        _say("Worker peak memory", ", ".join(f"{peak_mebibytes(lab, name)} MiB" for name in lab.workers()))
        if stalls:
            _say("Longest stall", f"{stalls.longest:.2f} s")
        done, figures = _report_times(lab, options)
        _say("CPU a node", ", ".join(f"{name} {1000 * each / done:.0f} ms" for name, each in spent.items()))
        if options.pods:
            _say("Pods not yet back", str(unready_work(lab)))
        verbs = Counter(entry["verb"] for entry in requests(lab))
        reads = verbs["get"] + verbs["list"]
        _say("API requests a node", f"{(verbs.total() - reads) / done:.2f} writes, {reads / done:.2f} reads")
        _report_histories(lab, workers, killed_at)
        violations = judge(lab).violations
        _say("Referee", "; ".join([f"{len(violations)} violations", *map(str, violations[:5])]))
        return figures | {
            "requests a node": verbs.total() / done,
            "worker's CPU a node, ms": 1000 * sum(spent[name] for name in lab.workers()) / done,
            "whole lab's CPU a node, s": sum(spent.values()) / done,
        }


def _prepare(lab: Lab, nodes: int, options: argparse.Namespace) -> None:
    policy = shared_policy()
    policy |= {"budget": {"maxUnavailable": options.parallel, "maxParallel": options.parallel + 1}}
    # The defaults, not the lab's short timers.
    for key in ("sweepInterval", "host", "reboot", "validation", "driver", "upgrade", "drain"):
        del policy[key]
    cluster.write_policy(lab.api, yaml.safe_dump(policy))
    add_nodes(lab, nodes, real=not options.small)
    add_work(lab, nodes, options.pods, real=not options.small)
    node, pod = (
        len(json.dumps(lab.api.get(path, limit="1")["items"][0], separators=(",", ":"))) / 1000
        for path in (NODES, "/api/v1/pods")
    )
    _say("Fleet", f"{nodes} nodes of {node:.1f} KB and {nodes * (options.pods + 2)} pods of {pod:.1f} KB")


def _command(lab: Lab, release: Mapping[str, str], *arguments: str) -> None:
    subprocess.run(
        python_module("cli", "upgrade", *arguments),
        input=json.dumps({"name": "bench", "version": VERSION}).encode(),
        env={**lab.environment(), **release},
        check=True,
        stdout=subprocess.DEVNULL,
    )


def _until_it_ends(lab: Lab, options: argparse.Namespace, abort: Callable[[], None]) -> None:
    abort_at = time.monotonic() + (options.abort_after or math.inf) - (options.kill_after or 0)
    while lab.workers():
        time.sleep(1)
        if time.monotonic() >= abort_at:
            abort()
            abort_at = math.inf
        data = (lab.api.find(f"{ENGINE_CONFIG_MAPS}/{names.LEDGER}") or {}).get("data", {})
        record = json.loads(data.get("ledger.json", "{}")).get("upgrades", {}).get("bench", {})
        if ending := record.get("paused") or record.get("result", {}).get("reason"):
            _say("Ended", ending)
            return
    raise SystemExit("no worker is left")


def _report_histories(lab: Lab, workers: Mapping[int | None, str], killed_at: float | None) -> None:
    found = asyncio.run(read_histories(lab.temporal_address))
    _say("Histories", f"at most {found.most_events} events, the largest {found.largest_event / 1024:.0f} KiB")
    shares = [(name, found.steps_by_process[pid or 0]) for pid, name in workers.items()]
    _say("Activities", ", ".join(f"{name} {count}" for name, count in shares))
    _say("Steps that timed out", str(len(found.resumed_at)))
    if killed_at and (waits := [at - killed_at for at in found.resumed_at]):
        _say("After the kill", f"{len(waits)} steps resumed, in {min(waits):.2f} to {max(waits):.2f} s")


def _report_times(lab: Lab, options: argparse.Namespace) -> tuple[int, Figures]:
    """Also returns how many nodes went out of service and came back."""
    taken: dict[str, float] = {}
    returned: dict[str, float] = {}
    for change in read_json_lines(lab.directory.record):
        if change["kind"] == "node":
            name = change["facts"]["name"]
            if change["facts"]["cordoned"]:
                taken.setdefault(name, change["at"])
            elif name in taken:
                returned.setdefault(name, change["at"])
    took = max(returned.values()) - min(taken.values())
    ideal = math.ceil(len(returned) / options.parallel) * options.work
    _say(
        "Rollout",
        f"{len(returned)} nodes in {took:.1f} s, {took / ideal:.3f} times the ideal of {ideal:.0f} s",
    )
    overheads = [returned[name] - taken[name] - options.work for name in returned]
    _say("Overhead a node", f"median {median(overheads):.2f} s")
    refills = zip(sorted(returned.values()), sorted(taken.values())[options.parallel :], strict=False)
    if gaps := [cordon - freed for freed, cordon in refills]:
        _say("Place to cordon", f"median {median(gaps):.2f} s")
    return len(returned), {"overhead a node, s": median(overheads), "length over the ideal": took / ideal}


def _say(what: str, figure: str) -> None:
    print(f"{what + ':':22}{figure}", flush=True)


if __name__ == "__main__":
    main()
