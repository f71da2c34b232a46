"""`gpurefit upgrade report`."""

from datetime import UTC, datetime
from pathlib import Path

from cli.options import Format, Global
from cli.run.command import command
from cli.run.page_file import write_page
from cli.run.record import read_record
from cli.run.situation import look
from cli.views.report import print_report, report_page
from kube.api import Api
from kube.cluster import Cluster
from kube.credentials import Credentials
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
    seen = await look("upgrade report", snapshot, policy, now, needs_nodes=True, needs_ledger=True)
    record = upgrade_to_report(seen.ledger, name)
    stored, warnings = list[Operation](), list[str]()
    if not snapshot:
        async with Api(Credentials(Global.context), "upgrade report") as api:
            stored, warnings = await read_operations(api, Operation, _selector(record.spec.name))
    operations = whole_record(seen.snapshot, seen.policy, seen.snapshot.nodes.values(), stored, seen.now)
    result = report_upgrade(seen.snapshot, seen.policy, seen.ledger, record, seen.now, operations)
    result.jobs_recorded &= not (snapshot or warnings)
    result.warnings += warnings
    if html:
        write_page(html, report_page(result), seen.warnings)
    seen.show(result, output, print_report)


async def make_report(cluster: Cluster, name: str | None) -> Report:
    name = upgrade_to_report(cluster.ledger.cached, name).spec.name
    operations, warnings = await read_record(
        cluster, Operation, _selector(name), cluster.snapshot.nodes.values()
    )
    ledger = cluster.ledger.cached
    record = upgrade_to_report(ledger, name)
    result = report_upgrade(cluster.snapshot, cluster.policy, ledger, record, datetime.now(UTC), operations)
    result.jobs_recorded &= not warnings
    result.warnings += warnings
    return result


def _selector(rollout: str) -> str:
    return f"{keys.OPERATION_ROLLOUT}={label(rollout)}"
