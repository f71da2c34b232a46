"""An unreliable way to the lab's API server, on loopback."""

import asyncio
import json
import random
import ssl
import threading
from collections import Counter

import aiohttp
import yaml
from aiohttp import web


class Proxy:
    def __init__(self, lab, folder, seed=0):
        self.failure_rate = 0.0
        self.holds = lambda method, path, body: False
        """A request goes no further for as long as this is true of it."""
        self.expires_continue_tokens = False
        self.injected = Counter()
        self.kubeconfig, self._token_file = folder / "kubeconfig", folder / "token"
        self._random = random.Random(seed)
        self._watches = {}
        self._config = yaml.safe_load(lab.directory.worker_kubeconfig.read_text())
        self._upstream = self._config["clusters"][0]["cluster"]["server"]
        self._real_token = self._config["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=lab.directory.certificate)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        port = self._run(self._start())
        self.rotate_token()
        self._config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        self._config["users"][0]["user"] = {"tokenFile": str(self._token_file)}
        self.kubeconfig.write_text(yaml.safe_dump(self._config))
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def rotate_token(self, *, tell=True):
        """The old token is refused from now on."""
        self._token = f"token-{self._random.random()}"
        if tell:
            self._token_file.write_text(self._token)

    def watches(self, plural):
        return any(path.endswith(f"/{plural}") for path in list(self._watches.values()))

    def break_watches(self, how):
        """`silent`: they stay open and carry nothing. `gone`: they end in 410."""
        for watch in list(self._watches):
            self._loop.call_soon_threadsafe(lambda watch=watch: watch.done() or watch.set_result(how))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._tls, limit=0))
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return self._refuse(401)
        if self.expires_continue_tokens and "continue" in request.query:
            return self._refuse(410)
        fault = self._random.random() < self.failure_rate and self._random.choice([429, 500, 504, "lost"])
        if fault in (429, 500):
            return self._refuse(fault)
        headers = {
            key: request.headers[key]
            for key in ("Accept", "Content-Type", "User-Agent")
            if key in request.headers
        }
        headers["Authorization"] = f"Bearer {self._real_token}"
        url, body = self._upstream + request.path_qs, await request.read()
        while self.holds(request.method, request.path, body):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        async with self._session.request(request.method, url, headers=headers, data=body or None) as answer:
            if "watch" in request.query and answer.ok:
                return await self._watch(request, answer)
            content = await answer.read()
        # These two come after the request has had its effect.
        if fault == 504:
            return self._refuse(504)
        if fault == "lost":
            self.injected[fault] += 1
            request.transport.abort()
        return web.Response(status=answer.status, body=content, content_type="application/json")

    async def _watch(self, request, answer):
        response = web.StreamResponse()
        await response.prepare(request)

        async def pump():
            rest = b""
            async for chunk in answer.content.iter_any():
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                await response.write(lines + newline)

        pumping, broken = asyncio.ensure_future(pump()), self._loop.create_future()
        self._watches[broken] = request.path
        try:
            await asyncio.wait([pumping, broken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            pumping.cancel()
            del self._watches[broken]
        if broken.done():
            self.injected[broken.result()] += 1
            if broken.result() == "silent":
                await asyncio.sleep(600)
            status = {"kind": "Status", "code": 410, "message": "too old resource version"}
            await response.write(json.dumps({"type": "ERROR", "object": status}).encode() + b"\n")
        return response

    def _refuse(self, code):
        self.injected[code] += 1
        return web.json_response({"kind": "Status", "code": code, "message": f"injected {code}"}, status=code)
