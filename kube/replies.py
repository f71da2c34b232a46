"""Reads the JSON that the API server sends, however long, deep or odd an object in it is."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from pydantic_core import from_json

from models.cluster.base import KubeObject
from models.cluster.node import Node
from models.cluster.pod import Pod
from models.listing.shapes import reply_shape_of

# The API server accepts 10,000 levels. No field that we read lies deeper than 15.
_DEEPEST = 64
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[-+.0-9eE]{100,}+')


async def lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Of any length: JSON's escapes can make one object six times as large as it is in etcd."""
    begun: list[bytes] = []
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)


def read_json(content: bytes, model: type[KubeObject] | None = None) -> Any:
    """Raises ValueError for what is not JSON. With a model, it may leave out what that does not read."""
    if model in (Node, Pod):
        with suppress(ValueError, RecursionError):
            return _decoder(model).decode(content)
    try:
        return from_json(content)
    except ValueError:
        # The API server passes free-form fields on as they came, and one of them would cost a whole list.
        return from_json(_tamed(content.decode(errors="replace")))


@cache
def _decoder(model: type[KubeObject]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(reply_shape_of(model))


def _tamed(text: str) -> str:
    """With null for what lies too deep and for endless numbers, and with no half of a surrogate pair."""
    kept, position, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        token, shallow = match[0], depth <= _DEEPEST
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if shallow:
            kept += [text[position : match.start()], _tamed_token(token) if depth <= _DEEPEST else "null"]
        position = match.end()
    return "".join([*kept, text[position:]])


def _tamed_token(token: str) -> str:
    if not token.startswith('"'):
        return token if len(token) == 1 else "null"
    return json.dumps(json.loads(token).encode(errors="replace").decode()) if "\\u" in token else token
