"""Runs every rule on a stored run, and ranks what they find."""

from collections.abc import Iterator

from prony_analysis.explanation import Explanation
from prony_analysis.runs import Run
from prony_diagnosis import capacity, gpus, measurement, unevenness
from prony_diagnosis.evidence import FEWEST_SAMPLES, Evidence

RULES = (*capacity.RULES, *unevenness.RULES, *gpus.RULES, *measurement.RULES)
FEWEST_REQUESTS = 30


def _caveats(evidence: Evidence) -> Iterator[str]:
    timeline = evidence.timeline
    succeeded = evidence.figure("request_count")
    if not timeline.servers:
        yield "The run has no timeline of server metrics, so this is the client's view alone."
    elif max(len(timeline.during(track, "waiting")) for track in timeline.servers) < FEWEST_SAMPLES:
        yield "The run was too short for the server's metrics to say much."
    if not timeline.gpus:
        yield "No GPU was sampled; --gpu-telemetry would show throttling and errors."
    if not evidence.requests:
        yield "The run kept no records, so stalls, drift and a cold start cannot be seen."
    if succeeded < FEWEST_REQUESTS:
        yield f"Only {succeeded:,.0f} requests succeeded, which is thin evidence."


def explain(run: Run) -> Explanation:
    evidence = Evidence(run)
    findings = sorted(filter(None, (rule(evidence) for rule in RULES)), key=lambda finding: -finding.score)
    answer = "Nothing stands out in this run."
    if findings:
        answer = f"{findings[0].title}{' (on thin evidence)' if findings[0].confidence == 'thin' else ''}."
    return Explanation(findings, list(_caveats(evidence)), answer)
