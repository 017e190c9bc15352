"""A run's metrics over OTLP/HTTP: one request for each moment of the run."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import export as otel
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from prony_common.errors import PronyError, printable
from prony_plan.endpoint import basic_login, origin_of
from prony_plan.settings.exports import OtelConfig as Config
from prony_scheduler.exports.job import Job
from prony_scheduler.exports.otlp_series import Series

CUMULATIVE = otel.AggregationTemporality.CUMULATIVE
OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings"}
# The names of OpenTelemetry's conventions, by the end of the host's name.
PROVIDERS = {
    r"api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"api\.deepseek\.com": "deepseek",
    r"api\.mistral\.ai": "mistral_ai",
    r"api\.cohere\.(ai|com)": "cohere",
    r"api\.x\.ai": "x_ai",
    r"api\.groq\.com": "groq",
    r"api\.perplexity\.ai": "perplexity",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"bedrock-runtime\..+\.amazonaws\.com": "aws.bedrock",
    r"\.openai\.azure\.com": "azure.ai.openai",
    r"\.services\.ai\.azure\.com": "azure.ai.inference",
    r"\.ibm\.com": "ibm.watsonx.ai",
}


def _gen_ai_attributes(config: Config, job: Job) -> dict[str, str]:
    endpoint = job.config["endpoint"]
    host = urlsplit(endpoint["urls"][0]).hostname or ""
    known = (name for pattern, name in PROVIDERS.items() if re.search(f"{pattern}$", host))
    return {
        "gen_ai.operation.name": OPERATIONS.get(endpoint["type"], "chat"),
        "gen_ai.provider.name": config.gen_ai_provider or next(known, "_OTHER"),
        "gen_ai.request.model": job.models[0],
    }


def _resource(config: Config, job: Job) -> Resource:
    own = {
        "service.name": "aiperf",
        "service.instance.id": job.run,
        "aiperf.benchmark.id": job.run,
        "aiperf.endpoint.type": job.config["endpoint"]["type"],
        "aiperf.model.name": job.models[0],
    }
    return Resource.create(own | job.labels() | config.custom_resource_attributes)


def _histograms(series: Series, step: int, gen_ai: dict[str, str]) -> Iterator[otel.Metric]:
    points = defaultdict(list)
    for (_, attributes), histograms in series.histograms.items():
        for histogram in histograms:
            name, unit, bounds, _, own = histogram.instrument
            counts = histogram.counts[: step + 1].sum(axis=0).tolist()
            point = otel.HistogramDataPoint(
                attributes=dict((*attributes, *own)) | (gen_ai if name.startswith("gen_ai.") else {}),
                start_time_unix_nano=series.start,
                time_unix_nano=series.times[step],
                count=sum(counts),
                sum=float(histogram.sums[: step + 1].sum()),
                bucket_counts=counts,
                explicit_bounds=bounds,
                min=float(histogram.least[: step + 1].min()) if any(counts) else None,
                max=float(histogram.most[: step + 1].max()) if any(counts) else None,
            )
            points[name, unit].append(point)
    return (otel.Metric(name, "", unit, otel.Histogram(each, CUMULATIVE)) for (name, unit), each in points.items())


def _timing(series: Series, step: int, gen_ai: dict[str, str]) -> Iterator[otel.Metric]:
    points = defaultdict(list)
    for phase, name, value in series.timing(step):
        attributes = {"aiperf.benchmark_phase": phase} | gen_ai
        points[name].append(otel.NumberDataPoint(attributes, series.start, series.times[step], value))
    for name, each in points.items():
        is_counter = not name.endswith(("in_flight", "_sec"))
        unit = "s" if name.endswith("_sec") else "1"
        yield otel.Metric(f"aiperf.timing.{name}", "", unit, otel.Sum(each, CUMULATIVE, is_counter))


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)


def _reason(records: list[logging.LogRecord]) -> str:
    """From the values in the exporter's log. Its sentences speak of its retries and its connection pool."""
    values = [value for record in records[:1] for value in record.args or ()]
    if errors := [value for value in values if isinstance(value, Exception)]:
        return printable(_root_cause(errors[0])[:200]).rstrip(". ")
    if answer := [str(value) for value in values if isinstance(value, int | str) and value != "metrics"]:
        return f"it answered {printable(' '.join(answer)[:200]).rstrip('. ')}"
    return "it did not answer in time"


def export(config: Config, job: Job) -> str:
    series = Series(job.path(job.records), config.stream_metrics_enabled)
    if not series.times:
        return "nothing, because no request was sent"
    url = urlsplit(str(config.metrics_url))
    address = origin_of(url) + url.path
    headers = None if url.username is None else {"Authorization": basic_login(url)}
    exporter = OTLPMetricExporter(f"{address}?{url.query}" if url.query else address, headers=headers)
    log = BufferingHandler(10_000)  # the exporter gives its reasons only to its log
    logger = logging.getLogger("opentelemetry.exporter")
    logger.addHandler(log)
    logger.propagate = False
    resource = _resource(config, job)
    gen_ai = _gen_ai_attributes(config, job)
    for step in range(len(series.times)):
        log.flush()
        metrics = list(_histograms(series, step, gen_ai))
        if config.stream_timing_enabled:
            metrics += _timing(series, step, gen_ai)
        scope = otel.ScopeMetrics(InstrumentationScope("aiperf.records"), metrics, "")
        data = otel.MetricsData([otel.ResourceMetrics(resource, [scope], "")])
        if exporter.export(data) != otel.MetricExportResult.SUCCESS:
            raise PronyError(f"{address} did not take the metrics: {_reason(log.buffer)}.")
    return f"{len(metrics)} metrics at {len(series.times)} moments, to {address}"
