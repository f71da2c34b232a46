"""`gpurefit fleet report`."""

from datetime import UTC, datetime
from pathlib import Path

from cli.fleet import ReportFormat
from cli.options import Global
from cli.run.command import command
from cli.run.page_file import write_page
from cli.run.record import read_record
from cli.views.fleet_report import fleet_page, print_fleet_report
from cli.views.spreadsheet import print_csv
from cli.views.text import note, print_json
from kube.api import Api
from kube.cluster import Cluster
from kube.credentials import Credentials
from models import keys
from models.cluster.base import ConfigMap
from models.cluster.devices import DeviceClass, ResourceSlice
from models.cluster.node import Node
from models.document import InputError
from models.fleet_report import FleetReport
from models.operation import Outage
from models.stored import our_configmap
from models.values import parse_duration
from scheduler.common.collector import collector_paused
from scheduler.common.parsing import moment
from scheduler.common.text import quoted, stamp
from scheduler.record.objects import day
from scheduler.reports.fleet import Period, report_fleet


@command
async def report(since: str, until: str | None, output: ReportFormat, html: Path | None) -> None:
    _period(since, until)
    with collector_paused():
        async with Api(Credentials(Global.context), "fleet report") as api:
            cluster = Cluster(api)
            await cluster.cache.load(ConfigMap, Node, DeviceClass, ResourceSlice)
            result = await make_fleet_report(cluster, since, until)
    if html:
        write_page(html, fleet_page(result), [])
    if output == ReportFormat.JSON:
        print_json(result)
    elif output == ReportFormat.CSV:
        for warning in result.warnings:
            note(f"warning: {warning}")
        print_csv(result)
    else:
        print_fleet_report(result)


async def make_fleet_report(cluster: Cluster, since: str, until: str | None = None) -> FleetReport:
    snapshot, asked = cluster.snapshot, _period(since, until)
    # An unfinished operation is on its node.
    selector = f"{keys.OPERATION_FINISHED}>{day(asked.since) - 1}"
    outages, warnings = await read_record(cluster, Outage, selector, snapshot.nodes.values())
    # Time of which nothing can be known must not count as time without an outage.
    ledger, settings = our_configmap(snapshot, keys.LEDGER_CONFIGMAP), cluster.policy.record
    installed = [(ledger and ledger.created_at) or asked.until, *(each.started_at for each in outages[:1])]
    reaches = max(min(installed), datetime.now(UTC) - settings.max_age)
    if len(outages) >= settings.max_count:
        reaches = max(reaches, outages[-settings.max_count].started_at)
    period = Period(min(max(asked.since, reaches), asked.until), asked.until)
    if until and period.since == period.until:
        raise InputError(f"--until: the record reaches back only to {stamp(reaches)}")
    if period != asked:
        warnings.append(f"the record reaches back only to {stamp(reaches)}, so the period begins there")
    result = report_fleet(snapshot, cluster.policy, outages, period)
    result.cluster, result.warnings = cluster.name, warnings
    return result


def _period(since: str, until: str | None) -> Period:
    now = datetime.now(UTC)
    period = Period(_moment("--since", since, now), min(_moment("--until", until or "0", now), now))
    if period.since >= period.until:
        raise InputError(f"--since: {quoted(since)} is not before {'--until' if until else 'now'}")
    return period


def _moment(option: str, text: str, now: datetime) -> datetime:
    try:
        return moment(text) or now - parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}; or give a date such as 2027-01-01") from None
