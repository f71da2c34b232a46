"""`gpurefit upgrade report`."""

from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path

from cli.options import Format
from cli.run.command import command
from cli.run.page_file import write_page
from cli.run.record import read_record
from cli.run.situation import Situation, look
from cli.views.report import print_report, report_page
from kube.cluster import Cluster
from kube.operations import read_operations
from models import keys
from models.operation import Operation
from models.report import Report
from scheduler.record.objects import label, whole_record
from scheduler.reports.rollout import report_upgrade, upgrade_to_report


@command
async def report(
    name: str | None,
    snapshot: Path | None,
    policy: Path | None,
    now: str | None,
    output: Format,
    html: Path | None,
) -> None:
    async with AsyncExitStack() as stack:
        seen = await look(
            "upgrade report", snapshot, policy, now, needs_nodes=True, needs_ledger=True, keep_open=stack
        )
        name = upgrade_to_report(seen.ledger, name).spec.name
        stored, warnings = list[Operation](), list[str]()
        if seen.cluster:
            stored, warnings = await read_operations(seen.cluster.api, Operation, _selector(name))
    operations = whole_record(seen.snapshot, seen.policy, seen.snapshot.nodes.values(), stored, seen.now)
    result = _report(seen, name, operations, warnings)
    result.jobs_recorded &= not snapshot
    if html:
        write_page(html, report_page(result), seen.warnings)
    seen.show(result, output, print_report)


async def make_report(cluster: Cluster, name: str | None) -> Report:
    name = upgrade_to_report(cluster.ledger.cached, name).spec.name
    operations, warnings = await read_record(
        cluster, Operation, _selector(name), cluster.snapshot.nodes.values()
    )
    seen = Situation(cluster.snapshot, cluster.policy, cluster.ledger.cached, datetime.now(UTC), [])
    return _report(seen, name, operations, warnings)


def _report(seen: Situation, name: str, operations: list[Operation], warnings: list[str]) -> Report:
    record = upgrade_to_report(seen.ledger, name)
    result = report_upgrade(seen.snapshot, seen.policy, seen.ledger, record, seen.now, operations)
    result.jobs_recorded &= not warnings
    result.warnings += warnings
    return result


def _selector(rollout: str) -> str:
    return f"{keys.OPERATION_ROLLOUT}={label(rollout)}"
