"""`gpurefit ui`."""

import asyncio
import gc
import logging
import os
import socket

from aiohttp import web

from cli.run.command import Failure, command, open_cluster
from cli.ui.feed import Feed
from cli.ui.gaps import gaps
from cli.ui.pulse import Pulse
from cli.ui.site import Site
from cli.views.text import note, say
from kube.api import KubeError

_LOOPBACK = "127.0.0.1"


@command
async def serve(port: int) -> None:
    # The page says why it is stale. Each of forty watches would say so here, every few seconds.
    logging.getLogger("kube.cache").setLevel(logging.ERROR)
    with _listen(port) as listener:
        try:
            await _serve(listener)
        except asyncio.CancelledError:
            note("The live page is down.")
        except KubeError as error:
            if error.status != 403:
                raise
            needs = "the page needs at least to list and watch nodes, pods and poddisruptionbudgets"
            raise Failure(f"{needs}: {error}") from None


def _listen(port: int) -> socket.socket:
    """Before the cluster is read, which takes seconds in a large one."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Failure(f"cannot listen on {_LOOPBACK}:{port}: {cause}; choose another --port") from None


async def _serve(listener: socket.socket) -> None:
    async with open_cluster("ui") as cluster:
        with cluster.cache.subscribe() as changes:
            pulse = Pulse(cluster)
            await pulse.take()
            site = Site(cluster, Feed(cluster, changes), pulse)
            # As in the worker: each full collection would walk the whole cache.
            gc.freeze()
            gc.set_threshold(20_000)
            runner = web.AppRunner(site.application(), shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                for gap in gaps(cluster, pulse):
                    note(f"warning: {gap}")
                say(f"The live page: http://{_LOOPBACK}:{listener.getsockname()[1]}")
                await pulse.beat()
            finally:
                await runner.cleanup()
