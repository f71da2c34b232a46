"""Times `fleet report` on a year of a large fleet, and checks its figures against the fault trace.

Node n has the faults of the trace's server n mod 400, and is out from a fault's start to its end. Each node
also has some rollouts of 20 minutes. The API server is real. No worker runs: the operations are made here,
by the journal's own functions, and the expected figures straight from the trace.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean, median

from lab import cluster, names
from lab.api import NODES
from lab.instance import Lab
from lab.processes import python_module
from models import keys
from models.cluster.node import Node
from models.gpu import Culprit, Gpu
from models.history import HistoryEntry, append_history
from models.incident import Finding, Incident
from models.ledger import Claim, Ledger
from models.node_change import NodeChange
from models.operation import JobInterrupted, Operation, read_journal
from models.policy import Policy
from models.signature import Signature
from models.snapshot import Snapshot
from scheduler.record.journal import journaled
from scheduler.record.objects import manifest

SERVERS, DAYS, GPUS = 400, 350, 8
ROLLOUT_DAYS = 20 / 1440
STEPS = ("draining", "installing", "rebooting", "validating")
Span = tuple[float, float, list[str]]
"""In days, with the faults."""


def read_spans(path: Path) -> list[list[Span]]:
    """For each server, the times in which it had a fault. Faults that overlap make one."""
    spans, active = defaultdict(list), Counter()
    for event in sorted(json.loads(path.read_text()), key=lambda event: event["event_time"]):
        server, day, name = event["node_id"], event["event_time"], event["fault_type"]["Desc"]
        if event["event_type"] == "fault_start":
            if not active[server]:
                spans[server].append([day, day, []])
            spans[server][-1][2] += [name] * (name not in spans[server][-1][2])
            active[server] += 1
        elif active[server]:
            spans[server][-1][1] = day
            active[server] -= 1
    return [[*map(tuple, each)] for each in spans.values()] + [[]] * (SERVERS - len(spans))


def year_of(faults: list[Span], index: int, rollouts: int) -> list[Span]:
    """A rollout skips a node that is out."""
    starts = [(turn + 0.5) * DAYS / rollouts + index % 100 / 100 for turn in range(rollouts)]
    clear = [day for day in starts if all(day + ROLLOUT_DAYS < one[0] or one[1] < day for one in faults)]
    return sorted(faults + [(day, day + ROLLOUT_DAYS, []) for day in clear])


def expected(years: list[list[Span]]) -> dict[str, object]:
    """With no code of the product."""
    spans = [span for year in years for span in year]
    return {
        "gpuHoursLost": sum((end - start) * 24 * GPUS for start, end, _ in spans),
        "meanTimeToRepairSeconds": fmean((end - start) * 86400 for start, end, faults in spans if faults),
        "faults": dict(Counter(name for _, _, faults in spans for name in faults)),
        "offenders": sum(sum(bool(faults) for _, _, faults in year) > 1 for year in years),
    }


def operation_of(node: Node, span: Span, began: datetime) -> Operation:
    start, end, faults = began + timedelta(days=span[0]), began + timedelta(days=span[1]), span[2]
    goal, rollout = (None, None) if faults else ("580.65.06", f"q{span[0] // 30:.0f}")
    facts = {"token": f"{hash((node.name, start)) % 16**16:016x}", "owner": "workflow", "since": start}
    facts |= {"purpose": "repair" if faults else "upgrade", "upgrade": rollout}
    marks = {
        keys.TOKEN: facts["token"],
        keys.CLAIM: Claim(**facts, uid=node.uid, version=goal).model_dump_json(),
    }
    if faults:
        gpu = Gpu(
            index=3, pci="0000:3b:00", uuid=f"GPU-{node.uid}", serial=node.uid[:13], model="NVIDIA H100"
        )
        findings, culprits = [Finding(name=name) for name in faults], [Culprit(gpu=gpu, faults=faults)]
        incident = Incident(id="i", boot_id="b", since=start, faults=findings, culprits=culprits)
        marks[keys.INCIDENT] = incident.model_dump_json()
    outcome = "repaired" if faults else "upgraded"
    ended = HistoryEntry(
        **facts, at=end, outcome=outcome, reason="it is validated", previous="570", version=goal
    )
    command = None if faults else Signature(by="sre", reason="the quarter's driver").on("start", start)
    changes = [NodeChange({keys.STATE: state}, marks, command=command) for state in STEPS]
    changes.append(NodeChange({keys.STATE: None}, {keys.HISTORY: append_history(None, ended)}))
    for turn, change in enumerate(changes):
        at = start + (end - start) * turn / len(STEPS)
        node = journaled(_EMPTY, _POLICY, _LEDGER, node, change, at).applied_to(node)
    [operation] = read_journal(node.annotations[keys.JOURNAL])
    job = {"job": f"team/train-{operation.id}", "kind": "Job", "owner": "team", "effect": "stops", "pods": 1}
    operation.jobs = [
        JobInterrupted(**job, nodes=[node.name], gpus=8, gpu_hours=80, at=start, running_since=began)
    ]
    return operation


_EMPTY, _POLICY, _LEDGER = Snapshot(), Policy(), Ledger()


def fill(lab: Lab, years: list[list[Span]], began: datetime) -> None:
    def add(index: int) -> None:
        offered = {names.GPU: str(GPUS)}
        bare = cluster.node_manifest(index, labels={names.POOL: f"pool-{index % 5}"})
        node = Node.read(
            lab.api.create(NODES, bare | {"status": {"capacity": offered, "allocatable": offered}})
        )
        for span in years[index]:
            lab.api.create(names.OPERATIONS, manifest(operation_of(node, span, began)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(len(years))))


def timed(lab: Lab, command: list[str]) -> tuple[float, str]:
    started = time.monotonic()
    printed = subprocess.run(command, env=lab.environment(), stdout=subprocess.PIPE, text=True, check=True)
    return time.monotonic() - started, printed.stdout


def live_heap(lab: Lab) -> float:
    """The API server's, in bytes, just after a garbage collection."""
    get = [str(lab.directory.bin / "kubectl"), "get", "--raw"]
    timed(lab, [*get, "/debug/pprof/heap?gc=1&debug=1"])
    return float(re.findall(r"^go_gc_heap_live_bytes (\S+)", timed(lab, [*get, "/metrics"])[1], re.M)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="infinitehbd-faults.json")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rollouts", type=int, default=8, help="how many take each node in the year")
    parser.add_argument("--html", default="/dev/null", help="where to leave the report's page")
    options = parser.parse_args()
    servers = read_spans(options.trace)
    years = [year_of(servers[index % SERVERS], index, options.rollouts) for index in range(options.nodes)]

    with tempfile.TemporaryDirectory() as folder, Lab.start(Path(folder), nodes=0, worker=False) as lab:
        for name in ("simulator", "kube-controller-manager", "kube-scheduler", "temporal"):
            lab.processes.stop(name)
        cluster.write_policy(lab.api, "record: {maxCount: 1000000}")
        before = live_heap(lab)
        fill(lab, years, datetime.now(UTC) - timedelta(days=DAYS + 2))
        grown = live_heap(lab) - before
        report = python_module(
            "cli", "fleet", "report", "--since", "365d", "-o", "json", "--html", options.html
        )
        runs = [timed(lab, report) for _ in range(3)]
        fetch = [str(lab.directory.bin / "kubectl"), "get", "--raw", names.OPERATIONS]
        fetches = [timed(lab, fetch) for _ in range(3)]

    count, got, wanted = sum(map(len, years)), json.loads(runs[0][1]), expected(years)
    got["offenders"] = sum(each["gpu"] is None for each in got["repeatOffenders"])
    print(f"{options.nodes} nodes, {count} NodeOperations of {len(fetches[0][1]) // count} bytes on average")
    print(f"fleet report:       {median(each[0] for each in runs):.1f} s")
    print(f"kubectl get --raw:  {median(each[0] for each in fetches):.1f} s")
    print(f"API server's live heap grew by {grown / 2**20:.0f} MiB, with the nodes")
    wrong = [key for key, value in wanted.items() if _differs(got[key], value)]
    for key, value in wanted.items():
        shown = [sum(each.values()) if isinstance(each, dict) else each for each in (got[key], value)]
        print(
            f"{key:24} reported {shown[0]:14.2f}, in the trace {shown[1]:14.2f}" + "  WRONG" * (key in wrong)
        )
    raise SystemExit(bool(wrong))


def _differs(got: object, wanted: object) -> bool:
    return abs(got - wanted) > 1e-6 * wanted if isinstance(wanted, float) else got != wanted


if __name__ == "__main__":
    main()
