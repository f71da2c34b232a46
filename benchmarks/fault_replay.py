"""Replays the InfiniteHBD fault trace on a lab during an upgrade, and counts how each fault ends.

The trace says what failed and when it was mended, not what would have mended it. Here GPU and
software faults become conditions that a reboot clears. All others last until the trace ends them;
then a simulated person clears the condition and releases the node.
"""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean

import yaml
from temporalio.client import Client, WorkflowHandle

from kube.cluster import Cluster, connect
from lab import cluster, names
from lab.api import NODES, STRATEGIC_PATCH
from lab.directory import read_json_lines
from lab.faults import PREFIX
from lab.instance import Lab
from lab.processes import python_module
from lab.referee.verdict import judge
from lab.simulator.reports import timestamp
from models import keys
from models.history import Outcome, State
from models.policy.remediation import RemediationPolicy
from worker.temporal import connect_temporal

# By words of the trace's description: the condition that a detector would raise, and its message.
CURABLE = {
    "DBE": ("SysLogsXIDError", "ErrorCode:48 Recommended Action=COMPONENT_RESET;"),
    "xid Error": ("SysLogsXIDError", "ErrorCode:119 Recommended Action=COMPONENT_RESET;"),
    "GPU Lost": ("SysLogsGPUFallenOff", "ErrorCode:79 Recommended Action=RESTART_BM;"),
    "not found": ("SysLogsGPUFallenOff", "ErrorCode:79 Recommended Action=RESTART_BM;"),
    "nvidia-smi Timeout": ("GpuDriverWatch", "Recommended Action=RESTART_BM;"),
    "device unknow": ("GpuDriverWatch", "Recommended Action=RESTART_BM;"),
    "Kernel Panic": ("KernelDeadlock", ""),
    "FS Readonly": ("ReadonlyFilesystem", ""),
    "Kubelet": ("FrequentKubeletRestart", ""),
}
OTHER = "HardwareFault"


@dataclass
class Fault:
    node: str
    start: float
    end: float
    """In days."""
    condition: str
    message: str
    ending: str | None = None


def read_trace(path: Path, nodes: int, days: float) -> list[Fault]:
    """Servers get the lab's names in order of appearance; those beyond `nodes` are left out."""
    numbers: dict[str, int] = {}
    faults, unended = [], defaultdict(list)
    for event in sorted(json.loads(path.read_text()), key=lambda event: event["event_time"]):
        number, kind = numbers.setdefault(event["node_id"], len(numbers)), event["fault_type"]
        key, day = (number, kind["Class"], kind["Desc"]), event["event_time"]
        if event["event_type"] == "fault_end":
            if unended[key]:
                unended[key].pop(0).end = min(day, days)
        elif number < nodes and day < days:
            known = next((each for words, each in CURABLE.items() if words in kind["Desc"]), None)
            faults.append(Fault(f"gpu-{number:04d}", day, days, *(known or (OTHER, kind["Desc"]))))
            unended[key].append(faults[-1])
    return faults


def scaled_policy(speed: float, max_faulty: str = "20%") -> str:
    """Windows shrink with the trace, to no less than a millisecond. Deadlines follow the lab's machines."""
    defaults, policy = RemediationPolicy(), yaml.safe_load(cluster.lab_policy())

    def scaled(window: timedelta) -> str:
        return f"{max(window.total_seconds() / speed, 0.001):.3f}s"

    policy["remediation"] |= {
        "attemptsWindow": scaled(defaults.attempts_window),
        "lemon": {"window": scaled(defaults.lemon.window)},
        "breaker": {"maxFaulty": max_faulty, "window": scaled(defaults.breaker.window)},
        "clearTimeout": "1s",
        "maxParallel": 25,
    }
    policy["remediation"]["rules"][OTHER] = {"action": "manual"}
    # A small host cannot simulate a hundred machines at work within the lab's usual deadlines.
    policy |= {"budget": {"maxUnavailable": "25%", "maxParallel": 30}, "sweepInterval": "10s"}
    for section, key in (("validation", "timeout"), ("reboot", "timeout"), ("host", "startTimeout")):
        policy[section][key] = "120s"
    policy["upgrade"] |= {"waitForSkipped": "10m", "waitForBlocked": "10m"}
    return yaml.safe_dump(policy)


class Replay:
    def __init__(
        self, lab: Lab, connected: Cluster, temporal: Client, faults: list[Fault], day: float
    ) -> None:
        self.lab, self.cluster, self.temporal, self.faults, self.day = lab, connected, temporal, faults, day
        self.interventions: Counter[str] = Counter()
        self.began = time.monotonic()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def live(self, fault: Fault) -> None:
        await self._until_day(fault.start)
        # At this speed a day is shorter than a repair, so a node's faults queue rather than merge.
        async with self._turns[fault.node]:
            earlier = {entry.token for entry in self.cluster.snapshot.nodes[fault.node].history}
            await self._post(fault, True)
            fault.ending = await self._ending(fault, earlier)
            if fault.ending.startswith("with a person"):
                await self._until_day(fault.end)
                await self._post(fault, False)
                await self._release(fault.node)

    async def attend(self, upgrade: WorkflowHandle) -> None:
        """A person who lets a storm through once the breaker has stopped it, and resumes the upgrade."""
        while True:
            await asyncio.sleep(1)
            ledger = self.cluster.ledger.cached
            if ledger.breaker:
                self.interventions["breaker resets"] += 1
                await self._set_breaker("100%")
                reset = {"breaker": None, "breaker_reset_at": datetime.now(UTC)}
                await self.cluster.ledger.change(lambda ledger, reset=reset: ledger.model_copy(update=reset))
                await self._set_breaker("20%")
            if any(record.paused for record in ledger.upgrades.values()):
                self.interventions["resumes"] += 1
                await upgrade.signal("resume")

    async def _set_breaker(self, max_faulty: str) -> None:
        await asyncio.sleep(1)
        await asyncio.to_thread(
            cluster.write_policy, self.lab.api, scaled_policy(86400 / self.day, max_faulty)
        )

    async def _until_day(self, day: float) -> None:
        await asyncio.sleep(self.began + day * self.day - time.monotonic())

    async def _post(self, fault: Fault, present: bool) -> None:
        if fault.condition == OTHER:
            value = "persistent" if present else None
            lasting = {"metadata": {"annotations": {PREFIX + "lasting-conditions": value}}}
        else:
            lasting = {}
        condition = {"type": fault.condition, "status": str(present), "message": fault.message}
        patch = lasting | {"status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]}}
        await asyncio.to_thread(self.lab.api.patch, f"{NODES}/{fault.node}/status", patch, STRATEGIC_PATCH)

    async def _ending(self, fault: Fault, earlier: set[str]) -> str:
        seen = False
        with self.cluster.cache.subscribe(fault.node) as changes:
            while True:
                node = self.cluster.snapshot.nodes[fault.node]
                seen = seen or node.has(fault.condition)
                entries = [entry for entry in node.history if entry.token not in earlier]
                if node.state == State.QUARANTINED and seen:
                    return "with a person, as a lemon" if "lemon" in node.reason else "with a person"
                for entry in entries:
                    if entry.outcome == Outcome.REPAIRED and not node.has(fault.condition):
                        return "repaired"
                    if entry.outcome in (Outcome.UPGRADED, Outcome.CLEARED) and not node.has(fault.condition):
                        return "cleared by the upgrade's reboot, and validated"
                await changes.wait()

    async def _release(self, name: str) -> None:
        request = {"node": name, "action": "release"}
        await self.temporal.execute_workflow(
            "NodeMaintenance", request, id=keys.maintenance_id(name), task_queue=keys.TASK_QUEUE
        )


async def replay(lab: Lab, faults: list[Fault], day: float, patience: float) -> str:
    """Returns how the upgrade stands."""
    async with connect("replay") as connected, connected.following():
        temporal = await connect_temporal()
        spec = {"name": "replay", "version": "580.65.06", "nodeSelector": {names.POOL: "gpu"}}
        upgrade = await temporal.start_workflow(
            "DriverUpgrade", spec, id=keys.upgrade_id("replay"), task_queue=keys.TASK_QUEUE
        )
        run = Replay(lab, connected, temporal, faults, day)
        lives = [asyncio.create_task(run.live(fault)) for fault in faults]
        ended = asyncio.create_task(upgrade.result())
        person = asyncio.create_task(run.attend(upgrade))
        await asyncio.wait([*lives, ended], timeout=patience)
        for name in sorted({fault.node for fault in faults if not fault.ending})[:10]:
            node = connected.snapshot.nodes[name]
            print(f"unfinished: {name} is {node.state or 'in service'} {node.reason}")
        status = await upgrade.query("status")
        for note in status["failed"]:
            print(f"failed: {note['node']} {note['reason']}")
        for task in (*lives, ended, person):
            if task.done() and (error := task.exception()):
                print(f"error: {error.__cause__ or error}")
            task.cancel()
        counts = ", ".join(f"{count} {kind}" for kind, count in status["counts"].items() if count)
        helped = (
            ", ".join(f"{count} {kind}" for kind, count in run.interventions.items())
            or "no resets or resumes"
        )
        return f"{status['phase']} ({counts}) after {time.monotonic() - run.began:.0f} s, with {helped}"


def report_beside_the_referee(lab: Lab) -> list[tuple[str, float, float]]:
    """The fleet report's figures, each beside the same from the referee's own watch of the nodes."""
    until = time.time()
    command = python_module("cli", "fleet", "report", "-o", "json")
    command += ["--until", datetime.fromtimestamp(until, UTC).isoformat()]
    report = json.loads(
        subprocess.run(command, env=lab.environment(), capture_output=True, check=True).stdout
    )
    out, faulty, lost, repairs = {}, {}, 0.0, []
    for entry in read_json_lines(lab.directory.record):
        if entry["kind"] == "node" and (at := entry["at"]) < until:
            name, state = entry["facts"]["name"], entry["facts"]["state"]
            if state:
                out.setdefault(name, at)
                if state == "faulty":
                    faulty.setdefault(name, at)
            else:
                lost += at - out.pop(name, at)
                repairs += [at - faulty.pop(name)] if name in faulty else []
    lost += sum(until - since for since in out.values())
    return [
        ("GPU-hours lost", report["gpuHoursLost"], lost * names.GPUS_PER_NODE / 3600),
        ("Repairs", report["repairs"], len(repairs)),
        ("Mean time to repair, in seconds", report["meanTimeToRepairSeconds"] or 0, fmean(repairs or [0])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="infinitehbd-faults.json")
    parser.add_argument("--nodes", type=int, default=400)
    parser.add_argument("--days", type=float, default=349, help="how much of the trace to replay")
    parser.add_argument("--seconds", type=float, default=150, help="how long those days take")
    parser.add_argument(
        "--patience", type=float, default=245, help="seconds after which to count, finished or not"
    )
    options = parser.parse_args()
    if min(options.nodes, options.days, options.seconds) <= 0:
        parser.error("--nodes, --days and --seconds must be positive")
    try:
        faults = read_trace(options.trace, options.nodes, options.days)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{options.trace} is not a readable fault trace: {error}")
    day = options.seconds / options.days

    with tempfile.TemporaryDirectory() as folder, Lab.start(Path(folder), nodes=options.nodes) as lab:
        cluster.write_policy(lab.api, scaled_policy(86400 / day))
        environment = lab.environment()
        os.environ.clear()
        os.environ.update(environment)
        upgrade = asyncio.run(replay(lab, faults, day, options.patience))
        verdict, figures = judge(lab), report_beside_the_referee(lab)

    print(f"{len(faults)} faults on {options.nodes} nodes; {options.days:g} days in {options.seconds:g} s")
    for ending, count in Counter(fault.ending or "UNFINISHED" for fault in faults).most_common():
        print(f"{count:6}  {ending}")
    print(f"Upgrade: {upgrade}")
    for what, reported, watched in figures:
        print(f"{what}: {reported:.6g} in the fleet report, {watched:.6g} by the referee's watch")
    print(f"Referee: {len(verdict.violations)} violations in {verdict.seen}")
    for violation in verdict.violations[:20]:
        print(f"  {violation}")
    raise SystemExit(not verdict.ok or not all(fault.ending for fault in faults))


if __name__ == "__main__":
    main()
