"""Where each node stands in a test, which trials come next, and who is blamed."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from models import keys
from models.cluster.node import Node
from models.node_change import NodeChange
from models.policy import Policy
from models.snapshot import Snapshot
from models.upgrade import UpgradeRecord
from models.values import plain_line
from scheduler.benchmarks.blame import Verdict
from scheduler.benchmarks.concern import Concern
from scheduler.benchmarks.stored import recording
from scheduler.common.text import some
from scheduler.placement.giving_way import wanted_by_work
from scheduler.rollout.state import KINDS, Blame, Kind, NodesByProgress
from scheduler.rollout.trials import Study, studies

# So many runs without a result, and none with one, mean that the Job is at fault.
_FRUITLESS = 3
_GRAVEST_FIRST = ("slow", "open", "undecided", "good")


@dataclass
class TestStage:
    trials: list[tuple[str, ...]] = field(default_factory=list)
    """Those that may start now. No two share a node."""
    blamed: list[Blame] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)


def sort_tested_nodes(
    snapshot: Snapshot, policy: Policy, record: UpgradeRecord, nodes: NodesByProgress
) -> TestStage:
    """Changes `nodes`, in which each node that could be taken is `waiting` so far."""
    for name in list(nodes["waiting"]) if record.spec.gives_way else ():
        if work := wanted_by_work(snapshot, policy, name):
            del nodes["waiting"][name]
            nodes["skipped"][name] = work
    everyone = {name for kind in KINDS for name in nodes[kind]}
    found = list(studies(snapshot, policy, record, everyone, nodes["waiting"].keys(), nodes["active"].keys()))
    stage, taken = TestStage(), dict[str, str]()
    verdicts: defaultdict[str, list[tuple[Verdict, Study]]] = defaultdict(list)
    for study in found:
        stage.remarks += [f"{study.benchmark}: {remark}" for remark in study.diagnosis.remarks]
        stage.concerns += _fruitless(record, study) + _expected_in_vain(policy, study)
        for trial in study.diagnosis.next:
            if taken.keys().isdisjoint(trial):
                stage.trials.append(trial)
                taken |= dict.fromkeys(trial, f"it is to run {study.benchmark}")
        for name, verdict in study.diagnosis.verdicts.items():
            verdicts[name].append((verdict, study))

    goes_on = bool(taken or nodes["active"])
    suspects = {
        name
        for study in found
        for trial in study.trials
        if trial.slow or trial.problem
        for name in trial.nodes
    }
    for name in sorted(verdicts.keys() - nodes["active"].keys() - taken.keys()):
        verdict, study = min(verdicts[name], key=lambda each: _GRAVEST_FIRST.index(each[0].kind))
        was = next(kind for kind in KINDS if name in nodes[kind])
        kind, reason = _standing(verdict, study, (was, nodes[was].pop(name)), name in suspects, goes_on)
        nodes[kind][name] = reason
        if verdict.kind == "undecided":
            stage.undecided.add(name)
        if verdict.kind == "good":
            nodes[kind][name] = f"it passed {some(record.spec.benchmarks, 4)}"
        # Not sooner: a quarantine would take a place in the budget that a retest needs.
        if verdict.kind == "slow" and not goes_on and name in study.latest and not study.latest[name].blamed:
            stage.blamed.append(Blame(name, study.latest[name], f"{study.benchmark}: {verdict.reason}"))
    nodes["waiting"] |= taken
    return stage


def blaming(node: Node, blame: Blame) -> NodeChange | None:
    """The mark on the measurement keeps the fault from coming back once a person has released the node."""
    if blame.measurement not in node.measurements:
        return None
    change = recording(node, blame.measurement.model_copy(update={"blamed": True}))
    return replace(change, annotations={**change.annotations, keys.SLOW: plain_line(blame.evidence)[:400]})


def _standing(
    verdict: Verdict, study: Study, before: tuple[Kind, str], suspect: bool, goes_on: bool
) -> tuple[Kind, str]:
    was, cause = before
    if verdict.kind == "good":
        return "done", ""
    if verdict.kind != "open":
        kind: Kind = "failed" if verdict.kind == "slow" else "skipped"
        return kind, f"{verdict.kind} in {study.benchmark}: {verdict.reason}"
    if was == "waiting" and goes_on:
        return "waiting", verdict.reason
    cause = verdict.reason if was == "waiting" else cause
    if was in ("waiting", "skipped") and suspect:
        return "blocked", f"it must be tested again, but {cause}"
    return "skipped" if was == "waiting" else was, cause


def _fruitless(record: UpgradeRecord, study: Study) -> list[Concern]:
    problems = [trial.problem for trial in study.trials if trial.problem]
    if len(problems) < max(len(study.trials), _FRUITLESS) or not study.diagnosis.next:
        return []
    reason = f"{study.benchmark} has given no result in {len(problems)} runs: {problems[-1]}"
    return [Concern(f"{study.benchmark}/{record.attempt}", reason)]


def _expected_in_vain(policy: Policy, study: Study) -> list[Concern]:
    """A mistyped figure would leave a fleet that is slow throughout unnoticed."""
    seen = {figure for each in study.latest.values() for run in each.runs for figure in run.figures or ()}
    return [
        Concern(
            f"{study.benchmark}/{pattern}",
            f"{study.benchmark}: `expected` names {pattern}, but its figures are {some(seen)}",
        )
        for pattern in policy.benchmarks[study.benchmark].expected
        if seen and not any(fnmatchcase(figure, pattern) for figure in seen)
    ]
