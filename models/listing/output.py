"""The objects in one output of kubectl, in whichever format it was written."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class Output(NamedTuple):
    head: Any
    """All but the items. It gains its keys as `items` is consumed, and is whole only after that."""
    items: Iterable[object] = ()


def objects_in(output: Output, seen: dict[int, object]) -> Iterator[dict[str, Any]]:
    """`seen` gathers the lists that were read whole, by their ids."""
    head = output.head
    held: list[bytes] = []
    for item in output.items:
        if not isinstance(item, dict):
            continue
        if held or any(key not in item and key not in head for key in ("apiVersion", "kind")):
            # With sorted keys, a NodeList says what its items are only after the last of them.
            held.append(zlib.compress(pickle.dumps(item), 1))
        else:
            yield from _objects(_shared(head) | item, seen)
    for packed in held:
        yield from _objects(_shared(head) | pickle.loads(zlib.decompress(packed)), seen)
    yield from _objects(head, seen)


def _shared(listing: dict[str, Any]) -> dict[str, Any]:
    """A list straight from the API names the kind only once."""
    return {
        "apiVersion": listing.get("apiVersion"),
        "kind": str(listing.get("kind", "")).removesuffix("List"),
    }


def _objects(value: object, seen: dict[int, object]) -> Iterator[dict[str, Any]]:
    """Lists may hold lists."""
    # Through YAML aliases, a small file can name one list without end.
    if id(value) in seen:
        return
    if isinstance(value, list):
        seen[id(value)] = value
        for item in value:
            yield from _objects(item, seen)
    elif isinstance(value, dict) and isinstance(items := value.get("items"), list):
        if id(items) not in seen:
            seen[id(items)] = items
            yield from _objects([_shared(value) | item for item in items if isinstance(item, dict)], seen)
    elif isinstance(value, dict) and "kind" in value:
        yield value
