"""One node's latest result of each benchmark."""

from statistics import median

from models.cluster.node import Node
from models.ledger import Ledger
from models.measurement import BenchmarkResult, Measurement
from models.plan import LatestResult
from models.policy import Policy
from models.snapshot import Snapshot
from scheduler.benchmarks.tally import by_figure
from scheduler.reports.benchmarks import benchmark_results


def latest_results(snapshot: Snapshot, policy: Policy, ledger: Ledger, node: Node) -> list[LatestResult]:
    """As its rollout's report has it. Where that is gone or there was none, as the node itself has it."""
    results = []
    for name, latest in sorted({each.benchmark: each for each in node.measurements}.items()):
        record = ledger.upgrades.get(latest.upgrade or "")
        reported = benchmark_results(snapshot, policy, ledger, record) if record else []
        ours = (each for each in reported if (each.node, each.benchmark) == (node.name, name))
        result = next(ours, None) or _as_stored(node.name, latest)
        results.append(LatestResult(**dict(result), at=latest.at, rollout=latest.upgrade))
    return results


def _as_stored(node: str, latest: Measurement) -> BenchmarkResult:
    partners = [each for each in latest.team if each != node]
    result = BenchmarkResult(node=node, benchmark=latest.benchmark, verdict="measured", partners=partners)
    if latest.comparison:
        return result.model_copy(update=dict(latest.comparison))
    values = by_figure(latest.runs)
    result.figure = next(iter(values), None)
    if result.figure:
        result.runs_after = values[result.figure]
        result.after = median(result.runs_after)
    last = latest.runs[-1] if latest.runs else None
    if latest.blamed or (last and last.failure):
        result.verdict, result.reason = "slow" if latest.blamed else "failed", (last and last.failure) or ""
    elif last is None or last.problem:
        result.verdict, result.reason = "inconclusive", (last and last.problem) or "it has no finished run"
    return result
