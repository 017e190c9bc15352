"""Logs and traces."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, TextIO

import structlog
from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.typing import EventDict

_propagator = TraceContextTextMapPropagator()
_providers: list[TracerProvider] = []


def configure_logs(destination: TextIO, level: str) -> None:
    """Logs one JSON object on each line. Warnings from libraries get the same form."""
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _add_trace_id,
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _BestEffortLogger(destination),
    )
    handler = logging.StreamHandler(destination)
    renderer = structlog.processors.JSONRenderer()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.raiseExceptions = False


class _BestEffortLogger:
    """A full disk must not turn a log line into a crash."""

    def __init__(self, destination: TextIO) -> None:
        self._descriptor = destination.fileno()

    def _write(self, line: str) -> None:
        try:
            os.write(self._descriptor, line.encode() + b"\n")
        except OSError:
            return

    debug = info = warning = error = critical = _write


def _add_trace_id(_logger: object, _level: str, event: EventDict) -> EventDict:
    context = trace.get_current_span().get_span_context()
    if context.is_valid:
        event["trace_id"] = trace.format_trace_id(context.trace_id)
    return event


def is_exporting() -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return False
    return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT"))


if is_exporting():  # imported now, so that forked processes do not each pay for it
    import_module("opentelemetry.exporter.otlp.proto.http.trace_exporter")


def passed_on_settings() -> dict[str, str]:
    """The tracing variables for pods that this process creates, without any that may hold a credential."""
    if not is_exporting():
        return {}
    wanted = re.compile(r"OTEL_(?!.*(HEADERS|CERTIFICATE|KEY)).*|PRONY_TRACE_EVERY")
    return {name: value for name, value in os.environ.items() if wanted.fullmatch(name) and "@" not in value}


class _SpanIds(RandomIdGenerator):
    """Lets a request's span have the id that was sent to the server in `traceparent`."""

    chosen: int | None = None

    def generate_span_id(self) -> int:
        return self.chosen or super().generate_span_id()


_span_ids = _SpanIds()


@cache
def _tracer(service: str) -> trace.Tracer:
    name = f"{os.environ.get('OTEL_SERVICE_NAME') or 'prony'}-{service}"
    resource = OTELResourceDetector().detect().merge(Resource({"service.name": name}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=_span_ids)
    if is_exporting():
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        has_timeout = any(name.startswith("OTEL_EXPORTER") and name.endswith("TIMEOUT") for name in os.environ)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=None if has_timeout else 1)))
    _providers.append(provider)
    return provider.get_tracer("prony")


@contextmanager
def span(service: str, name: str, headers: Mapping[str, str] | None = None, **attributes: str) -> Iterator[None]:
    """A child of the span in `headers`, or else of the current one, or else of the environment's TRACEPARENT."""
    if not headers and not trace.get_current_span().get_span_context().is_valid:
        headers = {"traceparent": os.environ.get("TRACEPARENT", "")}
    parent = _propagator.extract(headers) if headers else None
    named = {f"prony.{key}": value for key, value in attributes.items()}
    with _tracer(service).start_as_current_span(name, parent, attributes=named):
        yield


def past_span(
    service: str, name: str, span_id: int, start_ns: int, kind: trace.SpanKind, attributes: Mapping[str, Any]
) -> trace.Span:
    """A child of the current span that began in the past. The caller must end it."""
    _span_ids.chosen = span_id
    try:
        return _tracer(service).start_span(name, kind=kind, attributes=attributes, start_time=start_ns)
    finally:
        _span_ids.chosen = None


def trace_id() -> str:
    """The current span's trace id, or an empty string if the span is not exported."""
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid and is_exporting() else ""


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers


def flush_traces() -> None:
    for provider in _providers:
        provider.force_flush(1000)
