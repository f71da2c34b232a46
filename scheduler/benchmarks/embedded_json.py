"""Finds JSON objects among the other lines of a log."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from scheduler.benchmarks.reading import NoResult

_START = re.compile(r'\{\s*+"')
# Each decoding error counts the lines before it, so a log full of them would take minutes.
_MOST_BROKEN = 1000


def objects_in(output: str, keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """The outermost objects with one of the keys. If such an object is broken, there is no result."""
    decoder, position, broken = json.JSONDecoder(), 0, 0
    while start := _START.search(output, position):
        try:
            found, position = decoder.raw_decode(output, start.start())
        except json.JSONDecodeError as error:
            position, broken = max(error.pos, start.end()), broken + 1
            if broken > _MOST_BROKEN or any(f'"{key}"' in output[start.start() : position] for key in keys):
                raise NoResult(
                    f"the JSON is cut off or broken at line {error.lineno} of the output"
                ) from None
        except (ValueError, RecursionError):
            raise NoResult("the JSON is nested too deeply, or has a number that is too long") from None
        else:
            if not found.keys().isdisjoint(keys):
                yield found
