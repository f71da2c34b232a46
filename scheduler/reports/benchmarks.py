"""What a rollout's benchmarks showed on each node."""

from collections.abc import Collection, Iterator, Mapping
from statistics import median

from models.cluster.node import Node
from models.history import Outcome
from models.ledger import Ledger
from models.measurement import BenchmarkResult, Measurement, Run
from models.policy import Policy
from models.policy.benchmarks import Benchmark
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord, UpgradeSpec
from scheduler.benchmarks.stored import latest_made_by, made_by
from scheduler.benchmarks.tally import by_figure
from scheduler.claims.benchmarking import measures_every_node, team_size
from scheduler.claims.membership import entries_for, members
from scheduler.rollout.trials import studies

GRAVEST_FIRST = (
    "regressed",
    "slow",
    "inconclusive",
    "undecided",
    "open",
    "unmeasured",
    "measuring",
    "passed",
    "good",
)


def benchmark_results(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> list[BenchmarkResult]:
    """The gravest first, and then the largest loss."""
    if not record.spec.benchmarks:
        return []
    found = (_of_a_test if record.spec.action == "test" else _of_a_change)(snapshot, policy, ledger, record)
    return sorted(found, key=lambda each: (GRAVEST_FIRST.index(each.verdict), -(each.loss or 0), each.node))


def _of_a_change(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> Iterator[BenchmarkResult]:
    for name, node in snapshot.nodes.items():
        latest = latest_made_by(record, node)
        if latest or measures_every_node(policy, record.spec):
            yield from _unmeasured(policy, record.spec, node, latest)
        for each in latest.values():
            result = _result(name, each, "measuring", "")
            if comparison := each.comparison:
                result = result.model_copy(update=dict(comparison))
            elif not ledger.holds(name, each.token):
                result.verdict, result.reason = (
                    "inconclusive",
                    "the node's work ended before it was measured again",
                )
            result.figure = result.figure or next(iter(by_figure(each.before)), None)
            result.runs_before = _values(each.before, result.figure)
            result.runs_after = _values(each.runs, result.figure)
            if result.before is None and result.runs_before:
                result.before = median(result.runs_before)
            yield result


def _unmeasured(
    policy: Policy, spec: UpgradeSpec, node: Node, measured: Collection[str]
) -> Iterator[BenchmarkResult]:
    missing = [name for name in spec.benchmarks if name not in measured and team_size(policy, [name]) > 1]
    if missing and any(each.outcome == Outcome.UPGRADED for each in entries_for(node, spec)):
        reason = "no partner was free when it was taken"
        for name in missing:
            yield BenchmarkResult(node=node.name, benchmark=name, verdict="unmeasured", reason=reason)


def _of_a_test(
    snapshot: Snapshot, policy: Policy, ledger: Ledger, record: UpgradeRecord
) -> Iterator[BenchmarkResult]:
    nodes = members(snapshot, policy, ledger, record).keys()
    # While it runs, a node that is yet to be tested keeps the verdicts open, as it does for the worker.
    running = {name for name, claim in ledger.claims.items() if claim.upgrade == record.spec.name}
    # Once it has ended, no verdict waits for a node to be free.
    tested = {name for name in nodes if record.result and any(made_by(record, snapshot.nodes[name]))}
    for study in studies(snapshot, policy, record, nodes, tested, running):
        for name in study.latest.keys() & study.diagnosis.verdicts.keys():
            verdict, latest = study.diagnosis.verdicts[name], study.latest[name]
            kind, reason = verdict
            if kind == "open" and record.result:
                kind, reason = "undecided", f"{reason.rpartition('; ')[0]}; the test ended first"
            shown = latest if kind != "good" else study.passed.get(name, latest)
            result = _result(name, shown, kind, "" if kind == "good" else reason)
            if losses := _losses(policy.benchmarks[study.benchmark], shown.runs[-1], study.usual):
                result.loss, figure = max((loss, figure) for figure, loss in losses.items())
                result.figure, result.runs_after = figure, _values(shown.runs, figure)
                result.before, result.after = study.usual[figure], result.runs_after[-1]
            yield result


def _result(node: str, measurement: Measurement, verdict: str, reason: str) -> BenchmarkResult:
    partners = [each for each in measurement.team if each != node]
    return BenchmarkResult(
        node=node, benchmark=measurement.benchmark, verdict=verdict, reason=reason, partners=partners
    )


def _losses(benchmark: Benchmark, run: Run, usual: Mapping[str, float]) -> dict[str, float]:
    sign = 1 if benchmark.better == "higher" else -1
    return {
        name: sign * (1 - value / usual[name])
        for name, value in (run.figures or {}).items()
        if usual.get(name)
    }


def _values(runs: list[Run], figure: str | None) -> list[float]:
    return by_figure(runs).get(figure, []) if figure else []
