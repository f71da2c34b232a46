"""`gpurefit node explain`."""

from pathlib import Path

from cli.options import Format
from cli.run.command import command
from cli.run.situation import look
from cli.run.tenant import pointing_tenants_elsewhere
from cli.views.explain import print_explanation
from scheduler.reports.faults import explain_faults
from scheduler.reports.node import explain_node


@command
async def explain(
    node: str, snapshot: Path | None, policy: Path | None, now: str | None, output: Format
) -> None:
    with pointing_tenants_elsewhere():
        seen = await look("node explain", snapshot, policy, now, needs_nodes=True)
    explanation = explain_node(seen.snapshot, seen.policy, seen.ledger, node, seen.now)
    explanation.faults = explain_faults(seen.snapshot, seen.policy, seen.ledger, node, seen.now)
    seen.show(explanation, output, print_explanation)
