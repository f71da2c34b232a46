"""The simulator's connection to the API server."""

import json
import ssl
from collections.abc import AsyncIterator

import aiohttp

from lab.api import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Object, path_of
from lab.directory import LabDirectory

API_FAILURES = (aiohttp.ClientError, TimeoutError, ApiError)

# Gone, replaced by a namesake, or changed meanwhile: the watch will bring the news.
_OVERTAKEN = (404, 409)


class AsyncApi:
    def __init__(self, directory: LabDirectory) -> None:
        description = directory.description()
        tls = ssl.create_default_context(cafile=directory.certificate)
        self._session = aiohttp.ClientSession(
            f"https://127.0.0.1:{description.ports.api_server}",
            connector=aiohttp.TCPConnector(ssl=tls, limit=48),
            headers={"Authorization": f"Bearer {description.lab_token}", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=120),
        )

    async def get(self, path: str, accept: str = "application/json") -> Object:
        return await self._request("GET", path, None, {"Accept": accept})

    async def patch_status(self, path: str, uid: str, patch: Object) -> Object | None:
        """The object as patched, or None if the one with this UID is gone."""
        patch = patch | {"metadata": patch.get("metadata", {}) | {"uid": uid}}
        try:
            return await self._request("PATCH", f"{path}/status", patch, {"Content-Type": STRATEGIC_PATCH})
        except ApiError as error:
            if error.status == 404 or "metadata.uid" in str(error) or "UID in" in str(error):
                return None
            raise

    async def merge(self, path: str, patch: Object) -> Object:
        return await self._request("PATCH", path, patch, {"Content-Type": MERGE_PATCH})

    async def apply(self, manifest: Object) -> None:
        path = f"{path_of(manifest)}?fieldManager=kubelet&force=true"
        await self._request("PATCH", path, manifest, {"Content-Type": "application/apply-patch+yaml"})

    async def put(self, manifest: Object) -> None:
        """Replaces or creates it. Unlike `apply`, this takes a list in which a name is repeated."""
        path, headers = path_of(manifest), {"Content-Type": "application/json"}
        try:
            await self._request("PUT", path, manifest, headers)
        except ApiError as error:
            if error.status != 404:
                raise
            await self._request("POST", path.rpartition("/")[0], manifest, headers)

    async def delete(self, path: str, options: Object) -> None:
        try:
            await self._request("DELETE", path, options, {"Content-Type": "application/json"})
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                raise

    async def watch(self, path: str, since: str) -> AsyncIterator[Object]:
        query = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        async with self._session.get(path, params=query) as response:
            if response.status >= 400:
                raise ApiError(f"watch {path}", response.status, await response.read())
            # Split by hand: aiohttp's line reader has a limit that a large object exceeds.
            partial = b""
            async for chunk in response.content.iter_any():
                *lines, partial = (partial + chunk).split(b"\n")
                for line in lines:
                    yield json.loads(line)

    async def _request(self, method: str, path: str, body: Object | None, headers: dict[str, str]) -> Object:
        payload = None if body is None else json.dumps(body)
        async with self._session.request(method, path, data=payload, headers=headers) as response:
            content = await response.read()
        if response.status >= 400:
            raise ApiError(f"{method} {path}", response.status, content)
        answer: Object = json.loads(content)
        return answer
