"""OpenTelemetry spans, for the clients and the server alike. No span holds a caller's text.

Unless the standard variables name an exporter, OpenTelemetry is not even imported.
"""

import asyncio
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from juece.errors import JueceError

log = logging.getLogger(__name__)


class Tracing:
    def __init__(self, exporters: list[str], service: str) -> None:
        from opentelemetry import context, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._trace, self._context, self._w3c = trace, context, TraceContextTextMapPropagator()
        self._own = _provider(exporters, service)
        self._tracer = lru_cache(1)(lambda provider: provider.get_tracer("juece"))
        if service:
            self._own()  # now, so that a server's first call does not wait for the imports

    def calling(self, name: str, headers: dict[str, Any]) -> Any:
        """A child of the current span, or of the one in the headers, which then name this one."""
        parent = self._w3c.extract(headers, self._context.get_current())
        span = self._start(name, parent, kind=self._trace.SpanKind.CLIENT)
        self._w3c.inject(headers, self._trace.set_span_in_context(span))
        return span

    def serving(self, name: str, headers: Mapping[str, str]) -> Any:
        return self._start(name, self._w3c.extract(headers), kind=self._trace.SpanKind.SERVER)

    def past(self, name: str, parent: Any, start: int, end: int, attributes: Mapping[str, Any]) -> None:
        """A span that is over. Its times are nanoseconds since 1970."""
        within = self._trace.set_span_in_context(parent)
        self._start(name, within, start_time=start, attributes=attributes).end(end)

    def end(self, span: Any, code: str, attributes: Mapping[str, Any]) -> None:
        """With a status code alone, since an error's message may quote the request."""
        span.set_attributes({"juece.code": code, **attributes})
        if code not in ("OK", "CANCELLED"):
            span.set_status(self._trace.StatusCode.ERROR, code)
        span.end()

    def _start(self, name: str, parent: Any, **options: Any) -> Any:
        provider = self._trace.get_tracer_provider()  # the program's own, if it has set one
        unset = isinstance(provider, self._trace.ProxyTracerProvider)
        return self._tracer(self._own() if unset else provider).start_span(name, parent, **options)


@cache
def tracing(service: str = "") -> Tracing | None:
    """None unless traces are asked for. `service` is the name to go by, if the variables give none."""
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    names = [name for name in exporters.lower().replace(",", " ").split() if name != "none"]
    if not names or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        return Tracing(names, service)
    except ImportError as error:
        log.warning("no traces are sent: %s is missing. They need Juece's 'otel' extra", error.name)
        return None


@contextmanager
def traced(name: str, metadata: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """A client's span, over all tries of a call. Gives the metadata to send."""
    if not (tracer := tracing()):
        yield metadata
        return
    span, code = tracer.calling(name, headers := dict(metadata)), "UNKNOWN"
    try:
        yield headers
        code = "OK"
    except JueceError as error:
        code = error.code.name
        raise
    except (GeneratorExit, asyncio.CancelledError):
        code = "CANCELLED"
        raise
    finally:
        tracer.end(span, code, {})


def _otlp(setting: str) -> str:
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next(filter(None, map(os.environ.get, names)), "").strip()


def _provider(exporters: list[str], service: str) -> Any:
    """Makes ours when it is first needed. It is never the global one, which a library must not set."""
    from importlib.metadata import entry_points

    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    usual = "grpc" if _otlp("ENDPOINT").rstrip("/").endswith(":4317") else "http"  # gRPC's port
    otlp = "otlp_proto_grpc" if (_otlp("PROTOCOL") or usual) == "grpc" else "otlp_proto_http"

    @cache
    def make() -> TracerProvider:
        resource = Resource.create()
        if service and str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: service}))
        provider, installed = (
            TracerProvider(resource=resource),
            entry_points(group="opentelemetry_traces_exporter"),
        )
        for name in (otlp if name == "otlp" else name for name in exporters):
            try:
                provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
            except Exception as error:  # a fault in the settings of traces must fail no call
                log.warning("no traces go to %s, which is missing or badly set: %r", name, error)
        return provider

    return make
