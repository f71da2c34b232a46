"""Finds and replaces the measurements that a node keeps."""

import json
from collections.abc import Iterator

from models import keys
from models.cluster.node import Node
from models.measurement import Measurement, Run, write_measurements
from models.node_change import NodeChange
from models.policy.benchmarks import Benchmark
from models.upgrade import UpgradeRecord, attempt_at
from scheduler.common.text import digest

# Of each benchmark, in the latest attempt.
_MOST_TRIALS = 12
_MOST_BYTES = 32 * 1024


def definition_of(benchmark: Benchmark) -> str:
    """Sorted, since Helm and editors reorder a Job's keys."""
    fields = benchmark.model_dump(mode="json", include={"job", "nodes", "reader", "figures", "better"})
    return digest(json.dumps(fields, sort_keys=True))[:8]


def made_by(record: UpgradeRecord, node: Node) -> Iterator[Measurement]:
    """Oldest first, from every attempt since a person last started the rollout."""
    since = attempt_at(record.asked_at) if node.measurements else ""
    for each in node.measurements:
        if each.upgrade == record.spec.name and (
            each.attempt == record.attempt or (each.attempt or "") >= since
        ):
            yield each


def latest_made_by(record: UpgradeRecord, node: Node) -> dict[str, Measurement]:
    """By benchmark."""
    return {each.benchmark: each for each in made_by(record, node)}


def standing_runs(measurement: Measurement) -> list[Run]:
    """Those that show the node as it went back into service."""
    verdict = measurement.comparison and measurement.comparison.verdict
    runs = measurement.before if verdict == "regressed" else measurement.runs
    return [run for run in runs if run.figures]


def recording(node: Node, measurement: Measurement) -> NodeChange:
    """Adds or replaces it. Of other attempts there stay the latest test, and the latest two changes."""
    identity = measurement.benchmark, measurement.token
    others = [each for each in node.measurements if (each.benchmark, each.token) != identity]
    kept, counts = [measurement], dict[object, int]()
    for each in sorted(others, key=lambda each: each.at, reverse=True):
        present = each.attempt and (each.upgrade, each.attempt) == (measurement.upgrade, measurement.attempt)
        kind = each.benchmark, "present" if present else bool(each.before)
        counts[kind] = counts.get(kind, 0) + 1
        if counts[kind] < (_MOST_TRIALS if present else 3 if each.before else 2):
            kept.append(each)
    # All of a node's annotations share 256 KiB.
    while len(text := write_measurements(sorted(kept, key=lambda each: each.at))) > _MOST_BYTES and kept[1:]:
        kept.pop()
    return NodeChange(annotations={keys.MEASUREMENTS: text})
