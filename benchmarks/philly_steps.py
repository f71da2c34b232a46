"""Replays the Philly trace through three changes in one rollout, and through three rollouts in turn."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from benchmarks.philly import BUDGET, DATES, DEADLINE, command_line, read_fleets
from benchmarks.philly_cluster import NODE_DURATION, Cluster, Job, Outcome
from benchmarks.philly_policies import Gpurefit
from models.policy import Policy

CHANGES = 3
# An assumption: the rest of a node's 30 minutes is its drain, reboot and validation, which changes share.
INSTALL = timedelta(minutes=10)
TOGETHER = NODE_DURATION + (CHANGES - 1) * INSTALL


class Way(NamedTuple):
    rollouts: int
    node_duration: timedelta
    deadline: timedelta
    """Of each rollout."""


WAYS = {
    "three rollouts, in 7 days together": Way(CHANGES, NODE_DURATION, DEADLINE / CHANGES),
    "three rollouts, in 7 days each": Way(CHANGES, NODE_DURATION, DEADLINE),
    "one rollout, in 7 days": Way(1, TOGETHER, DEADLINE),
    "the same, if sharing saved a node no time": Way(1, CHANGES * NODE_DURATION, DEADLINE),
    "one rollout, in 21 days": Way(1, TOGETHER, CHANGES * DEADLINE),
}


def replay(jobs: Sequence[Job], start: datetime, size: int, way: Way, *, queue_first: bool) -> Outcome:
    """Each rollout starts as the one before it ends, on the jobs that it has left running."""
    policy = Policy.model_validate(
        {
            "budget": {"maxUnavailable": BUDGET},
            "scheduling": {"splitGangs": True},
            "upgrade": {"nodeDuration": way.node_duration},
        }
    )
    cluster = Cluster(size, jobs, start, steer=True, queue_first=queue_first, node_duration=way.node_duration)
    for _ in range(way.rollouts):
        cluster.begin_rollout()
        cluster.replay(Gpurefit(policy, way.deadline))
    return cluster.outcome


def main() -> None:
    # The trace ends nine days after the last date, too soon for three rollouts of a week.
    jobs, fleets = read_fleets(command_line(__doc__), DATES[:-1])
    for queue_first, winner in ((False, "the upgrade"), (True, "the queue")):
        print(f"\nA node that empties goes first to {winner}:\n")
        print("| Three changes | Job interruptions | Sum | Jobs hit | Longest, in days |")
        print("|---|---|---|---|---|")
        for name, way in WAYS.items():
            results = [replay(jobs, start, size, way, queue_first=queue_first) for start, size in fleets]
            counts, hit = [each.interruptions for each in results], sum(len(each.stops) for each in results)
            days = max(each.took for each in results) / timedelta(days=1)
            print(
                f"| {name} | {', '.join(map(str, counts))} | {sum(counts)} | {hit} | {days:.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
