"""Runs every rule on a stored run, and ranks what they find."""

from collections.abc import Iterator

from prony_analysis.explanation import Explanation
from prony_analysis.runs import Run
from prony_diagnosis import capacity, gpus, measurement, variation
from prony_diagnosis.evidence import MIN_SAMPLES, Evidence

RULES = (*capacity.RULES, *variation.RULES, *gpus.RULES, *measurement.RULES)
MIN_REQUESTS = 30


def _caveats(evidence: Evidence) -> Iterator[str]:
    timeline = evidence.timeline
    succeeded = evidence.figure("request_count")
    if not timeline.servers:
        yield "The run has no timeline of server metrics, so this is the client's view alone."
    elif max(len(timeline.during(track, "waiting")) for track in timeline.servers) < MIN_SAMPLES:
        yield "The run was too short for the server's metrics to say much."
    if not timeline.gpus:
        yield "No GPU was sampled; --gpu-telemetry would show throttling and errors."
    if not evidence.requests:
        yield "The run kept no records, so stalls, drift and a cold start cannot be seen."
    if succeeded < MIN_REQUESTS:
        yield f"Only {succeeded:,.0f} requests succeeded, which is thin evidence."


def explain(run: Run) -> Explanation:
    evidence = Evidence(run)
    findings = sorted(filter(None, (rule(evidence) for rule in RULES)), key=lambda finding: -finding.score)
    if not findings:
        answer = "Nothing stands out in this run."
    elif findings[0].confidence == "thin":
        answer = f"{findings[0].title} (on thin evidence)."
    else:
        answer = f"{findings[0].title}."
    return Explanation(findings, list(_caveats(evidence)), answer)
