"""What is said of a run below its tables."""

from collections.abc import Iterator

from prony_analysis.runs import Summary, config_of
from prony_analysis.servers import deployment_in_words
from prony_analysis.targets import Metric, counted, number
from prony_analysis.validity import CANARIES
from prony_analysis.words import Fact, Facts
from prony_analysis.words.tables import figure, http_table
from prony_common.catalogue import COSTS, GPU_PLATFORMS
from prony_common.outcomes import Outcome

SOURCES = {
    "usage": "the server's usage",
    "tokenizer": "the tokenizer",
    "chunks": "counting events",
    "words": "counting words",
    "unknown": "nowhere (no usage, stream or tokenizer)",
}
ENDINGS = {"cut": "cut short", "failed": "with a failed request", "partway": "begun partway"}
SHOWN_ERRORS = 5


def rate_facts(summary: Summary, slos: dict[str, float]) -> Iterator[Fact]:
    """Of a run or of one phase. `slos` are the limits of its goodput."""

    def mean(tag: str) -> str:
        return figure(summary[tag]["avg"])

    if (rate := Metric("request_throughput").of(summary)) and (count := Metric("request_count").of(summary)):
        side = "output" if "output_token_throughput" in summary else "input"
        rates = {"request_throughput": "requests/s", f"{side}_token_throughput": f"{side} tokens/s"}
        shown = ", ".join(f"{mean(tag)} {unit}" for tag, unit in rates.items() if summary.get(tag))
        yield "Throughput", f"{shown}, over {figure(count / rate)} s"
    if "spec_decode_token_weighted_acceptance_length" in summary:
        text = f"{mean('spec_decode_token_weighted_acceptance_length')} tokens a step"
        if "spec_decode_overall_draft_acceptance_rate" in summary:
            text += f"; {mean('spec_decode_overall_draft_acceptance_rate')}% of the draft tokens were accepted"
        yield "Speculation", text
    if summary.get("goodput"):
        met = ""
        if (share := Metric("good_request_fraction").of(summary)) is not None:
            limits = ", ".join(f"{tag} {limit:g}" for tag, limit in slos.items())
            met = f"; {share:.1%} met {limits or 'the limits'}"
        yield "Goodput", f"{mean('goodput')} requests/s{met}"
    for platform in (each for each in GPU_PLATFORMS if summary.get(f"{each}_average_gpu_power")):
        power = f"at {mean(f'{platform}_average_gpu_power')} W"
        if summary.get(tag := f"{platform}_energy_per_output_token"):
            yield "Energy", f"{mean(tag)} mJ per output token, {power}"
        elif summary.get(tag := f"{platform}_energy_per_request"):
            yield "Energy", f"{mean(tag)} J per request, {power}"


def cost_facts(costs: dict[str, float], gpus: str = "") -> Facts:
    """`costs` are by the metrics' tags, and `gpus` says on how many."""

    def shown(words: dict[str, str]) -> str:
        return ", ".join(f"{number(costs[tag])} {text}" for tag, text in words.items() if tag in costs)

    rates = {"output_tokens_per_second_per_gpu": "output tokens/s", "total_tokens_per_second_per_gpu": "with the input"}
    if "output_tokens_per_second_per_gpu" not in costs:
        rates = {"total_tokens_per_second_per_gpu": "input tokens/s"}
    prices = {
        "cost_per_million_output_tokens": "per million output tokens",
        "cost_per_million_tokens": "per million input and output tokens",
        "output_tokens_per_dollar": "output tokens per dollar",
    }
    facts = {
        "Per GPU": shown(rates) and shown(rates) + gpus,
        "Per joule": shown({"output_tokens_per_joule": "output tokens"}),
        "Cost": shown(prices),
    }
    return [(label, text) for label, text in facts.items() if text]


def stored_costs(summary: Summary) -> dict[str, float]:
    return {tag: value for tag in COSTS if (value := Metric(tag).of(summary))}


def _costs(summary: Summary) -> Facts:
    used = summary.get("server_gpus")
    gpus = f", on {used['gpus']:g} GPU{'' if used['gpus'] == 1 else 's'} ({used['source']})" if used else ""
    return cost_facts(stored_costs(summary), gpus)


def request_counts(figures: Summary) -> str:
    """Of a run or of one phase. Only Prony's runs have a ledger, and an imported file may not count its failures."""
    if ledger := dict(figures.get("ledger", {})):
        scheduled = ledger.pop("scheduled", 0)
        counts = ", ".join(f"{count:,} {name}" for name, count in ledger.items() if count or name == "succeeded")
        return f"{scheduled:,} scheduled: {counts}"
    succeeded = Metric("request_count").of(figures) or 0
    failed = Metric("error_request_count").of(figures)
    return f"{succeeded:,.0f} succeeded" + (f", {failed:,.0f} failed" if failed else "")


def error_kind(error: Summary) -> str:
    return f"{error.get('code') or ''} {error.get('type') or ''}".strip()


def _errors(summary: Summary) -> Iterator[Fact]:
    groups = summary.get("error_summary") or []
    for group in groups[:SHOWN_ERRORS]:
        error = group["error_details"]
        message = ": ".join(filter(None, [error_kind(error), error.get("message", "")[:200]]))
        yield "Error", f"{group['count']:,} × {message}"
    if more := groups[SHOWN_ERRORS:]:
        yield "Error", f"{sum(group['count'] for group in more):,} with other causes, listed in the summary"


def _replies(summary: Summary, outcome: Outcome) -> Iterator[Fact]:
    if not (found := summary.get("reply_checks")):
        return
    checked = found["checked"]
    valid = checked - found["invalid"]
    share = f"{valid:,} of {checked:,} are valid ({1000 * valid // checked / 10:g}%)" if checked else "none was judged"
    calls = f", with {counted(found['tool_calls'], 'tool call')}" if found["tool_calls"] else ""
    yield "Replies", share + calls
    for each in found["problems"]:
        yield "Invalid", f"{each['count']:,} × {each['type']}: {each['message']}"
    # A check that fails is given with the outcome.
    first_failed = next((check for check in outcome.checks if check.status == "fail"), None)
    yield from (("Canaries", each.detail) for each in outcome.checks if each.name == CANARIES and each != first_failed)


def session_facts(summary: Summary) -> Iterator[Fact]:
    if endings := summary.get("sessions"):
        others = "".join(f", {endings[name]:,} {words}" for name, words in ENDINGS.items() if endings[name])
        unseen = "; those with only lost requests are not counted" if summary["ledger"]["lost"] else ""
        yield "Sessions", f"{endings['finished']:,} finished{others}{unseen}"
        if longest := summary.get("cut_off_session_duration", {}).get("max"):
            yield "", f"With the unfinished ones, the longest took at least {figure(longest)} ms."
    if "possible_reuse" in summary:
        possible = f"{summary['possible_reuse']['avg']:.1f}%"
        if "achieved_reuse" in summary:
            yield "Reuse", f"{summary['achieved_reuse']['avg']:.1f}% of the input tokens, of a possible {possible}"
        else:
            yield "Reuse", f"{possible} of the input tokens is possible; the replies do not say what was cached"


def _scenario(summary: Summary) -> Iterator[Fact]:
    about = summary.get("metadata") or {}
    if "submission_valid" in about:
        yield "Scenario", f"{about.get('scenario')}: {'a' if about['submission_valid'] else 'not a'} valid submission"


def _token_sources(summary: Summary) -> str:
    def source(side: str) -> str:
        return " and ".join(
            SOURCES.get(name, name) for name in (summary["token_count_source"].get(side) or "unknown").split("+")
        )

    if "output_sequence_length" not in summary:
        return f"input from {source('input')}"
    if source("input") == source("output"):
        return f"from {source('input')}"
    return f"input from {source('input')}, output from {source('output')}"


def figure_facts(summary: Summary, outcome: Outcome) -> Facts:
    facts = [
        *rate_facts(summary, config_of(summary).get("slos") or {}),
        *_costs(summary),
        ("Requests", request_counts(summary)),
        *_errors(summary),
        *_replies(summary, outcome),
        *session_facts(summary),
        *_scenario(summary),
    ]
    if "input_sequence_length" in summary and summary.get("token_count_source"):
        facts.append(("Tokens", _token_sources(summary)))
    if http_table(summary) and "prony_version" in summary:
        facts.append(("HTTP", "No DNS time: each host is looked up once, before the load. A request is one chunk."))
    if deployed := deployment_in_words(summary):
        gpus = f" with {counted(int(deployed['GPUs']), 'GPU')}" if deployed.get("GPUs", "0") != "0" else ""
        facts.append(("Server", f"{counted(int(deployed['pods']), 'pod')} of {deployed['image']}{gpus}"))
    return facts
