"""Reads `dcgmi diag -j`: whether the GPUs passed, and the speeds that it mentions on the way."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from pydantic import ValidationError

from models.policy.benchmarks import Better
from scheduler.benchmarks.dcgm_report import Category, Check, Finding, Report, Result
from scheduler.benchmarks.embedded_json import objects_in
from scheduler.benchmarks.reading import Failed, NoResult, Reading
from scheduler.common.text import some

_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic", "Overall Result")
_CONFIGURATION = 5
# DCGM files these under configuration too: a missing GPU, a narrow PCIe link, and an untrained fabric.
_HARDWARE_ERRORS = (20, 46, 112)
_NUMBER = r"\s++(\d++(?:\.\d++)?)"
_PHRASES: dict[Better, dict[str, str]] = {
    "higher": {
        "gflops": rf"calculated at approximately{_NUMBER} gigaflops",
        "pcie-to-gpu": rf"Host to GPU bandwidth:{_NUMBER} GB/s",
        "pcie-to-host": rf"GPU to Host bandwidth:{_NUMBER} GB/s",
        "pcie-both": rf"bidirectional bandwidth:{_NUMBER} GB/s",
    },
    "lower": {
        "latency-to-gpu": rf"Host to GPU latency:{_NUMBER} us",
        "latency-to-host": rf"GPU to Host latency:{_NUMBER} us",
        "latency-both": rf"bidirectional latency:{_NUMBER} us",
    },
}


def read_dcgm(output: str, better: Better) -> Reading:
    reports = _reports(output)
    diagnoses = [report.diagnosis for report in reports if report.diagnosis]
    categories = [category for each in diagnoses for category in each.test_categories]
    checks = [check for category in categories for check in category.tests]
    failures = [failure for check in checks for failure in _failures(check)]
    if hardware := [words for words, is_setting in failures if not is_setting]:
        raise Failed("; ".join(dict.fromkeys(hardware)))
    if failures:
        raise NoResult(f"DCGM objects to a setting, not to the hardware: {failures[0][0]}")
    if error := next((each.runtime_error for each in diagnoses if each.runtime_error), None):
        raise NoResult(f"DCGM could not run: {error}")
    if any(report.overall not in (None, "Pass") for report in reports):
        raise NoResult("DCGM gave up its iterations, and names no test that failed")
    _require_all_ran(categories)
    return Reading(_figures(checks, better))


def _reports(output: str) -> list[Report]:
    try:
        reports = [Report.model_validate(each) for each in objects_in(output, _KEYS)]
    except ValidationError:
        raise NoResult("the JSON does not have the shape of DCGM 3.x or 4.x") from None
    if not reports:
        raise NoResult("the output has no report of `dcgmi diag -j`")
    return reports + [each for report in reports for each in report.iterations if each]


def _has(result: Result, status: str) -> bool:
    return result.status.lower() == status


def _all_results(check: Check) -> list[Result]:
    """A test that did not run has none, which counts as one without a status."""
    return [*check.results, *filter(None, [check.test_summary])] or [Result()]


def _failures(check: Check) -> Iterator[tuple[str, bool]]:
    """What failed, and whether only a setting is to blame."""
    summary = check.test_summary or Result()
    failed = [result for result in check.results if _has(result, "fail")]
    # The summary repeats each GPU's findings, and adds those that belong to none.
    placed = {finding for result in failed for finding in result.warnings}
    general = [finding for finding in summary.warnings if finding not in placed]
    for result in failed:
        where = f" on {result.entity_group} {result.entity}" if result.entity is not None else ""
        yield _described(f"{check.name} failed{where}", result.warnings or general)
    if _has(summary, "fail") and (general or not failed):
        yield _described(f"{check.name} failed", general)


def _described(what: str, findings: list[Finding]) -> tuple[str, bool]:
    if not findings:
        return what, False
    gravest = min(findings, key=_is_setting)
    return f"{what}: {gravest.text}", _is_setting(gravest)


def _is_setting(finding: Finding) -> bool:
    return finding.error_severity == _CONFIGURATION and finding.error_id not in _HARDWARE_ERRORS


def _require_all_ran(categories: list[Category]) -> None:
    """Healthy nodes skip some deployment checks, and EUD, which few install. No other may be skipped."""
    every = [check for category in categories for check in category.tests]
    hardware = [check for each in categories if each.category != "Deployment" for check in each.tests]
    required = [check for check in hardware if "eud" not in check.name.lower()] or hardware
    if skipped := {
        each.name for each in required if not all(_has(one, "pass") for one in _all_results(each))
    }:
        raise NoResult(f"DCGM skipped {some(skipped, 6)}; give --run only the tests that these GPUs support")
    if not any(_has(result, "pass") for check in every for result in _all_results(check)):
        raise NoResult("DCGM ran no test")
    for check in every:
        for result in _all_results(check):
            if result.status.lower() not in ("pass", "skip", "not run"):
                raise NoResult(f"DCGM gives {check.name} the unknown status {result.status}")
            if result.warnings and _has(result, "pass"):
                raise NoResult(f"DCGM passed {check.name} in spite of an error: {result.warnings[0].text}")


def _figures(checks: list[Check], better: Better) -> dict[str, float]:
    """A figure that is mentioned several times, as with iterations, gets their mean."""
    seen: defaultdict[str, list[float]] = defaultdict(list)
    for (kind, phrase), check in product(_PHRASES[better].items(), checks):
        gpus = [each for each in check.results if each.entity_group == "GPU"]
        mentions = [re.findall(phrase, "\n".join(each.info)) for each in gpus]
        # DCGM 4.x drops the remarks beyond a fixed number, and a slow GPU may be among those left out.
        if any(mentions) and not all(mentions):
            raise NoResult(f"DCGM left out {kind} for some GPUs; use 4.2.3 or later, or --run fewer tests")
        for gpu, numbers in zip(gpus, mentions, strict=True):
            for number in numbers:
                seen[kind if gpu.entity is None else f"{kind}/gpu{gpu.entity}"].append(float(number))
    return {name: sum(values) / len(values) for name, values in seen.items()}
