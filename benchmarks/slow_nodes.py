"""Plants slow nodes in a real topology, and finds them by tests of pairs with simulated results."""

import argparse
import csv
import random
from collections.abc import Mapping, Set
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from models.measurement import Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.blame import Diagnosis, Trial, diagnose
from scheduler.benchmarks.levels import shortfall, usual_figures
from scheduler.benchmarks.pairing import Place

LEVELS = ("DSW", "PSW", "ASW")
BANDWIDTH = 236.0
BETWEEN_NODES = 0.02
BETWEEN_RUNS = 0.003
JOB = {"template": {"spec": {"containers": [{"name": "all-reduce", "image": "nccl-tests"}]}}}


class Outcome(NamedTuple):
    bad: Set[str]
    diagnosis: Diagnosis
    rounds: int
    tests: int

    def judged(self, kind: str) -> set[str]:
        return {node for node, verdict in self.diagnosis.verdicts.items() if verdict.kind == kind}


def read_places(path: Path) -> dict[str, Place]:
    with path.open(newline="") as file:
        return {row["ip"]: tuple((level, row[level]) for level in LEVELS) for row in csv.DictReader(file)}


def search(
    places: Mapping[str, Place], bad: Set[str], chance: random.Random, at_once: int, *, expected: bool = False
) -> Outcome:
    """In a round, up to `at_once` pairs run. A pair is as fast as its slower node."""
    benchmark = Benchmark(job=JOB, nodes=2, expected={"8G": BANDWIDTH} if expected else {})
    speed = {
        node: chance.gauss(BANDWIDTH, BANDWIDTH * BETWEEN_NODES) / (2 if node in bad else 1)
        for node in places
    }
    results: list[tuple[tuple[str, ...], Run]] = []
    rounds = 0
    while True:
        usual = usual_figures(benchmark, [run for _, run in results])
        trials = [Trial(pair, shortfall(benchmark, run, usual)) for pair, run in results]
        diagnosis = diagnose(places, trials, places.keys(), set(), 2)
        if not diagnosis.next:
            return Outcome(bad, diagnosis, rounds, len(results))
        rounds += 1
        for pair in diagnosis.next[:at_once]:
            run = Run(figures={"8G": min(speed[node] for node in pair) * chance.gauss(1, BETWEEN_RUNS)})
            results.append((pair, run))


def planted(places: Mapping[str, Place], share: float, seed: int, at_once: int) -> Outcome:
    chance = random.Random(f"{share} {seed}")
    return search(places, set(chance.sample(sorted(places), round(share * len(places)))), chance, at_once)


def slow_rack(places: Mapping[str, Place], seed: int) -> Outcome:
    chance = random.Random(seed)
    rack = chance.choice(sorted(set(places.values())))
    return search(places, {node for node in places if places[node] == rack}, chance, len(places))


def row(name: str, outcomes: list[Outcome], nodes: int) -> str:
    rounds = [each.rounds for each in outcomes]
    tests = [each.tests / nodes for each in outcomes]
    found = sum(len(each.judged("slow") & each.bad) for each in outcomes)
    cells = (
        name,
        f"{found:,} of {sum(len(each.bad) for each in outcomes):,}",
        sum(len(each.judged("slow") - each.bad) for each in outcomes),
        f"{sum(len(each.judged('undecided')) for each in outcomes):,}",
        sum(bool(each.diagnosis.remarks) for each in outcomes),
        f"{mean(rounds):.2f} ({max(rounds)})",
        f"{mean(tests):.3f} ({max(tests):.3f})",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a CSV file with the columns ip, DSW, PSW and ASW")
    parser.add_argument("--seeds", type=int, default=100, help="how many fleets for each row")
    arguments = parser.parse_args()
    places, seeds = read_places(arguments.file), range(arguments.seeds)
    nodes = len(places)
    print(f"{nodes} nodes, {len(seeds)} seeds a row. The bad nodes are planted and the results simulated.\n")
    print(
        "| | Bad nodes blamed | Good nodes blamed | Undecided | Runs that report a slow domain "
        "| Rounds: mean (most) | Tests a node: mean (most) |\n|---|---|---|---|---|---|---|"
    )
    unlimited = []
    for percent in range(1, 6):
        outcomes = [planted(places, percent / 100, seed, nodes) for seed in seeds]
        unlimited += outcomes
        print(row(f"{percent}% bad", outcomes, nodes))
    pairs = max(1, nodes // 10 // 2)
    print(row("5% bad, a budget of 10%", [planted(places, 0.05, seed, pairs) for seed in seeds], nodes))
    print(row("A slow rack", [slow_rack(places, seed) for seed in seeds], nodes))
    fleets = [search(places, places.keys(), random.Random(seed), nodes, expected=True) for seed in seeds]
    print(row("A slow fleet, with `expected`", fleets, nodes))
    print(f"| All pairs, by arithmetic | | | | | {nodes - 1 + nodes % 2} | {(nodes - 1) / 2:g} |")
    slower = sum(each.rounds > 4 for each in unlimited)
    print(f"\nOf the {len(unlimited)} runs with no budget, {slower} took more than 4 rounds.")
    for each in unlimited:
        for node in sorted(each.bad ^ each.judged("slow")):
            mistake = "Missed" if node in each.bad else "Wrongly blamed"
            print(f"{mistake}: {each.diagnosis.verdicts[node].reason}")


if __name__ == "__main__":
    main()
