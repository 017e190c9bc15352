"""The report's section for each run."""

from prony._output.report.given import Given
from prony._output.report.templates import fill
from prony_analysis import charts
from prony_analysis.outcomes import outcome_of
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run
from prony_analysis.settings import load_words
from prony_analysis.targets import number
from prony_analysis.words import Facts
from prony_analysis.words.explained import efficiency_facts
from prony_analysis.words.facts import cost_facts
from prony_diagnosis.efficiency.assess import Assessor
from prony_diagnosis.explain import explain

MOST_DETAILED = 60
MOST_OVERLAID = 8
RECORDS_BUDGET_BYTES = 256 << 20


def _setting(run: Run) -> str:
    lengths = [
        f"{number(count)} {side} tokens"
        for side in ("input", "output")
        if (count := run.figure(f"{side}_sequence_length"))
    ]
    return " · ".join(
        [
            *run.models,
            load_words(run) or "a trace",
            *lengths,
            *filter(None, [str(run.summary.get("start_time", ""))[:16].replace("T", " ")]),
        ]
    )


def _gpu_facts(run: Run, assessor: Assessor, with_shares: bool) -> Facts:
    if not with_shares:
        return cost_facts(assessor.costs(run))
    found = assessor.assess(run)
    return [*efficiency_facts(found), *(("Not known", text) for text in found.unknown)]


def html(given: Given) -> str:
    """The shares of the GPU's peaks may need the hub, so they are shown only if the user names the model or GPU."""
    runs, overrides = given.runs, given.overrides
    details = []
    assessor = Assessor(overrides)
    overlaid = dict[str, Requests]()
    for name, run in list(runs.items())[:MOST_DETAILED]:
        requests = read_requests(run.records_path, charts.LATENCIES, RECORDS_BUDGET_BYTES)
        section = {"name": name, "setting": _setting(run), "explanation": explain(run), "summary": run.summary}
        section |= {
            "outcome": outcome_of(run.summary),
            "notes": run.source.notes if run.source else [],
            "gpu_facts": _gpu_facts(run, assessor, with_shares=bool(overrides.model_config or overrides.gpu)),
            "sampled": bool(requests and not requests.whole),
            "timeline": charts.timeline(requests, run.timeline),
        }
        details.append(section | {"charts": charts.distributions({name: requests}) if requests else []})
        if requests and 1 < len(runs) <= MOST_OVERLAID:
            overlaid[name] = requests
    return fill(
        "runs.html", distributions=charts.distributions(overlaid), details=details, left_out=len(runs) - len(details)
    )
