"""Asks Prometheus. Nothing here returns, logs or raises a credential."""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import Collection, Mapping
from typing import Literal

import aiohttp
from pydantic import BaseModel, ValidationError

from kube.api import Api, KubeError
from kube.secrets import read_secret
from models.policy.soak import Prometheus, SoakQuery
from models.values import format_duration, plain_line
from scheduler.rollout.soak import Series

_MOST_MIB = 8
_LONGEST_QUOTE = 160


class _NoAnswer(Exception):
    pass


class _Sample(BaseModel):
    metric: dict[str, str]
    value: tuple[float, float]


class _Vector(BaseModel):
    resultType: Literal["vector"]
    result: list[_Sample]


class _Reply(BaseModel):
    data: _Vector | None = None
    error: str = ""
    warnings: list[str] = []


async def ask(api: Api, server: Prometheus, queries: Mapping[str, SoakQuery]) -> dict[str, Series | str]:
    """By name, each query's series, or why there are none."""
    try:
        secret = await read_secret(api, server.secret) if server.secret else {}
        login, tls = _login(server, secret), _trust(server, secret)
    except KubeError as error:
        return dict.fromkeys(queries, f"Secret {server.secret} cannot be read (status {error.status})")
    except _NoAnswer as problem:
        return dict.fromkeys(queries, str(problem))
    hidden = [*login.split()[1:], secret.get("password", "")]
    # An answer that is not compressed is as large as it looks.
    headers = server.headers | {"Accept-Encoding": "identity"} | ({"Authorization": login} if login else {})

    async def answer(query: SoakQuery) -> Series | str:
        try:
            return _series(query, *await _get(session, server, query), hidden)
        except _NoAnswer as problem:
            return str(problem)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=server.timeout.total_seconds()),
        auto_decompress=False,
        trust_env=True,
    ) as session:
        return dict(zip(queries, await asyncio.gather(*map(answer, queries.values())), strict=True))


def _login(server: Prometheus, secret: Mapping[str, str]) -> str:
    if token := secret.get("token", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise _NoAnswer(f"`token` in Secret {server.secret} is not one line of ASCII")
        return f"Bearer {token}"
    if {"username", "password"} <= secret.keys():
        return "Basic " + b64encode(f"{secret['username']}:{secret['password']}".encode()).decode()
    if server.secret and ("ca.crt" not in secret or secret.keys() & {"token", "username", "password"}):
        raise _NoAnswer(f"Secret {server.secret} is missing, or lacks `token`, or `username` and `password`")
    return ""


def _trust(server: Prometheus, secret: Mapping[str, str]) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cadata=secret["ca.crt"]) if secret.get("ca.crt") else True
    except (ssl.SSLError, ValueError, TypeError):
        raise _NoAnswer(f"`ca.crt` in Secret {server.secret} is not a PEM certificate") from None


async def _get(session: aiohttp.ClientSession, server: Prometheus, query: SoakQuery) -> tuple[int, bytes]:
    url, patience, body = f"{server.url}/api/v1/query", format_duration(server.timeout), bytearray()
    params = {"query": query.expr, "timeout": patience}
    try:
        # No redirect is followed, since the credentials are for this host alone.
        async with session.get(url, params=params, allow_redirects=False) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MOST_MIB << 20:
                    advice = f"aggregate it by {query.node_label}"
                    raise _NoAnswer(f"Prometheus's answer is larger than {_MOST_MIB} MiB, so {advice}")
            return response.status, bytes(body)
    except aiohttp.ClientConnectorCertificateError:
        raise _NoAnswer("Prometheus's certificate is not trusted; see `ca.crt` in its Secret") from None
    except TimeoutError:
        raise _NoAnswer(f"Prometheus did not answer within {patience}") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise _NoAnswer(f"Prometheus does not answer ({type(error).__name__})") from None


def _series(query: SoakQuery, status: int, body: bytes, hidden: Collection[str]) -> Series:
    try:
        reply = _Reply.model_validate_json(body)
    except ValidationError:
        reply = _Reply()
    if status != 200 or reply.error:
        words = f": {_quote(reply.error, hidden)}" if reply.error else ""
        raise _NoAnswer(f"Prometheus answered {status}{words}")
    if reply.data is None:
        raise _NoAnswer("the answer is not an instant vector of numbers from Prometheus")
    # Remarks on the query's style begin with "PromQL". Other warnings mean that data is missing.
    if gaps := [warning for warning in reply.warnings if not warning.startswith("PromQL ")]:
        raise _NoAnswer(f"Prometheus gave only part of the answer: {_quote(gaps[0], hidden)}")
    return [(sample.metric.get(query.node_label, ""), sample.value[1]) for sample in reply.data.result]


def _quote(words: str, hidden: Collection[str]) -> str:
    """A gateway may repeat the credentials that it refuses."""
    for secret in filter(None, hidden):
        words = words.replace(secret, "***")
    return plain_line(words[:_LONGEST_QUOTE])
