"""Reads what `kubectl get ... -o json` or `-o yaml` wrote, without ever holding all of it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from models import keys
from models.cluster.base import ConfigMap, KubeObject
from models.cluster.kinds import KINDS, unreadable_warning
from models.document import InputError
from models.listing.from_json import json_outputs
from models.listing.from_yaml import yaml_outputs
from models.listing.output import objects_in
from models.listing.text import EXPECTED, Text
from models.snapshot import Snapshot

CHUNK_BYTES = 256 * 1024
_MOST_WARNINGS = 10
_MODELS: dict[tuple[str, str], type[KubeObject]] = {(kind.group, kind.kind): kind.model for kind in KINDS}


def read_listing(content: bytes) -> tuple[Snapshot, list[str]]:
    """Returns the snapshot, and warnings about what had to be left out."""
    return read_chunks(content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))


def read_chunks(chunks: Iterable[bytes]) -> tuple[Snapshot, list[str]]:
    """As `read_listing`. The chunks may end anywhere, but the first must be four bytes or the whole."""
    text, snapshot, found = Text(iter(chunks)), Snapshot(), False
    pages: list[str] = []
    left_out: list[str] = []
    try:
        for raw in _objects(text, pages):
            found = True
            if warning := _put(snapshot, raw):
                left_out.append(warning)
    except RecursionError:
        raise InputError("nested too deeply to be kubectl's output") from None
    if not found:
        raise InputError(
            f"holds no Kubernetes objects; {text.complaints[0] if text.complaints else EXPECTED}"
        )
    return snapshot, at_most_a_few(text.complaints + pages + left_out)


def at_most_a_few(warnings: list[str]) -> list[str]:
    more = len(warnings) - _MOST_WARNINGS
    return [*warnings[:_MOST_WARNINGS], f"and {more} more like these"] if more > 0 else warnings


def _objects(text: Text, warnings: list[str]) -> Iterator[dict[str, Any]]:
    start = text.beginning()
    if re.match(r"(NAMESPACE|NAME) {2,}", start):
        raise InputError(f"is a table; {EXPECTED}")
    seen: dict[int, object] = {}
    for output in json_outputs(text) if start.startswith(("{", "[")) else yaml_outputs(text):
        yield from (raw for raw in objects_in(output, seen) if raw.get("kind") != "Status")
        match output.head:
            case {"kind": "Status", "message": str(message)}:
                text.complaints.append(f"the API server said: {message[:200]}")
            case {"kind": str(kind), "metadata": {"continue": str(token)}} if token:
                warnings.append(f"its {kind[:63]} is only the first page of a longer list")


def _put(snapshot: Snapshot, raw: dict[str, Any]) -> str | None:
    """Says what we should have read, but could not. Other projects' kinds are just ignored."""
    metadata, kind = raw.get("metadata"), str(raw.get("kind"))
    metadata = metadata if isinstance(metadata, dict) else {}
    group, name = str(raw.get("apiVersion", "")).rpartition("/")[0], metadata.get("name")
    left_out = f"left out {kind[:63]} {name[:253] if isinstance(name, str) else 'without a name'}"
    ours = (kind, metadata.get("namespace")) == ("ConfigMap", keys.NAMESPACE)
    model = ConfigMap if ours else _MODELS.get((group, kind))
    if model is None:
        meant = _mistaken_for(group, kind)
        return meant and f"{left_out}: its apiVersion or kind is not quite that of a {meant}"
    try:
        item = model.read(raw)
    except ValidationError:
        return f"{left_out}: cannot read its metadata.name"
    snapshot.put(item)
    return unreadable_warning(item) if item.unreadable else None


def _mistaken_for(group: str, kind: str) -> str | None:
    """An edited file may have lost an apiVersion, or the spelling of a kind."""
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind)).lower()
    return next(
        (each.kind for each in KINDS if each.kind.lower() == letters and group in ("", each.group)), None
    )
