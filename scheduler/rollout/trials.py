"""A test's trials, read back from its nodes, and what they say of each node."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Set
from datetime import datetime
from typing import NamedTuple

from models.cluster.node import Node
from models.measurement import Measurement, Run
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from scheduler.benchmarks.blame import Diagnosis, Trial, diagnose
from scheduler.benchmarks.levels import shortfall, usual_figures
from scheduler.benchmarks.stored import definition_of, standing_runs
from scheduler.fleet.inventory import kind_of
from scheduler.fleet.topology import places


class Study(NamedTuple):
    """One benchmark, on nodes of one kind. Only those can be compared, or paired."""

    benchmark: str
    usual: dict[str, float]
    trials: list[Trial]
    diagnosis: Diagnosis
    latest: dict[str, Measurement]
    """By node."""
    passed: dict[str, Measurement]
    """By node, the latest that it passed. A good node's last trial may have been with a slow partner."""


def studies(
    snapshot: Snapshot,
    policy: Policy,
    record: UpgradeRecord,
    nodes: Collection[str],
    available: Set[str] = frozenset(),
    running: Set[str] = frozenset(),
) -> Iterator[Study]:
    """Those of pairs come first, since a pair also runs the benchmarks of one node."""
    kinds: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for name in sorted(snapshot.nodes.keys() & nodes):
        kinds[kind_of(snapshot.nodes[name])].append(snapshot.nodes[name])
    others = [node for node in snapshot.nodes.values() if node.measurements]
    defined = [
        name
        for name in record.spec.benchmarks
        if name in policy.benchmarks and policy.benchmarks[name].nodes < 3
    ]
    for name in sorted(defined, key=lambda name: -policy.benchmarks[name].nodes):
        for kind, alike in kinds.items():
            known = [node for node in others if kind_of(node) == kind]
            usual, results = _trials(policy, record, name, known)
            trials = [trial for trial, _ in results]
            latest = {node: each for _, copies in results for node, each in copies.items()}
            passed = {
                node: each
                for trial, copies in results
                if not (trial.slow or trial.problem)
                for node, each in copies.items()
            }
            where, size = places(snapshot, policy, alike), policy.benchmarks[name].nodes
            diagnosis = diagnose(where, trials, available & where.keys(), running & where.keys(), size)
            yield Study(name, usual, trials, diagnosis, latest, passed)


def _trials(
    policy: Policy, record: UpgradeRecord, name: str, nodes: list[Node]
) -> tuple[dict[str, float], list[tuple[Trial, dict[str, Measurement]]]]:
    """The usual figures, and each trial with the copies that its nodes keep of it, oldest first."""
    benchmark = policy.benchmarks[name]
    same, attempt = (name, definition_of(benchmark)), (record.spec.name, record.attempt)
    copies: defaultdict[tuple[datetime, tuple[str, ...]], dict[str, Measurement]] = defaultdict(dict)
    earlier: list[Run] = []
    for node in nodes:
        past: list[Run] = []
        for each in node.measurements:
            if (each.benchmark, each.definition) != same or not each.runs:
                continue
            if (each.upgrade, each.attempt) == attempt:
                copies[each.at, tuple(each.team or [node.name])][node.name] = each
            elif each.at < record.started_at:
                past += standing_runs(each)
        earlier += past[-1:]
    runs = {key: next(iter(copies[key].values())).runs[-1] for key in sorted(copies)}
    usual = usual_figures(benchmark, [run for run in runs.values() if run.figures], earlier)
    return usual, [
        (Trial(key[1], None if run.problem else shortfall(benchmark, run, usual), run.problem), copies[key])
        for key, run in runs.items()
    ]
