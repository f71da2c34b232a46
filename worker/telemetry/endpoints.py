"""Serves /healthz, /readyz and /metrics."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from aiohttp import web
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

from kube.cluster import Cluster
from kube.slices import in_slices
from models.document import InputError
from worker.settings import Address
from worker.surprises import surviving
from worker.telemetry.fleet_metrics import fleet_metrics, gauge

_TEMPORAL_CHECK = timedelta(seconds=10)


class Endpoints:
    def __init__(self) -> None:
        self._cluster: Cluster | None = None
        self._temporal_up = True
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)
        reader = PrometheusMetricReader(
            disable_target_info=True, scope_info_enabled=False, registry=self._registry
        )
        metrics.set_meter_provider(MeterProvider([reader], shutdown_on_exit=False))

    async def report_on(self, cluster: Cluster, temporal: Client) -> None:
        """The worker counts as ready for as long as this runs."""
        self._cluster = cluster
        try:
            while True:
                try:
                    await temporal.workflow_service.get_system_info(
                        GetSystemInfoRequest(), timeout=_TEMPORAL_CHECK
                    )
                    self._temporal_up = True
                except RPCError:
                    self._temporal_up = False
                await asyncio.sleep(_TEMPORAL_CHECK.total_seconds())
        finally:
            self._cluster = None

    def collect(self) -> Iterator[Metric]:
        if not (cluster := self._cluster):
            return
        cache = cluster.cache
        yield gauge("temporal_up", "1 if Temporal answered this worker's last call.", self._temporal_up)
        yield gauge("cache_age_seconds", "Since the quietest watch was last known to be alive.", cache.age)
        yield gauge("cache_stale", "1 while the cache is too old to start a disruption.", not cache.fresh)
        yield gauge("policy_invalid", "1 while the stored policy cannot be read.", bool(cluster.policy_error))
        with surviving("work out the fleet's metrics"):
            now = datetime.now(UTC)
            yield from fleet_metrics(cluster.snapshot, cluster.policy, cluster.ledger.cached, now)

    async def alive(self, _: web.Request) -> web.Response:
        """Only that the event loop turns: a restart cures no outage of the cluster or of Temporal."""
        return web.Response(text="ok\n")

    async def ready(self, _: web.Request) -> web.Response:
        if not self._cluster:
            return web.Response(status=503, text="starting or stopping\n")
        if not self._cluster.cache.fresh:
            return web.Response(status=503, text="the cache is stale\n")
        if not self._temporal_up:
            return web.Response(status=503, text="Temporal does not answer\n")
        return web.Response(text="ok\n")

    async def scrape(self, request: web.Request) -> web.Response:
        """On the event loop, not in a thread: the cache has no locks."""
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        look = partial(encode, self._registry)
        body = await in_slices(self._cluster.snapshot, look) if self._cluster else look()
        return web.Response(body=body, headers={"Content-Type": content_type})


@asynccontextmanager
async def serving(address: Address) -> AsyncIterator[Endpoints]:
    endpoints, application = Endpoints(), web.Application()
    application.router.add_get("/healthz", endpoints.alive)
    application.router.add_get("/readyz", endpoints.ready)
    application.router.add_get("/metrics", endpoints.scrape)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise InputError(f"GPUREFIT_HTTP_ADDRESS: cannot listen there: {error.strerror}") from None
        yield endpoints
    finally:
        await runner.cleanup()
