"""Reads the plain JSON form that a user's own program prints."""

import math
from typing import Any

from scheduler.benchmarks.embedded_json import objects_in
from scheduler.benchmarks.reading import Failed, NoResult, Reading
from scheduler.common.text import quoted

_KEYS = ("figures", "failure", "skipped")


def read_json(output: str) -> Reading:
    results = [each for each in objects_in(output, _KEYS) if _is_result(each)]
    for key, outcome, words in (("failure", Failed, "failed"), ("skipped", NoResult, "was skipped")):
        for result in results:
            if (said := result.get(key)) or said == "":
                raise outcome(f"the benchmark {words}: {said or 'it gives no reason'}")
    printed = [result["figures"] for result in results if "figures" in result]
    if not printed:
        raise NoResult('the output has no JSON object with "figures", "failure" or "skipped"')
    # To take the last would hide a slow GPU whose process printed earlier.
    if len(printed) > 1:
        raise NoResult(f'the output has {len(printed)} objects with "figures"; print all figures in one')
    if not isinstance(figures := printed[0], dict) or not figures:
        raise NoResult('"figures" must map at least one name to a number')
    return Reading({name: _number(name, value) for name, value in figures.items()})


def _is_result(found: dict[str, Any]) -> bool:
    """A structured log line may have a count called `skipped`."""
    in_words = any(isinstance(found.get(key), str) for key in _KEYS)
    return "figures" in found or in_words or found.keys() <= set(_KEYS)


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise NoResult(f"the figure {quoted(name)} is not a number")
    try:
        return float(value)
    except OverflowError:
        return math.inf
