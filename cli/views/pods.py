"""Pods that are still starting, the late ones first."""

import re
from collections import Counter
from collections.abc import Sequence

from cli.views.tables import MOST_ROWS, Table, clock, print_list, say_what_is_left
from cli.views.text import heading, say
from models.notice import WorkloadNotice
from models.pod_init import Judgement, NamespaceExplanation, PodsExplanation
from scheduler.common.text import counted


def print_pods(explanation: PodsExplanation) -> None:
    pods, workloads = sorted(explanation.pods, key=_waits), sorted(explanation.workloads, key=_waits)
    verdicts = Counter(each.verdict for each in pods)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    say(
        f"{counted(len(pods), 'GPU pod')} still starting: {tally}"
        if pods
        else "No GPU pod is still starting."
    )
    rows = [[each.pod, each.node or "-", each.phase, each.verdict, each.reason] for each in pods]
    Table("Pods", ["Pod", "Node", "Phase", "Verdict", "Reason"], rows).print()
    rows = [[each.workload, each.phase, each.verdict, each.reason] for each in workloads]
    Table("Workloads without pods", ["Workload", "Phase", "Verdict", "Reason"], rows).print()
    print_list("Warnings", explanation.warnings)
    if explanation.held and not all(map(_waits, [*pods, *workloads])):
        heading(f"Nothing is done about these: {explanation.held}")


def print_namespace(explanation: NamespaceExplanation) -> None:
    print_pods(explanation)
    rows = [[each.workload, each.reason] for each in explanation.obstacles]
    Table("Not running for other reasons", ["Workload", "Reason"], rows).print()
    ahead = [each for each in explanation.maintenance if each.stage == "scheduled"]
    _print_notices("Maintenance ahead", ahead)
    if not ahead:
        heading("No maintenance is known to be ahead of the nodes that its pods run on.")
    _print_notices("Stopped lately", [each for each in explanation.maintenance if each.stage == "stopped"])


def _print_notices(title: str, notices: Sequence[WorkloadNotice]) -> None:
    """A table would cut off the command at the end of a message."""
    if notices:
        heading(title)
    for each in notices[:MOST_ROWS]:
        say(f"  {each.workload}: {f'{clock(each.at)} UTC' if each.at else 'no time is set'}")
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", each.message[:1000]):
            say(f"    {sentence}")
    say_what_is_left(len(notices))


def _waits(judgement: Judgement) -> bool:
    return judgement.verdict == "wait"
