"""How often a benchmark runs in each stage of a claim, and what its runs then mean for the node."""

from collections.abc import Mapping

from models.cluster.node import Node
from models.measurement import Comparison, Measurement, Run, Stage
from models.policy.benchmarks import Benchmark
from models.snapshot import Snapshot
from scheduler.benchmarks.comparison import baseline_problem, baseline_wanted, compare
from scheduler.benchmarks.levels import shortfall, usual_figures
from scheduler.benchmarks.stored import definition_of, standing_runs
from scheduler.fleet.inventory import kind_of


def with_run(measurement: Measurement, stage: Stage, run: Run) -> Measurement:
    field = "before" if stage == "before" else "runs"
    return measurement.model_copy(update={field: [*getattr(measurement, field), run]})


def judged(
    benchmark: Benchmark, measurement: Measurement, stage: Stage, usual: Mapping[str, float] | None
) -> Measurement:
    """With the stage finished, unless it needs another run. Only a gate is given the `usual` figures."""
    before, runs = measurement.before, measurement.runs
    if measurement.definition != definition_of(benchmark):
        return without_result(measurement, stage, "the policy changed the benchmark between its runs")
    if stage == "before":
        if baseline_wanted(benchmark, before):
            return measurement
        problem = baseline_problem(benchmark, before)
        return without_result(measurement, stage, problem) if problem else _finished(measurement, stage, None)
    if stage == "after" and not before:
        return without_result(measurement, stage, "it has no runs from before the change")
    if not runs:
        return measurement
    if stage == "after":
        comparison = compare(benchmark, before, runs)
    elif usual is not None:
        comparison = _at_the_gate(benchmark, runs, usual)
    else:
        # A rollout judges a test's run beside all the others, and repeats it under another claim.
        return _finished(measurement, stage, None)
    return measurement if comparison.verdict == "doubtful" else _finished(measurement, stage, comparison)


def without_result(measurement: Measurement, stage: Stage, reason: str) -> Measurement:
    if stage == "test":
        measurement = with_run(measurement, stage, Run(problem=reason))
    return _finished(measurement, stage, Comparison(verdict="inconclusive", reason=reason))


def usual_among_its_like(snapshot: Snapshot, name: str, benchmark: Benchmark, node: Node) -> dict[str, float]:
    definition, kind, runs = definition_of(benchmark), kind_of(node), []
    for other in snapshot.nodes.values():
        same = [
            each for each in other.measurements if (each.benchmark, each.definition) == (name, definition)
        ]
        if same and other.name != node.name and not other.unschedulable and kind_of(other) == kind:
            runs += standing_runs(same[-1])[-1:]
    return usual_figures(benchmark, runs)


def objection(measurement: Measurement, stage: Stage) -> str | None:
    """Why the node's workflow must not go on. After a change, an unclear result only pauses the rollout."""
    comparison = measurement.comparison
    if comparison is None or comparison.verdict == "passed":
        return None
    if comparison.verdict == "regressed":
        return f"{measurement.benchmark} {'is slow' if stage == 'test' else 'regressed'}: {comparison.reason}"
    if stage == "after" or (stage == "test" and measurement.upgrade):
        return None
    return f"{measurement.benchmark} is inconclusive: {comparison.reason}"


def _at_the_gate(benchmark: Benchmark, runs: list[Run], usual: Mapping[str, float]) -> Comparison:
    """A node is slow only if it was so twice."""
    short = [not run.problem and shortfall(benchmark, run, usual) for run in runs]
    if not (runs[-1].problem or short[-1]):
        alone = runs[-1].figures and usual.keys().isdisjoint(runs[-1].figures)
        return Comparison(verdict="passed", reason="there is no figure to compare it with" if alone else "")
    if len(evidence := [each for each in short if each]) > 1:
        return Comparison(verdict="regressed", reason=", and then ".join(evidence))
    if len(problems := [run.problem for run in runs if run.problem]) > 1:
        return Comparison(verdict="inconclusive", reason=problems[-1])
    return Comparison(verdict="doubtful")


def _finished(measurement: Measurement, stage: Stage, comparison: Comparison | None) -> Measurement:
    return measurement.model_copy(update={"finished": stage, "ready_for": None, "comparison": comparison})
