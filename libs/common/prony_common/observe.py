"""Logs and traces."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TextIO

import structlog
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.typing import EventDict

_propagator = TraceContextTextMapPropagator()
_providers: list[TracerProvider] = []


def configure_logs(destination: TextIO, level: str) -> None:
    """One JSON object a line, with the libraries' own warnings among them."""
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
        logger_factory=lambda *_: _ForgivingLogger(destination),
    )
    handler = logging.StreamHandler(destination)
    renderer = structlog.processors.JSONRenderer()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.raiseExceptions = False


class _ForgivingLogger:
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
    if (context := trace.get_current_span().get_span_context()).is_valid:
        event["trace_id"] = trace.format_trace_id(context.trace_id)
    return event


@cache
def _tracer(service: str) -> trace.Tracer:
    provider = TracerProvider(resource=Resource({"service.name": f"prony-{service}"}), shutdown_on_exit=False)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=1)))
    _providers.append(provider)
    return provider.get_tracer("prony")


@contextmanager
def span(service: str, name: str, headers: Mapping[str, str] | None = None, **attributes: str) -> Iterator[None]:
    """A child of the span in `headers`, or else of the current one."""
    parent = _propagator.extract(headers) if headers else None
    with _tracer(service).start_as_current_span(name, parent, attributes=attributes):
        yield


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers


def flush_traces() -> None:
    for provider in _providers:
        provider.force_flush(1000)
