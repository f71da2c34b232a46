"""`gpurefit fleet`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="The fleet over time.", no_args_is_help=True)


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@app.command()
def report(
    since: Annotated[str, typer.Option(help="How far back, such as 30d, or a date or a time.")] = "30d",
    until: Annotated[
        str | None, typer.Option(help="Where the period ends, likewise. By default, now.")
    ] = None,
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = ReportFormat.TEXT,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write one self-contained page, with plots.")
    ] = None,
) -> None:
    """Show availability, time to repair, GPU-hours lost, faults and versions, by pool. It writes nothing."""
    from cli.run import fleet_report

    fleet_report.report(since, until, output, html)
