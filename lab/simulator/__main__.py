"""The process that runs every simulated machine and keeps the referee's record."""

import asyncio
import logging
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from lab.api import ENGINE_CONFIG_MAPS, NODES, PDBS, PODS
from lab.directory import LabDirectory
from lab.referee.recorder import Recorder
from lab.simulator.client import AsyncApi
from lab.simulator.fleet import Fleet
from lab.simulator.owner_watches import OwnerWatches
from lab.simulator.watch import Watch


async def serve(directory: LabDirectory) -> None:
    description = directory.description()
    api = AsyncApi(directory)
    fleet = Fleet(api, directory, description.timings)
    await fleet.logs.serve(directory)
    recorder = Recorder(directory.record)
    watches: list[Watch | OwnerWatches] = [
        Watch(api, NODES, recorder.on_node, fleet.on_node),
        Watch(api, PODS, recorder.on_pod, fleet.on_pod),
        Watch(api, PDBS, recorder.on_pdb),
        Watch(api, ENGINE_CONFIG_MAPS, recorder.on_config_map),
        OwnerWatches(api, recorder.on_owner),
    ]

    async def control(request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {description.lab_token}":
            raise web.HTTPUnauthorized
        action = request.match_info["action"]
        if action in ("catch-up", "restart-record"):
            await asyncio.gather(*(watch.catch_up() for watch in watches))
        if action == "restart-record":
            recorder.restart()
        return web.json_response(fleet.is_settled() if action == "settled" else True)

    application = web.Application()
    application.router.add_post("/{action:ping|settled|catch-up|restart-record}", control)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", description.ports.simulator).start()
    await asyncio.gather(fleet.renew_leases(), *(watch.run() for watch in watches))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(LabDirectory(Path(sys.argv[1]))))
