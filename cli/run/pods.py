"""`gpurefit pods explain`."""

from pathlib import Path

from cli.options import Format
from cli.run.command import command
from cli.run.situation import look
from cli.views.pods import print_pods
from scheduler.pod_init.explain import explain_pods


@command
async def explain(snapshot: Path | None, policy: Path | None, now: str | None, output: Format) -> None:
    seen = await look("pods explain", snapshot, policy, now)
    explanation = explain_pods(seen.snapshot, seen.policy, seen.ledger, seen.now)
    seen.show(explanation, output, print_pods)
