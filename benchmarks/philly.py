"""Replays Microsoft's Philly trace (Jeon et al., USENIX ATC 2019) through an upgrade.

The file is a CSV with the columns `timestamp`, `duration` (seconds) and `num_gpus`.
"""

import argparse
import csv
import math
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from benchmarks.philly_cluster import GPUS_PER_NODE, NODE_DURATION, Cluster, Job, Outcome
from benchmarks.philly_policies import CordonAndWait, EvictInOrder, Gpurefit
from models.policy import Policy
from models.values import roughly, share_of

DATES = (date(2017, 10, 16), date(2017, 10, 30), date(2017, 11, 13))
DEADLINE = timedelta(days=7)
BUDGET = "10%"
FILL = 0.8
BRIEF = ("evict in name order", "gpurefit", "gpurefit, 2.5% idle", "gpurefit, 5% idle")


def read_jobs(path: Path) -> list[Job]:
    with path.open(newline="") as file:
        return [
            Job(
                f"job-{number}",
                datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC),
                timedelta(seconds=float(row["duration"])),
                int(float(row["num_gpus"])),
            )
            for number, row in enumerate(csv.DictReader(file))
            if float(row["num_gpus"]) >= 1 and float(row["duration"]) > 0
        ]


def running_at(jobs: Sequence[Job], start: datetime) -> list[Job]:
    return [job for job in jobs if job.submitted <= start < job.submitted + job.duration]


def compare(
    jobs: Sequence[Job], start: datetime, size: int, *, queue_first: bool, only: Collection[str] = ()
) -> dict[str, Outcome]:
    budget = share_of(BUDGET, size)

    def ours(early_cordons: int = 0, idle: int | str = 0, *, steer: bool = True) -> Gpurefit:
        policy = {
            "budget": {"maxUnavailable": BUDGET, "maxEarlyCordons": early_cordons, "maxIdleGpus": idle},
            # The trace has jobs that are larger than the budget.
            "scheduling": {"splitGangs": True},
            "upgrade": {"nodeDuration": NODE_DURATION, "steer": steer},
        }
        return Gpurefit(Policy.model_validate(policy), DEADLINE)

    def cluster(*, steer: bool) -> Cluster:
        return Cluster(size, jobs, start, steer=steer, queue_first=queue_first)

    early = budget * 3 // 4
    rows = {
        "evict in name order": (False, EvictInOrder(budget)),
        "cordon in name order and wait": (False, CordonAndWait(budget, DEADLINE)),
        "gpurefit, no steering": (False, ours(steer=False)),
        "gpurefit, no steering, early cordons": (False, ours(early, steer=False)),
        "gpurefit": (True, ours()),
        "gpurefit, early cordons": (True, ours(early)),
        "gpurefit, 2.5% idle": (True, ours(idle="2.5%")),
        "gpurefit, 5% idle": (True, ours(idle="5%")),
    }
    return {
        name: cluster(steer=steer).replay(way)
        for name, (steer, way) in rows.items()
        if name in only or not only
    }


def print_table(outcomes: Sequence[Mapping[str, Outcome]], floors: Sequence[int]) -> None:
    """One of each for every date."""
    print("| Policy | Job interruptions | Sum | GPU-hours idle while cordoned | Longest upgrade |")
    print("|---|---|---|---|---|")
    for name in outcomes[0]:
        results = [each[name] for each in outcomes]
        idle, took = sum(each.idle_gpu_hours for each in results), max(each.took for each in results)
        counts, late = _cells([each.interruptions for each in results]), " (late)" * (took > DEADLINE)
        print(f"| {name} | {counts} | {idle:,.0f} | {roughly(took)}{late} |")
    print(f"| floor: running jobs that outlast the deadline | {_cells(floors)} | | |", flush=True)
    writes = {name: sum(each[name].taint_writes for each in outcomes) for name in outcomes[0]}
    print(
        "\nClosures and reopenings: "
        + "; ".join(f"{name}: {count}" for name, count in writes.items() if count)
    )


def _cells(counts: Sequence[int]) -> str:
    return f"{', '.join(map(str, counts))} | {sum(counts)}"


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("path", type=Path)
    parser.add_argument(
        "--date", type=date.fromisoformat, nargs="+", action="extend", help="when upgrades start"
    )
    return parser


def read_fleets(
    parser: argparse.ArgumentParser, dates: Sequence[date] = DATES
) -> tuple[list[Job], list[tuple[datetime, int]]]:
    """From the command line: the jobs, and for each date its start and its number of nodes."""
    arguments = parser.parse_args()
    try:
        jobs = read_jobs(arguments.path)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot read {arguments.path}: {error}")

    fleets = []
    for day in arguments.date or dates:
        start = datetime.combine(day, time(), UTC)
        running = running_at(jobs, start)
        if not running:
            parser.error(f"no job of the trace is running on {day}")
        size = math.ceil(sum(job.gpus for job in running) / FILL / GPUS_PER_NODE)
        print(f"{day}: {size} nodes, {len(running)} jobs running", flush=True)
        fleets.append((start, size))
    return jobs, fleets


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument(
        "--brief", action="store_true", help="only the rows that close nodes, against the queue"
    )
    jobs, fleets = read_fleets(parser)
    only = BRIEF if parser.parse_args().brief else ()
    floors = [
        sum(job.submitted + job.duration > start + DEADLINE for job in running_at(jobs, start))
        for start, _ in fleets
    ]
    # The trace often keeps jobs queued, so much depends on who wins the race for a node that empties.
    for queue_first, winner in ((False, "the upgrade"), (True, "the queue"))[bool(only) :]:
        print(f"\nA node that empties goes first to {winner}:\n")
        print_table(
            [compare(jobs, start, size, queue_first=queue_first, only=only) for start, size in fleets], floors
        )


if __name__ == "__main__":
    main()
