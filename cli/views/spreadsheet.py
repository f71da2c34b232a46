"""The fleet report as CSV: one figure a row, which suits a pivot table."""

import csv
import re
import sys
from collections.abc import Iterator

from cli.views.text import printable
from models.fleet_report import Figures, FleetReport
from scheduler.common.text import stamp

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet takes anything else for a formula, a number, a date or a truth value.
_STAYS_TEXT = re.compile(rf"(?!(true|false)\s*$|({_MONTHS})[a-z]*\W*\d)[a-z]|$", re.IGNORECASE)
# Where a semicolon separates cells, a formula could begin after one.
_AFTER_A_SEPARATOR = re.compile(r"(?<=;)(?=[\s\"]*[-=+@])")


def print_csv(report: FleetReport) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["cluster", "since", "until", "scope", "pool", "measure", "of", "value"])
    head = [as_text(report.cluster or ""), stamp(report.since), stamp(report.until)]
    scopes = [("fleet", "", report), *(("pool", name, pool) for name, pool in report.pools.items())]
    for scope, pool, figures in scopes:
        writer.writerows([*head, scope, as_text(pool), *row] for row in _rows(figures))
    for each in report.repeat_offenders:
        scope, name = ("gpu", f"GPU {each.gpu}") if each.gpu else ("node", each.node)
        writer.writerow([*head, scope, as_text(each.pool), "incidents", as_text(name), each.incidents])


def _rows(figures: Figures) -> Iterator[tuple[str, str, object]]:
    for measure, value in figures.model_dump(include=set(Figures.model_fields)).items():
        parts = value if isinstance(value, dict) else {"": value}
        for name, figure in parts.items():
            yield measure, as_text(f"driver {name}" if measure == "versions" else name), figure


def as_text(text: str) -> str:
    text = _AFTER_A_SEPARATOR.sub("'", printable(text))
    return text if _STAYS_TEXT.match(text) else f"'{text}"
