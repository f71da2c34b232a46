"""Requests to the Kubernetes API, as plain JSON.

The client library's generated models are six times slower to parse and several times larger, so
it only supplies the credentials.
"""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, Self, TypeVar

import aiohttp
from opentelemetry import trace

from kube import paths
from kube.credentials import Credentials
from kube.replies import lines, read_json
from models.cluster.base import KubeObject
from models.document import InputError

Json = dict[str, Any]
_Model = type[KubeObject] | None
_Reply = TypeVar("_Reply")

# The server ends each watch after this long; one that stays silent much longer is dead.
WATCH_SECONDS = 30
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=WATCH_SECONDS + 10)
_TOKEN_SECONDS = 30
_LONGEST_WAIT = 60
_PAUSES = (0.2, 0.4)
_tracer = trace.get_tracer("gpurefit")


class KubeError(Exception):
    """A refusal by the API server, or with status 0 a failure to reach it."""

    def __init__(self, status: int, message: str, causes: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes or {}
        self.retry_after = 0.0
        """The seconds for which the server has asked to be left alone."""

    @classmethod
    def from_status(cls, code: int, status: Json) -> "KubeError":
        causes = (status.get("details") or {}).get("causes") or []
        return cls(
            code,
            status.get("message") or f"HTTP {code}",
            {cause.get("reason", ""): cause.get("message", "") for cause in causes},
        )

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 408, 409, 429) or self.status >= 500


def _worth_repeating(error: KubeError) -> bool:
    return error.status in (0, 401, 429, 502, 503, 504) and "DisruptionBudget" not in error.causes


@contextmanager
def _traced(method: str, path: str) -> Iterator[trace.Span]:
    """A span only inside a traced step. It gets no header, query, body or message: any may hold a secret."""
    if not trace.get_current_span().is_recording():
        yield trace.INVALID_SPAN
        return
    attributes = {"http.request.method": method, "url.path": path}
    span = _tracer.start_span(
        f"{method} {_resource(path)}", kind=trace.SpanKind.CLIENT, attributes=attributes
    )
    try:
        yield span
    except KubeError as error:
        if error.status:
            span.set_attribute("http.response.status_code", error.status)
        span.set_attribute("error.type", str(error.status or "unreachable"))
        # These two are ordinary answers: it is gone, or someone else was first.
        if error.status not in (404, 409):
            span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        span.end()


def _resource(path: str) -> str:
    """`pods/eviction` for `/api/v1/namespaces/a/pods/b/eviction`."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    if parts[:1] == ["namespaces"] and len(parts) > 2:
        parts = parts[2:]
    return "/".join(parts[::2])


class Api:
    def __init__(self, credentials: Credentials, command: str) -> None:
        self._credentials = credentials
        self._session = aiohttp.ClientSession(
            # The audit log then shows which command made each request.
            headers={"User-Agent": f"gpurefit/{version('gpurefit')} ({command})"},
            read_bufsize=2**22,
        )
        self._authorization: dict[str, str] = {}
        self._authorized_until = 0.0
        self._authorizing = asyncio.Lock()
        self.unauthorized_since: float | None = None

    @property
    def context_name(self) -> str:
        return self._credentials.context_name

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, model: _Model = None, **query: str) -> Json | None:
        """Here and below, a reply may lack what `model` does not read."""
        return await self._unless_missing("GET", path, None, query, model)

    async def text(self, path: str, **query: str) -> str:
        """A reply that is not JSON, such as a pod's log. The caller bounds it with `limitBytes`."""
        # A limit in bytes may cut a character in two, and a container may print anything.
        return (await self._repeated(partial(self._read, "GET", path, None, query))).decode(errors="replace")

    async def create(self, path: str, body: Json, **query: str) -> Json:
        return await self._request("POST", path, body, query)

    async def ensure(self, path: str, body: Json) -> bool:
        """Creates a named object, unless an earlier attempt did. Returns whether this one did."""
        try:
            await self.create(path, body)
        except KubeError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def patch(self, path: str, merge_patch: Json, model: _Model = None, **query: str) -> Json:
        return await self._request("PATCH", path, merge_patch, query, model)

    async def delete(self, path: str, options: Json | None = None, **query: str) -> Json | None:
        return await self._unless_missing("DELETE", path, options, query)

    async def pages(self, path: str, model: _Model = None, **query: str) -> AsyncIterator[Json]:
        query["limit"] = "500"
        while True:
            page = await self._request("GET", path, None, query, model)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    @asynccontextmanager
    async def watch(
        self, path: str, resource_version: str, model: _Model = None
    ) -> AsyncIterator[AsyncIterator[Json]]:
        async def events(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
            async for line in lines(response.content.iter_any()):
                event = read_json(line, model)
                if event["type"] == "ERROR":
                    raise KubeError.from_status(event["object"].get("code", 500), event["object"])
                yield event

        query = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async with self._send("GET", path, None, query, _WATCH_TIMEOUT) as response:
            yield events(response)

    async def _unless_missing(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str], model: _Model = None
    ) -> Json | None:
        try:
            return await self._request(method, path, body, query, model)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    async def _request(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str], model: _Model = None
    ) -> Json:
        async def once() -> Json:
            content = await self._read(method, path, body, query)
            try:
                reply: Json = read_json(content, model)
            except ValueError:
                raise KubeError(0, f"{self._credentials.server} did not answer with JSON") from None
            return reply

        return await self._repeated(once)

    async def _read(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> bytes:
        with _traced(method, path) as span:
            async with self._send(method, path, body, query, _REQUEST_TIMEOUT) as response:
                span.set_attribute("http.response.status_code", response.status)
                return await response.read()

    @staticmethod
    async def _repeated(once: Callable[[], Awaitable[_Reply]]) -> _Reply:
        # Every write of ours is named or conditional, so repeating one whose reply was lost is safe.
        for longest in _PAUSES:
            try:
                return await once()
            except KubeError as error:
                if not _worth_repeating(error):
                    raise
                await asyncio.sleep(random.uniform(0, longest) + error.retry_after)
        return await once()

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str],
        limits: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = await self._authorize() | {"Content-Type": content_type}
        if path == paths.DEFINITIONS:
            # Only their names matter, and their schemas run to megabytes.
            form = "PartialObjectMetadata" if "watch" in query else "PartialObjectMetadataList"
            headers["Accept"] = f"application/json;as={form};g=meta.k8s.io;v=v1"
        credentials = self._credentials
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=query,
                data=None if body is None else json.dumps(body),
                headers=[*headers.items(), *credentials.impersonation],
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=limits,
            ) as response:
                self._note_authorization(response.status)
                if response.status >= 300:
                    refusal = KubeError.from_status(response.status, _status(await response.read()))
                    asked = response.headers.get("Retry-After", "")
                    refusal.retry_after = min(float(asked), _LONGEST_WAIT) if asked.isdecimal() else 0
                    raise refusal
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise KubeError(0, f"cannot reach the cluster at {credentials.server}: {cause}") from None

    async def _authorize(self) -> dict[str, str]:
        async with self._authorizing:
            if time.monotonic() >= self._authorized_until:
                try:
                    if self.unauthorized_since is not None:
                        await asyncio.to_thread(self._credentials.reload)
                    token = await asyncio.to_thread(self._credentials.authorization)
                except InputError as error:
                    # A plugin that worked at the start may work again.
                    raise KubeError(401, str(error)) from None
                self._authorization = {"Authorization": token} if token else {}
                self._authorized_until = time.monotonic() + _TOKEN_SECONDS
        return self._authorization

    def _note_authorization(self, status: int) -> None:
        if status == 401:
            self.unauthorized_since = self.unauthorized_since or time.monotonic()
            self._authorized_until = 0
        else:
            self.unauthorized_since = None


def _status(content: bytes) -> Json:
    try:
        status = read_json(content)
    except ValueError:
        return {}
    return status if isinstance(status, dict) else {}
