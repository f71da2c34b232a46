"""Prints what the checks found."""

from collections.abc import Collection
from dataclasses import asdict

import typer

from cli.doctor.examination import examine
from cli.doctor.names import Check
from cli.options import Format, Global
from cli.run.command import command
from cli.views.text import print_json, say


@command
async def doctor(skip: Collection[Check], output: Format) -> None:
    findings = await examine(Global.context, skip)
    healthy = all(finding.status != "fail" for finding in findings.values())
    if output == Format.JSON:
        print_json(
            {"ok": healthy, "checks": [{"name": name, **asdict(each)} for name, each in findings.items()]}
        )
    else:
        width = max(map(len, findings))
        for name, finding in findings.items():
            status = finding.status.upper() if finding.remedy else finding.status
            say(f"{status:7}  {name:{width}}  {finding.message}")
            if finding.remedy:
                say(f"{'':7}  {'':{width}}  remedy: {finding.remedy}")
    if not healthy:
        raise typer.Exit(1)
