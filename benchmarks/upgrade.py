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
from pathlib import Path
from statistics import median

import yaml
from temporalio.client import Client

from lab import cluster, names
from lab.api import ENGINE_CONFIG_MAPS
from lab.directory import Timings, read_json_lines
from lab.instance import Lab
from lab.referee.verdict import judge

VERSION = "580.65.06"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--parallel", type=int, default=20)
    parser.add_argument(
        "--work", type=float, default=5, help="simulated seconds of install and reboot a node"
    )
    parser.add_argument("--pods", type=int, default=0, help="pods a node to evict, beside its two operands")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    timings = Timings(install=options.work * 0.6, reboot=options.work * 0.4)
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab.start(Path(folder), nodes=options.nodes, worker=False, timings=timings) as lab,
    ):
        _prepare(lab, options)
        workers = [f"worker-{number}" for number in range(options.workers)]
        for name in workers:
            lab.start_worker(name)
        before = _cpu_seconds(lab)
        _upgrade(lab)
        spent = {name: seconds - before[name] for name, seconds in _cpu_seconds(lab).items()}

        _report_times(lab, options)
        _report_requests(lab, options.nodes)
        print(
            "CPU a node:         "
            + ", ".join(f"{name} {1000 * spent[name] / options.nodes:.0f} ms" for name in spent)
        )
        print("Worker peak memory: " + ", ".join(f"{_peak_mebibytes(lab, name)} MiB" for name in workers))
        asyncio.run(_report_histories(lab))
        print(f"Referee:            {len(judge(lab).violations)} violations")


def _prepare(lab: Lab, options: argparse.Namespace) -> None:
    policy = yaml.safe_load(cluster.lab_policy())
    policy |= {"budget": {"maxUnavailable": options.parallel, "maxParallel": options.parallel + 1}}
    # The defaults, not the lab's short timers.
    for key in ("sweepInterval", "host", "reboot", "validation", "driver"):
        del policy[key]
    policy["drain"] = {"ownerlessPods": "evict"}
    cluster.write_policy(lab.api, yaml.safe_dump(policy))
    cluster.create_namespace(lab.api, "work")
    container = {"name": "main", "image": "lab.invalid/work", "resources": {"limits": {names.GPU: "1"}}}
    for number in range(options.nodes * options.pods):
        spec = {"nodeName": f"gpu-{number % options.nodes:04d}", "containers": [container]}
        lab.api.create("/api/v1/namespaces/work/pods", {"metadata": {"name": f"work-{number}"}, "spec": spec})
    lab.simulator.catch_up()


def _upgrade(lab: Lab) -> None:
    spec = json.dumps({"name": "bench", "version": VERSION})
    where = ["--task-queue", "gpurefit", "--type", "DriverUpgrade", "--workflow-id", "upgrade/bench"]
    start = [str(lab.directory.bin / "temporal"), "workflow", "start", *where, "--input", spec]
    subprocess.run(start, env=lab.environment(), check=True, capture_output=True)
    while True:
        time.sleep(1)
        data = (lab.api.find(f"{ENGINE_CONFIG_MAPS}/{names.LEDGER}") or {}).get("data", {})
        record = json.loads(data.get("ledger.json", "{}")).get("upgrades", {}).get("bench", {})
        if ending := record.get("paused") or record.get("result", {}).get("reason"):
            print(f"Ended:              {ending}")
            return


def _report_times(lab: Lab, options: argparse.Namespace) -> None:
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
    ideal = math.ceil(options.nodes / options.parallel) * options.work
    print(f"Rollout:            {took:.1f} s, {took / ideal:.2f} times the ideal of {ideal:.0f} s")
    overheads = [returned[name] - taken[name] - options.work for name in returned]
    print(f"Overhead a node:    median {median(overheads):.2f} s")
    refills = zip(sorted(returned.values()), sorted(taken.values())[options.parallel :], strict=False)
    if gaps := [cordon - freed for freed, cordon in refills]:
        print(f"Place to cordon:    median {median(gaps):.2f} s")


def _report_requests(lab: Lab, nodes: int) -> None:
    verbs = Counter(
        entry["verb"]
        for entry in read_json_lines(lab.directory.audit_log)
        if entry.get("userAgent", "").endswith("(worker)")
    )
    reads = verbs["get"] + verbs["list"]
    writes = verbs.total() - reads - verbs["watch"]
    print(f"API requests:       {writes / nodes:.1f} writes and {reads / nodes:.1f} reads a node")


async def _report_histories(lab: Lab) -> None:
    client = await Client.connect(lab.temporal_address)
    longest = largest = 0
    async for run in client.list_workflows("WorkflowType = 'DriverUpgrade'"):
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        longest = max(longest, len(history.events))
        largest = max(largest, *(event.ByteSize() for event in history.events))
    print(f"Upgrade's history:  at most {longest} events a run, the largest {largest / 1024:.0f} KiB")


def _cpu_seconds(lab: Lab) -> dict[str, float]:
    def of(name: str) -> float:
        fields = Path(f"/proc/{lab.processes.pid(name)}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    return {name: of(name) for name in sorted(lab.processes.running())}


def _peak_mebibytes(lab: Lab, name: str) -> int:
    status = Path(f"/proc/{lab.processes.pid(name)}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


if __name__ == "__main__":
    main()
