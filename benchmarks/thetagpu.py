"""Replays Argonne's ThetaGPU log, whose jobs take whole nodes and declare time limits, through upgrades.

The file is a CSV with the columns `submit_time`, `run_time`, `wall_time` (all in seconds) and `node_num`.
"""

import argparse
import csv
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.philly_cluster import GPUS_PER_NODE, NODE_DURATION, Cluster, Job, Outcome, Run
from benchmarks.philly_policies import CordonAndWait, EvictInOrder, Gpurefit
from models.policy import Policy
from models.values import parse_duration, roughly

NODES, BUDGET = 24, 2
STARTS = [datetime(2023, 1, 9, tzinfo=UTC) + timedelta(weeks=week) for week in range(11)]


def read_jobs(path: Path) -> list[Job]:
    with path.open(newline="") as file:
        return [
            Job(
                f"job-{number}",
                datetime.fromtimestamp(float(row["submit_time"]), UTC),
                timedelta(seconds=float(row["run_time"])),
                int(float(row["node_num"])) * GPUS_PER_NODE,
                timedelta(seconds=float(row["wall_time"])),
            )
            for number, row in enumerate(csv.DictReader(file))
            if float(row["run_time"]) > 0
        ]


def was_avoidable(run: Run, limit: timedelta, deadline: datetime) -> bool:
    """Whether its limit left time to take its nodes afterwards, had the budget been theirs alone."""
    return run.started + limit + math.ceil(len(run.gpus_on) / BUDGET) * NODE_DURATION <= deadline


def compare(jobs: Sequence[Job], start: datetime, deadline: timedelta) -> dict[str, Outcome]:
    jobs = [job for job in jobs if job.submitted < start + 2 * deadline]

    def replay(policy: object, jobs: Sequence[Job] = jobs, *, steer: bool = True) -> Outcome:
        return Cluster(NODES, jobs, start, steer=steer).replay(policy)

    def ours(idle: int = 0) -> Gpurefit:
        policy = {
            "budget": {"maxUnavailable": BUDGET, "maxIdleGpus": idle},
            "scheduling": {"splitGangs": True},
        }
        return Gpurefit(Policy.model_validate(policy), deadline)

    return {
        "evict in name order": replay(EvictInOrder(BUDGET), steer=False),
        "cordon in name order and wait": replay(CordonAndWait(BUDGET, deadline), steer=False),
        "gpurefit, limits undeclared": replay(ours(), [job._replace(limit=None) for job in jobs]),
        "gpurefit": replay(ours()),
        "gpurefit, 8 GPUs idle": replay(ours(8)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument(
        "--deadline", type=parse_duration, nargs="+", default=map(parse_duration, ("7d", "1d", "12h"))
    )
    options = parser.parse_args()
    jobs = read_jobs(options.path)
    limits = {job.name: job.limit for job in jobs}
    for deadline in options.deadline:
        outcomes = {start: compare(jobs, start, deadline) for start in STARTS}
        print(
            f"\n{len(STARTS)} upgrades with a deadline of {roughly(deadline)}; the queue wins every race:\n"
        )
        print("| Policy | Job interruptions | Avoidable by a limit | GPU-hours idle | Longest upgrade |")
        print("|---|---|---|---|---|")
        for name in outcomes[STARTS[0]]:
            results = {start: each[name] for start, each in outcomes.items()}
            stopped = [(run, start) for start, each in results.items() for run in each.stopped]
            avoidable = sum(was_avoidable(run, limits[run.job], start + deadline) for run, start in stopped)
            idle = sum(each.idle_gpu_hours for each in results.values())
            took = max(each.took for each in results.values())
            late = " (late)" * (took > deadline)
            print(
                f"| {name} | {len(stopped)} | {avoidable} | {idle:,.0f} | {roughly(took)}{late} |", flush=True
            )


if __name__ == "__main__":
    main()
