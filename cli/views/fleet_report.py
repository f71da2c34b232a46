"""The fleet report, as text and as a page."""

from collections.abc import Callable, Mapping
from datetime import timedelta

from cli.views.charts import Bar, Chart
from cli.views.page import Page
from cli.views.tables import Table, clock, number, print_facts, print_list
from cli.views.text import say
from models.fleet_report import Figures, FleetReport
from models.values import roughly
from scheduler.common.text import counted

_NO_POOL = "(no pool)"
_MOST_BARS = 12


def print_fleet_report(report: FleetReport) -> None:
    say(f"{_title(report)}, {_period(report)}")
    print_facts(_facts(report))
    for table in _tables(report):
        table.print()
    print_list("Warnings", report.warnings)


def fleet_page(report: FleetReport) -> Page:
    form = "%b %d" if report.interval >= timedelta(days=1) else "%b %d %H:%M"
    series = [
        Bar(each.start.strftime(form), each.gpu_hours_lost, _gpu_hours(each.gpu_hours_lost), "busy")
        for each in report.series
    ]
    charts = [
        Chart("GPU-hours lost", f"each {roughly(report.interval)}, in UTC", series, columns=True),
        Chart("GPU-hours lost by cause", "", _bars(report.gpu_hours_lost_by_cause, _gpu_hours, "busy")),
        Chart("The commonest faults", "", _bars(report.faults, lambda n: counted(int(n), "incident"), "bad")),
        Chart("Driver versions", "now", _bars(report.versions, lambda n: counted(int(n), "node"), "calm")),
    ]
    return Page(
        title=_title(report),
        subtitle=f"{_period(report)}.",
        facts=_facts(report),
        warnings=report.warnings,
        problems=[],
        charts=[chart for chart in charts if any(bar.value for bar in chart.bars)],
        tables=_tables(report),
    )


def _title(report: FleetReport) -> str:
    return f"Fleet report of {report.cluster}" if report.cluster else "Fleet report"


def _period(report: FleetReport) -> str:
    return f"{clock(report.since)} to {clock(report.until)} UTC"


def _facts(report: FleetReport) -> list[tuple[str, str]]:
    still = f", and {report.open_repairs} still open" if report.open_repairs else ""
    repairs = f"{_repair_time(report)} on average, over {counted(report.repairs, 'repair')}"
    lost = f", which lost {_gpu_hours(report.job_gpu_hours_lost)}" if report.jobs_hit else ""
    return [
        ("Fleet", f"{counted(report.nodes, 'node')}, {counted(report.gpus, 'GPU')}"),
        ("Availability", _percent(report.availability)),
        ("Time to repair", (repairs if report.repairs else "no repair ended") + still),
        ("GPU-hours lost", f"{number(report.gpu_hours_lost)} of {number(report.gpu_hours)}"),
        ("Jobs hit", f"{report.jobs_hit or 'none'}{lost}"),
    ]


def _tables(report: FleetReport) -> list[Table]:
    pools = {name or _NO_POOL: figures for name, figures in report.pools.items()}
    overview = [
        [
            *(name, str(each.nodes), _percent(each.availability), _repair_time(each), str(each.repairs)),
            *(number(each.gpu_hours_lost), str(each.jobs_hit)),
        ]
        for name, each in pools.items()
    ]
    offenders = [
        [
            *(
                each.node,
                each.gpu or "-",
                each.pool or _NO_POOL,
                str(each.incidents),
                number(each.gpu_hours_lost),
            ),
            ", ".join(f"{name} ({count})" for name, count in each.faults.items()),
        ]
        for each in report.repeat_offenders
    ]

    def by_pool(title: str, header: list[str], of: Callable[[Figures], Mapping[str, float]]) -> Table:
        rows = []
        for name, total in of(report).items():
            shares = [f"{pool} {number(of(each)[name])}" for pool, each in pools.items() if name in of(each)]
            rows.append([name, number(total), ", ".join(shares)])
        return Table(title, [*header, "By pool"], rows)

    header = ["Pool", "Nodes", "Availability", "Time to repair", "Repairs", "GPU-hours lost", "Jobs hit"]
    return [
        Table("Pools", header, overview),
        by_pool("GPU-hours lost by cause", ["Cause", "GPU-hours"], lambda each: each.gpu_hours_lost_by_cause),
        by_pool("The commonest faults", ["Fault", "Incidents"], lambda each: each.faults),
        Table(
            "Repeat offenders",
            ["Node", "GPU", "Pool", "Incidents", "GPU-hours lost", "Faults"],
            offenders,
        ),
        by_pool("Driver versions now", ["Version", "Nodes"], lambda each: each.versions),
    ]


def _bars(values: Mapping[str, float], words: Callable[[float], str], tone: str) -> list[Bar]:
    return [Bar(name, value, words(value), tone) for name, value in values.items()][:_MOST_BARS]


def _gpu_hours(hours: float) -> str:
    return f"{number(hours)} GPU-hours"


def _percent(share: float) -> str:
    """Rounded down, so that only a fleet that lost nothing has 100%."""
    return f"{int(share * 100_000) / 1000:g}%"


def _repair_time(figures: Figures) -> str:
    seconds = figures.mean_time_to_repair_seconds
    return "-" if seconds is None else roughly(timedelta(seconds=seconds))
