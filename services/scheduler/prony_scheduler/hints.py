"""Names the flag to change when a run's requests are too long or have no limit, while it runs and after it."""

from prony_analysis.runs import Summary
from prony_common.events import RunProgress
from prony_common.scenarios import CONTEXT_OVERFLOW
from prony_plan.lengths import length_flags
from prony_plan.probe import NAMES_LIMIT
from prony_plan.run import CheckedRun

SILENCE_S = 10
LONG_RUN_S = 60
LONG_REPLY_S = 5
ADD_LIMIT = "Add --osl, such as --osl 128."


def slow_hint(now: RunProgress, run: CheckedRun, is_unlimited: bool) -> str | None:
    """Why the run seems to stand still."""
    if now.elapsed_seconds < SILENCE_S:
        return None
    if not now.succeeded and not now.failed:
        silence = f"No reply has ended after {SILENCE_S} s."
        if is_unlimited:
            return f"{silence} The requests have no output limit, so one reply can take minutes. {ADD_LIMIT}"
        return f"{silence} On a slow server, try --isl 32 --osl 16." if run.benchmark.is_first_look else None
    reply_s = (now.request_latency_mean_ms or 0) / 1000
    is_long_run = now.elapsed_seconds > LONG_RUN_S * now.fraction_done and not run.phases[-1].config.duration
    if is_unlimited and is_long_run and reply_s > LONG_REPLY_S:
        return f"A reply takes {reply_s:.0f} s, and the requests have no output limit, so this run is long. {ADD_LIMIT}"
    return None


def refusal_hint(summary: Summary, run: CheckedRun, is_unlimited: bool) -> str | None:
    """For the most frequent error, where a flag causes it."""
    groups = summary.get("error_summary")
    if not groups:
        return None
    message = groups[0]["error_details"]["message"]
    if CONTEXT_OVERFLOW.search(message):
        if run.options.has_input_file:
            return "Requests of the file are too long for the model. prony dataset inspect shows their lengths."
        flags = length_flags(run, with_reply=not is_unlimited and run.draft.osl is not None)
        draft = run.draft
        tokens = draft.isl.mean + draft.system_tokens + draft.context_tokens + draft.prefix_tokens
        mean = "" if draft.mixture else f" A {'first ' * draft.multi_turn}prompt has {tokens:,.0f} tokens."
        return f"The requests are too long for the model.{mean} Lower {flags} to fit the limit in the server's error."
    if is_unlimited and NAMES_LIMIT.search(message):
        return f"The server refuses requests without an output limit. {ADD_LIMIT}"
    return None
