"""Runs every rule on a stored run, and ranks what they find."""

from collections.abc import Iterator

from msgspec.structs import replace

from prony_analysis.explanation import Explanation
from prony_analysis.outcomes import outcome_of
from prony_analysis.requests import missing_records, recorded_count
from prony_analysis.runs import Run
from prony_analysis.servers import settings_in_words
from prony_analysis.sources import NO_VERDICT, Source
from prony_analysis.targets import ERRORS, counted, number
from prony_common.findings import Finding
from prony_common.stages import Stage
from prony_diagnosis import (
    caching,
    capacity,
    failures,
    gpus,
    kernels,
    measurement,
    phases,
    replicas,
    sessions,
    surroundings,
    variation,
)
from prony_diagnosis.evidence import LATENCY, MIN_SAMPLES, Evidence, as_thin

MODULES = (failures, capacity, phases, caching, sessions, variation, replicas, gpus, kernels, measurement, surroundings)
RULES = [rule for module in MODULES for rule in module.RULES]
MIN_REQUESTS = 30
NOTHING = "Nothing stands out in this run."
NOTHING_ELSE = "Nothing else stands out in this run."
NO_CAUSE = "The file shows too little to name a cause, or to rule one out."
SESSION_CAUSES = (sessions.EVICTED, sessions.MISROUTED, sessions.LOST)
# A cause, and the findings that are only its symptoms. Their advice would miss the cause, or work against its advice.
SYMPTOMS = {
    "kv-cache-full": ("stalls", "prefill-stall", "prefill-bound", "decode-bound", "prefix-cache-missed", sessions.LOST),
    "uneven-routing": ("slow-replica", "decode-bound", "prefix-cache-missed", sessions.MISROUTED),
    "slow-replica": ("decode-bound",),
    "prefill-bound": ("prefill-stall",),
    "buffering-proxy": ("stalls", "prefill-bound", "queueing"),
    "overloaded": ("queueing",),
    "queueing": ("prefill-bound",),
    "client-limited": ("stalls",),
    "server-restarted": ("slow-replica", "uneven-routing", *SESSION_CAUSES),
    "server-scaled": ("uneven-routing",),
    "input-truncated": ("prefix-cache-missed", *SESSION_CAUSES),
    kernels.SLOW_RANK: (kernels.WAITS_FOR_COMMUNICATION,),
    **dict.fromkeys(SESSION_CAUSES, ("prefix-cache-missed",)),
}


def _consistent(findings: list[Finding]) -> list[Finding]:
    """`findings` are ranked. A thin cause hides only symptoms that rank below it."""
    kept = {each.id: each for each in findings}
    for cause in findings:
        for symptom in SYMPTOMS.get(cause.id, ()) if cause.id in kept else ():
            if symptom in kept and (cause.confidence == "firm" or kept[symptom].score < cause.score):
                del kept[symptom]
    if "queueing" in kept and (cause_found := kept.get("kv-cache-full")):
        kept["queueing"] = replace(
            kept["queueing"],
            title="Requests queue for room in the KV cache",
            next_step=(step := "Make room in the KV cache, add a replica, or lower the load."),
            fix=step,
            score=min(kept["queueing"].score, round(cause_found.score - 0.01, 3)),
        )
    return sorted(kept.values(), key=lambda each: -each.score)


def _caveats(evidence: Evidence, findings: list[Finding]) -> Iterator[str]:
    timeline = evidence.timeline
    servers = evidence.servers
    if not timeline.servers:
        yield "The run has no timeline of server metrics, so this is the client's view alone."
    elif max(len(timeline.during(track, "waiting")) for track in timeline.servers) < MIN_SAMPLES:
        missed = "another cause" if findings else "a cause"
        yield f"The run was too short for many readings of the server's metrics, so {missed} may be missed."
    if timeline.servers and not servers.engines:
        yield "Only a gateway was sampled. The workers' metrics (--server-metrics) show the queue and the KV cache."
    yield from (text for text in evidence.run.summary.get("warnings", []) if "metrics" in text)
    if servers.has_other_traffic:
        yield "The server also served other requests. They may have slowed it, and its own times are not used."
    for track in filter(servers.outwaits_the_run, servers.engines):
        yield f"The wait at {track.name} is longer than any request of this run took. Is it the right server?"
    deployment = evidence.run.summary.get("deployment")
    if isinstance(deployment, dict) and not deployment.get("watched"):
        yield "The server's pods were not watched all along, so a restart or a new pod may have been missed."
    if evidence.figure("possible_reuse") and "achieved_reuse" not in evidence.run.summary:
        yield "The replies do not count cached tokens, so it cannot be seen which sessions lost their cache, or why."
    if not timeline.gpus:
        yield "No GPU was sampled; --gpu-telemetry would show throttling and errors."
    if not evidence.requests:
        has_file = evidence.run.records_path.is_file() and recorded_count(evidence.run)
        lacking = "The run's file of records holds no whole request" if has_file else "The run kept no records"
        yield f"{lacking}, so stalls, drift and a cold start cannot be seen."
    elif missing := missing_records(evidence.run, evidence.requests):
        yield missing


def _caveats_of_import(evidence: Evidence, source: Source) -> Iterator[str]:
    yield NO_VERDICT
    yield from evidence.run.summary.get("warnings", [])
    yield "The file has no readings of the server or its GPUs, so this is the client's view alone."
    if not evidence.requests:
        yield "The file does not say when each request ran, so a queue, stalls, drift and a cold start cannot be seen."
    elif not len(evidence.requests.gaps):
        yield "The file has no gaps between events, so stalls, buffering and slow steps cannot be seen."
    if ERRORS.of(evidence.run.summary) is None:
        yield "The file does not say how many requests failed."


def _few_requests(evidence: Evidence) -> Iterator[str]:
    succeeded = evidence.figure("request_count")
    if not succeeded:
        yield "No request succeeded, so nothing is known of the server's speed."
    elif succeeded < MIN_REQUESTS:
        yield f"Only {counted(succeeded, 'request')} succeeded, which is thin evidence."


def _largest_part(breakdown: list[Stage]) -> str:
    """A sentence, or nothing if there is no more to tell than the latency."""
    total = sum(stage.ms for stage in breakdown)
    shares = {}
    for stage in breakdown:
        part = max(stage.parts, key=lambda part: part.ms or 0)
        if part.name == "unseen" or (part.share or 0) < 0.5:
            whole = {"first_token": "the wait for the first token", "decode": "decoding", "request": ""}
            shares[whole[stage.name]] = stage.ms / total
        else:
            title = {
                "steady": "steady decoding",
                "queue": "the queue",
                "stalled_by_prefill": "decoding that prefills stall",
            }.get(part.name, part.title)
            shares[title] = (part.ms or 0) / total
    title = max(shares, key=shares.__getitem__, default="")
    if not title:
        return f" The mean latency is {number(total)} ms, and its parts cannot be seen." if total else ""
    return f" Of the mean latency of {number(total)} ms, the largest part is {title}: {shares[title]:.0%}."


def _no_finding(run: Run) -> str:
    """A run that did not pass stands out, whatever the rules find."""
    outcome = outcome_of(run.summary)
    return NOTHING if outcome.status == "passed" else f"{outcome.reason} No cause stands out.".lstrip()


def _answer(findings: list[Finding], breakdown: list[Stage], otherwise: str) -> str:
    said = findings[:2] if findings and findings[0].id == "incomplete" else findings[:1]
    if not said:
        return f"{otherwise}{_largest_part(breakdown)}"
    return " ".join(f"{each.title}{' (on thin evidence)' if each.confidence == 'thin' else ''}." for each in said)


def _server_words(run: Run) -> str:
    described = []
    kinds = settings_in_words(run.summary)
    for kind, words in ({kind: words for kind, words in kinds.items() if words} or kinds).items():
        name = f"{kind} {words.pop('version', '')}".strip()
        described.append(", ".join([name, *(f"{title} {value}" for title, value in words.items())]))
    return "; ".join(described)


def _explain_import(evidence: Evidence, source: Source) -> Explanation:
    """Only failures are certain. Any slowness may also be the other tool's own, which nothing measured."""
    rules = RULES if evidence.requests and evidence.figure(LATENCY) else failures.RULES
    found = [
        each if rule in failures.RULES else as_thin(each) for rule in rules if (each := rule(evidence)) is not None
    ]
    findings = _consistent(sorted(found, key=lambda finding: -finding.score))
    breakdown = evidence.breakdown
    answer = _answer(findings, breakdown, NO_CAUSE)
    caveats = [*_caveats_of_import(evidence, source), *_few_requests(evidence)]
    return Explanation(findings, caveats, answer, breakdown, source=str(source))


def explain(run: Run, *, stopped_on_purpose: bool = False, failure_is_said: bool = False) -> Explanation:
    """A search stops a trial as soon as it cannot pass, and that is no fault of the run."""
    evidence = Evidence(run)
    if run.source:
        return _explain_import(evidence, run.source)
    rules = [rule for rule in RULES if not (stopped_on_purpose and rule is failures.incomplete)]
    found = sorted(filter(None, (rule(evidence) for rule in rules)), key=lambda finding: -finding.score)
    findings = _consistent(found)
    breakdown = evidence.breakdown
    caveats = [*_caveats(evidence, findings), *kernels.caveats(run), *_few_requests(evidence)]
    return Explanation(
        findings,
        caveats,
        _answer(findings, breakdown, NOTHING_ELSE if failure_is_said else _no_finding(run)),
        breakdown,
        _server_words(run),
        kernels=kernels.in_words(run),
        ncu_command=kernels.ncu_command(run),
    )
