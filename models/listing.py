"""Reads what `kubectl get ... -o json` or `-o yaml` wrote."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import ValidationError

from models import keys
from models.cluster.base import ConfigMap, KubeObject
from models.cluster.kinds import KINDS
from models.document import InputError, decode
from models.snapshot import Snapshot

_MAX_DEPTH = 100


def read_listing(content: bytes) -> tuple[Snapshot, list[str]]:
    """Returns the snapshot, and a warning for each object that had to be left out."""
    models: dict[tuple[str, str], type[KubeObject]] = {(kind.group, kind.kind): kind.model for kind in KINDS}
    snapshot, warnings = Snapshot(), []
    try:
        objects = [raw for document in _documents(decode(content)) for raw in _objects(document)]
    except RecursionError:
        raise InputError("nested too deeply to be kubectl's output") from None
    for raw in objects:
        metadata, kind = raw.get("metadata"), str(raw.get("kind"))
        metadata = metadata if isinstance(metadata, dict) else {}
        if (kind, metadata.get("namespace")) == ("ConfigMap", keys.NAMESPACE):
            model: type[KubeObject] | None = ConfigMap
        else:
            model = models.get((str(raw.get("apiVersion", "")).rpartition("/")[0], kind))
        try:
            if model:
                snapshot.put(model.model_validate(raw))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            warnings.append(f"left out {kind} {metadata.get('name')}: cannot read its {field}")
    if not objects:
        raise InputError("holds no Kubernetes objects; expected the output of `kubectl get ... -o json`")
    return snapshot, warnings


def _documents(text: str) -> Iterator[object]:
    """Several outputs may have been appended to one file."""
    text = text.strip()
    if not text.startswith(("{", "[")):
        yield from _yaml_documents(text)
        return
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        try:
            document, position = decoder.raw_decode(text, position)
        except ValueError as error:
            raise InputError(f"not valid JSON: {error}") from None
        yield document
        while position < len(text) and text[position] in " \t\r\n\ufeff":
            position += 1


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Times stay text, as they are in JSON."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def _yaml_documents(text: str) -> Iterator[object]:
    # kubectl writes no separator, and a second list appended to the first would silently replace it.
    text = text.replace("\r\n", "\n").replace("\napiVersion: v1\nitems:", "\n---\napiVersion: v1\nitems:")
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                # The C loader would overflow the stack.
                raise RecursionError
        yield from yaml.load_all(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None


def _objects(document: object) -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item)
    elif isinstance(document, dict) and isinstance(items := document.get("items"), list):
        # A list straight from the API names the kind only once.
        kind = str(document.get("kind", "")).removesuffix("List")
        shared = {"apiVersion": document.get("apiVersion"), "kind": kind}
        yield from _objects([shared | item for item in items if isinstance(item, dict)])
    elif isinstance(document, dict) and "kind" in document:
        yield document
