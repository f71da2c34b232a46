"""Reads nccl-tests and rccl-tests, from their table or from the JSON of `-J`."""

import re
from collections import defaultdict

from pydantic import BaseModel, Field, ValidationError

from models.policy.benchmarks import Better
from scheduler.benchmarks.embedded_json import objects_in
from scheduler.benchmarks.nccl_table import HEADER, Row, rows_of
from scheduler.benchmarks.reading import Failed, NoResult, Reading

_BOUNDS = re.compile(r"# Out of bounds values *+: *+(\d++) ++(OK|FAILED)")
# Without the line's end, a verdict may have been cut off.
_AVERAGE = re.compile(r"# Avg bus bandwidth *+:(.{1,200})\n")
_ERROR = re.compile(r"Test (?:NCCL|CUDA|HIP) failure.*")
_TOO_SLOW = "the average bus bandwidth is below what NCCL_TESTS_MIN_BW allows"
_WRONG = "the collective computed wrong values"


class _Half(BaseModel, defer_build=True):
    time: float | None = None
    cpu_time: float = 0
    bus_bw: float
    nwrong: float | None = None


class _Result(BaseModel, defer_build=True):
    size: int = Field(ge=0, lt=2**64)
    out_of_place: _Half | None = None
    in_place: _Half


class _Check(BaseModel, defer_build=True):
    okay: bool | str = "unchecked"
    count: int = 0


class _Report(BaseModel, defer_build=True):
    results: list[_Result]
    out_of_bounds: _Check
    average_bus_bandwidth: _Check = Field(default_factory=_Check)


def read_nccl(output: str, better: Better) -> Reading:
    """A size that has several rows, as with several types or cycles, gets their mean."""
    rows = _from_table(output) if HEADER.search(output) else _from_json(output)
    if wrong := next((row for row in rows if row.wrong), None):
        raise Failed(f"{_WRONG} at the size {_size_name(wrong.size)}")
    by_size: defaultdict[str, list[float]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: -row.size):
        if row.size:
            by_size[_size_name(row.size)].append(row.microseconds if better == "lower" else row.bus_bandwidth)
    if not by_size:
        raise NoResult("the table has no rows")
    return Reading({name: sum(each) / len(each) for name, each in by_size.items()}, next(iter(by_size)))


def _from_table(output: str) -> list[Row]:
    if any(verdict == "FAILED" or count.strip("0") for count, verdict in _BOUNDS.findall(output)):
        raise Failed(_WRONG)
    if any("FAILED" in line for line in _AVERAGE.findall(output)):
        raise Failed(_TOO_SLOW)
    header, *others = HEADER.finditer(output)
    if others:
        raise NoResult(f"the output has {len(others) + 1} tables; run one collective in each benchmark")
    footer = _BOUNDS.search(output, header.end())
    if not footer or not _AVERAGE.search(output, footer.end()):
        raise NoResult(_with_error("the table is cut off before the end of its footer", output))
    return list(rows_of(header[1], output[header.end() : footer.start()].split("\n")))


def _from_json(output: str) -> list[Row]:
    found = list(objects_in(output, ("results", "out_of_bounds")))
    if not found:
        raise NoResult(_with_error("the output has no table of nccl-tests or rccl-tests", output))
    try:
        reports = [_Report.model_validate(each) for each in found]
    except ValidationError:
        raise NoResult("the JSON is not a whole report of nccl-tests") from None
    if any(each.out_of_bounds.count or each.out_of_bounds.okay is False for each in reports):
        raise Failed(_WRONG)
    if any(each.average_bus_bandwidth.okay is False for each in reports):
        raise Failed(_TOO_SLOW)
    if len(reports) > 1:
        raise NoResult(f"the output has {len(reports)} reports; run one collective in each benchmark")
    return [_row(result) for result in reports[0].results]


def _row(result: _Result) -> Row:
    half = result.out_of_place or result.in_place
    return Row(
        result.size, half.time or half.cpu_time, half.bus_bw, bool(half.nwrong or result.in_place.nwrong)
    )


def _with_error(problem: str, output: str) -> str:
    error = _ERROR.search(output)
    return f"{problem}: {error[0]}" if error else problem


def _size_name(size: int) -> str:
    """It is rounded, because a collective trims each size to a multiple of its ranks."""
    for letter, unit in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size >= 0.9995 * unit:
            return f"{round(size / unit, 3 if size < 10 * unit else 1):g}{letter}"
    return str(size)
