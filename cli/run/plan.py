"""`gpurefit upgrade plan`."""

from pathlib import Path

from cli.options import Format
from cli.run.command import command, read_file
from cli.run.page_file import write_page
from cli.run.situation import look
from cli.views.plan import plan_page, print_plan
from models.document import InputError
from models.spec import SpecOrManifest
from scheduler.claims.membership import running_record
from scheduler.reports.plan import plan_upgrade
from scheduler.rollout.admission import spec_refusal


@command
async def plan(
    file: Path, snapshot: Path | None, policy: Path | None, now: str | None, output: Format, html: Path | None
) -> None:
    spec = read_file(SpecOrManifest, file).spec
    seen = await look("upgrade plan", snapshot, policy, now, needs_nodes=True)
    # An upgrade under way may have changed the very labels that its spec selects.
    if not running_record(seen.ledger, spec) and (refusal := spec_refusal(seen.snapshot, seen.policy, spec)):
        raise InputError(refusal)
    result = plan_upgrade(seen.snapshot, seen.policy, seen.ledger, spec, seen.now)
    if html:
        write_page(html, plan_page(result), seen.warnings)
    seen.show(result, output, print_plan)
