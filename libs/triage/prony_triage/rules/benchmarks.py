"""What a benchmark's own status shows. Every one of these rules is tried."""

from prony_kube.names import Json
from prony_kube.objects import condition, created, dig, moment
from prony_triage.rules import NOT_BLOCKING, Cause, rule
from prony_triage.scene import Scene


def _figure(benchmark: Json, path: str) -> float:
    return float(dig(benchmark, f"status.liveMetrics.metrics.{path}") or 0)


def _logs(benchmark: Json) -> str:
    return f"prony kube logs {benchmark['metadata']['name']} -n {benchmark['metadata']['namespace']}"


@rule("benchmark", "The benchmark failed", "warning", category=NOT_BLOCKING)
def benchmark_failed(benchmark: Json, scene: Scene) -> Cause | None:
    if dig(benchmark, "status.phase") not in ("Failed", "PartiallyFailed"):
        return None
    reason = condition(benchmark, "Failed").get("reason", "Failed")
    fix = f"Read its logs: {_logs(benchmark)}"
    if reason == "EndpointUnreachable":
        fix = "Test the URL from inside the cluster: prony kube preflight --probe --endpoint-url URL"
    elif reason in ("JobTimeout", "PodStartupBlocked", "SpecInvalid"):
        fix = "Mend that, and submit it again."
    return Cause(dig(benchmark, "status.error", "It gave no reason."), fix, reason)


@rule("benchmark", "Many requests fail", "warning", category=NOT_BLOCKING)
def high_error_rate(benchmark: Json, scene: Scene) -> Cause | None:
    failed = _figure(benchmark, "error_request_count.avg")
    total = failed + _figure(benchmark, "request_count.avg")
    if total and failed / total > scene.thresholds.high_error_rate_threshold:
        fix = "Read the server's log, check the model's name, or lower the load."
        return Cause(f"{failed:,.0f} of {total:,.0f} requests failed ({failed / total:.1%}).", fix)
    return None


@rule("benchmark", "The slowest requests are far slower than the rest", "warning", category=NOT_BLOCKING)
def high_latency(benchmark: Json, scene: Scene) -> Cause | None:
    mean = _figure(benchmark, "request_latency.avg")
    p99 = _figure(benchmark, "request_latency.p99")
    if mean and p99 > mean * scene.thresholds.high_latency_p99_multiplier:
        evidence = f"The p99 latency, {p99:,.0f} ms, is {p99 / mean:.0f} times the mean of {mean:,.0f} ms."
        return Cause(evidence, "Look for a cold start, a slow replica or preemption: prony explain, on its results.")
    return None


@rule("benchmark", "The benchmark has not begun", "warning", category=NOT_BLOCKING)
def stalled_pending(benchmark: Json, scene: Scene) -> Cause | None:
    phase = dig(benchmark, "status.phase", "")
    limit = scene.thresholds.stalled_pending_threshold_seconds
    if (
        phase not in ("", "Pending")
        or scene.age(moment(dig(benchmark, "status.startTime") or created(benchmark))) <= limit
    ):
        return None
    if not phase:
        fix = "Check that the chart's Deployment runs, and watches this namespace."
        return Cause(f"No operator has taken it up in over {limit:g} s.", fix)
    said = (each.get("message") for each in dig(benchmark, "status.conditions", []) if each.get("status") == "False")
    evidence = f"It has been Pending for over {limit:g} s. {next(filter(None, said), '')}"
    return Cause(evidence.strip(), "Mend what holds up its pods.")


@rule("benchmark", "The benchmark runs, but nothing completes", "warning", category=NOT_BLOCKING)
def stalled_running(benchmark: Json, scene: Scene) -> Cause | None:
    since = condition(benchmark, "BenchmarkRunning").get("lastTransitionTime") or dig(benchmark, "status.startTime")
    limit = scene.thresholds.stalled_running_threshold_seconds
    counts = [dig(benchmark, f"status.{key}") for key in ("requestsCompleted", "requestsPerSecond", "completedRuns")]
    counts += [dig(phase, "requestsCompleted") for phase in dig(benchmark, "status.phases", {}).values()]
    counts += [
        _figure(benchmark, f"{tag}.avg") for tag in ("request_throughput", "request_count", "error_request_count")
    ]
    running = dig(benchmark, "status.phase") == "Running"
    if running and not any(counts) and scene.age(moment(since or created(benchmark))) > limit:
        fix = (
            f"Check that the server answers, and is not still loading its model. The workers' view: {_logs(benchmark)}"
        )
        return Cause(f"It has been Running for over {limit:g} s, and no request has completed.", fix)
    return None
