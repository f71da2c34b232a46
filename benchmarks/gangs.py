"""Upgrades a synthetic fleet of 8- to 64-node gangs, and counts how often each is stopped."""

import argparse
import random
from datetime import UTC, datetime, timedelta

from benchmarks.philly_cluster import GPUS_PER_NODE, NODE_DURATION, Cluster, Job, Outcome
from benchmarks.philly_policies import EvictInOrder, Gpurefit
from models.policy import Policy
from models.values import roughly

START = datetime(2027, 1, 4, tzinfo=UTC)
NODES = 640
FILL = 0.85


def synthetic_jobs(seed: int, nodes: int = NODES) -> list[Job]:
    """Gangs that run for 6 hours to 2 weeks. When one ends, another of its size is submitted."""
    chance = random.Random(seed)
    jobs: list[Job] = []
    left = int(nodes * FILL)
    while left >= 8:
        size = chance.choice([each for each in (8, 8, 16, 16, 32, 64) if each <= left])
        left -= size
        submitted = START - timedelta(hours=chance.uniform(0, 6))
        while submitted < START + timedelta(days=4):
            duration = timedelta(hours=6 * 56 ** chance.random())
            jobs.append(Job(f"gang-{len(jobs)}", submitted, duration, size * GPUS_PER_NODE))
            submitted += duration + timedelta(minutes=chance.uniform(0, 60))
    return jobs


def compare(seed: int) -> dict[str, Outcome]:
    jobs = synthetic_jobs(seed)

    def ours(budget: int, *, steer: bool = True, deadline: timedelta | None = None) -> Outcome:
        policy = {
            "budget": {"maxUnavailable": budget, "maxParallel": 100},
            "scheduling": {"splitGangs": budget < 64},
            "upgrade": {"nodeDuration": NODE_DURATION},
        }
        return Cluster(NODES, jobs, START, steer=steer).replay(
            Gpurefit(Policy.model_validate(policy), deadline)
        )

    return {
        "evict in name order, budget 64": Cluster(NODES, jobs, START, steer=False).replay(EvictInOrder(64)),
        "evict in name order, budget 64, steering": Cluster(NODES, jobs, START, steer=True).replay(
            EvictInOrder(64)
        ),
        "gpurefit, budget 64": ours(64),
        "gpurefit, budget 64, no steering": ours(64, steer=False),
        "gpurefit, budget 64, 3-day deadline": ours(64, deadline=timedelta(days=3)),
        "gpurefit, budget 24, splitGangs": ours(24),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="how many fleets, seeded 0, 1, ...")
    outcomes: dict[str, list[Outcome]] = {}
    for seed in range(parser.parse_args().seeds):
        for name, outcome in compare(seed).items():
            outcomes.setdefault(name, []).append(outcome)
    print(f"Synthetic: {NODES} nodes, {FILL:.0%} full of gangs of 8 to 64 nodes.\n")
    print(
        "| Policy | Gangs stopped | Stops | Most stops of one gang | Longest upgrade |\n|---|---|---|---|---|"
    )
    for name, results in outcomes.items():
        stops = [count for each in results for count in each.stops.values()]
        took = roughly(max(each.took for each in results))
        print(f"| {name} | {len(stops)} | {sum(stops)} | {max(stops, default=0)} | {took} |")


if __name__ == "__main__":
    main()
