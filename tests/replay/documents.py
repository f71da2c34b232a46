"""The JSON documents that the engine stores in a cluster, each with the place where it stands."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from lab import names

FILE = "documents.json"


def read(folder: Path) -> dict[str, list[str]]:
    return json.loads((folder / FILE).read_text()) if (folder / FILE).exists() else {}


def add_one_of_each_shape(lab, folder: Path) -> None:
    """Two documents in one place count as one if they have the same fields."""
    earlier = ((place, text) for place, texts in read(folder).items() for text in texts)
    kept, seen = {}, set()
    for place, text in (*earlier, *_written(lab)):
        fields = {(place, field) for field in _fields(json.loads(text))}
        if not fields <= seen:
            seen |= fields
            kept.setdefault(place, []).append(text)
    (folder / FILE).write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")


def _written(lab) -> Iterator[tuple[str, str]]:
    for request in lab.engine_requests():
        body, name = request.get("requestObject") or {}, request.get("objectRef", {}).get("name", "")
        places = [*(body.get("metadata", {}).get("annotations") or {}).items()]
        for key, text in (body.get("data") or {}).items():
            places.append((key if name == names.LEDGER else name, text))
        for place, text in places:
            if re.match(r"gpurefit|\w+\.json$", place) and re.match(r'\{"|\[\{', text or ""):
                yield re.sub(r"^(gpurefit/last|gpurefit-evidence)-.*", r"\1", place), text
    for each in lab.api.items(names.OPERATIONS):
        yield "NodeOperation spec", json.dumps(each["spec"])
    for each in lab.api.items(names.ROLLOUTS):
        yield "NodeRollout spec", json.dumps(each["spec"] | {"name": each["metadata"]["name"]})
        yield "NodeRollout status", json.dumps(each["status"])


def _fields(value) -> set[str]:
    """A word such as an outcome or a phase counts too."""
    if isinstance(value, list):
        return {field for each in value for field in _fields(each)}
    if not isinstance(value, dict):
        return {value} if isinstance(value, str) and re.fullmatch(r"[a-z-]+", value) else set()
    named = {key: key if key.isalpha() else "*" for key in value}
    return {f"{named[key]}.{field}" for key, inner in value.items() for field in {"", *_fields(inner)}}
