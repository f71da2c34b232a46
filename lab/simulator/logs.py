"""The kubelets' one endpoint for pods' logs. Only a task that prints something has a log."""

import ssl

from aiohttp import web

from lab.directory import LabDirectory

# A kubelet rotates a log at this size, and serves only the newest file.
_ROTATED_AT = 10 * 2**20


class PodLogs:
    def __init__(self) -> None:
        self.port = 0
        self._by_pod: dict[str, bytes] = {}

    def keep(self, pod: str, printed: bytes) -> None:
        self._by_pod[pod] = printed[len(printed) // _ROTATED_AT * _ROTATED_AT :]

    def forget(self, pod: str) -> None:
        self._by_pod.pop(pod, None)

    async def serve(self, directory: LabDirectory) -> None:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(directory.certificate, directory.state / "server.key")
        application = web.Application()
        application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = runner.addresses[0][1]

    async def _answer(self, request: web.Request) -> web.Response:
        printed = self._by_pod.get("{namespace}/{pod}".format_map(request.match_info))
        if printed is None:
            raise web.HTTPNotFound
        return web.Response(body=printed[: int(request.query.get("limitBytes", len(printed)))])
