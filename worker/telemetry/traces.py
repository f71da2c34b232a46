"""One trace for each workflow run, exported over OTLP/HTTP.

The SDK's own interceptor nests a child under its parent, which would make one trace of a week-long
rollout, and gives a workflow's span no duration.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from models.document import InputError
from worker.telemetry.ids import RunIds, ids_of

Attributes = Mapping[str, str | int]

_next_root: ContextVar[RunIds | None] = ContextVar("next_root", default=None)


class _RootIds(RandomIdGenerator):
    """The API has no other way to give a span the ID that its children have already named."""

    def generate_trace_id(self) -> int:
        return ids.trace if (ids := _next_root.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return ids.root_span if (ids := _next_root.get()) else super().generate_span_id()


class Traces:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider, self._tracer = provider, provider.get_tracer("gpurefit")

    @contextmanager
    def step(self, name: str, run_id: str, attributes: Attributes) -> Iterator[trace.Span]:
        root = trace.set_span_in_context(trace.NonRecordingSpan(self._root_of(run_id)))
        # An exception's text may hold anything, so the caller decides what to say of it.
        with self._tracer.start_as_current_span(
            name, root, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            yield span

    def run_ended(
        self,
        name: str,
        run_id: str,
        attributes: Attributes,
        *,
        lasted: tuple[datetime, datetime],
        related_runs: Sequence[str],
        failure: str | None,
    ) -> None:
        """The root span is made at the end, since the worker that saw the beginning may be gone."""
        start, end = (int(moment.timestamp() * 1e9) for moment in lasted)
        links = [trace.Link(self._root_of(other)) for other in related_runs]
        token = _next_root.set(ids_of(run_id))
        try:
            span = self._tracer.start_span(
                name, Context(), attributes=attributes, links=links, start_time=start
            )
        finally:
            _next_root.reset(token)
        if failure is not None:
            span.set_status(trace.StatusCode.ERROR, failure)
        span.end(end)

    def _root_of(self, run_id: str) -> trace.SpanContext:
        ids = ids_of(run_id)
        decision = self._provider.sampler.should_sample(Context(), ids.trace, "").decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        return trace.SpanContext(ids.trace, ids.root_span, False, trace.TraceFlags(int(sampled)))


@contextmanager
def exporting_traces() -> Iterator[Traces | None]:
    """Yields None unless the standard variables name a receiver."""
    if not _otlp_setting("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield None
        return
    if (protocol := _otlp_setting("PROTOCOL")) not in (None, "http/protobuf"):
        raise InputError(f"OTEL_EXPORTER_OTLP_PROTOCOL: only http/protobuf is supported, not {protocol}")

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    resource = Resource.create({"service.version": version("gpurefit")})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "gpurefit"}))
    provider = TracerProvider(resource=resource, id_generator=_RootIds())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield Traces(provider)
    finally:
        provider.shutdown()


def _otlp_setting(name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_TRACES_{name}") or os.environ.get(f"{prefix}_{name}") or None
