"""Packs a file of sessions, one session at a time."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from random import Random
from typing import BinaryIO

import numpy as np

from prony_common.errors import UsageError
from prony_common.plan import SECOND, DatasetInfo
from prony_workload.datasets.account import counted
from prony_workload.datasets.sessions.anonymous import read_anonymous
from prony_workload.datasets.sessions.dag import read_dag
from prony_workload.datasets.sessions.graph import Session, SessionWriter
from prony_workload.datasets.sessions.otel import read_otel
from prony_workload.datasets.sessions.reading import Reading
from prony_workload.datasets.sessions.weka import read_weka
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import MAX_ROWS
from prony_workload.datasets.turns import ContentWriter, FileFacts
from prony_workload.datasets.values import MAX_TOKENS
from prony_workload.tokenizer import TokenCounter

LONG_GAP_S = 600
READERS: dict[str, Callable[[Reading], Iterator[Session]]] = {
    "weka": read_weka,
    "dag": read_dag,
    "otel": read_otel,
    "prony-trace": read_anonymous,
}


def _refuse_other_flags(source: Source, name: str) -> None:
    how = source.reshaping
    given = {
        "--input-columns": source.columns and (name, source.columns) != ("otel", {"text": ""}),
        "--dataset-filter": source.filters,
        "--timestamp-unit": source.time_unit,
        "A multiplier of prompts or prefixes": how.changes_prompts,
        "--open-loop-strict": how.separate_turns,
        "A batch size": how.batch_sizes,
        "--synthesis-max-isl": how.max_input and name != "weka",
        "--use-think-time-only": source.sessions.think_time_only and name != "weka",
        "--trace-idle-gap-cap-seconds": source.sessions.max_idle_s is not None and name not in ("weka", "otel"),
        "--isl-block-size": source.block_size and name not in ("weka", "otel"),
    }
    for flag in (flag for flag, is_given in given.items() if is_given):
        raise UsageError(f"{flag} does not apply to the format {name}.", "Leave it out.")


def _change_outputs(session: Session, reading: Reading, place: str) -> None:
    how = reading.source.reshaping
    for request in (each for each in session if each.output_tokens >= 0):
        request.output_tokens = min(max(1, round(request.output_tokens * how.output_multiplier)), MAX_TOKENS)
        if how.max_output and request.output_tokens > how.max_output:
            if request.keeps_output:
                reading.account.count("The output is not cut, as it is a subagent's", place, noun="request")
            else:
                reading.account.count(f"The output is cut to {how.max_output:,} tokens", place, noun="request")
                request.output_tokens = how.max_output


def peak_context(session: Session) -> int:
    """With a history's replies as long as their limits."""
    totals: list[int] = []
    for each in session:
        history = 0 if each.continues is None else totals[each.continues]
        totals.append(history + each.input_tokens + max(1, each.output_tokens))
    return max(totals)


def _chosen(sessions: Iterator[Session], reading: Reading) -> Iterator[Session]:
    how = reading.source.reshaping
    most = reading.source.sessions.max_context
    random = Random(how.seed)
    peaks = []
    is_first = True
    for number, session in enumerate(sessions, start=1):
        place = f"session {number:,}"
        if how.changes_outputs:
            _change_outputs(session, reading, place)
        if most and (peak := peak_context(session)) > most:
            peaks.append(peak)
            reading.account.count(f"Left out, as its context grows over {most:,} tokens", place, noun="session")
        elif random.random() >= (how.session_share or 1) and not is_first:
            reading.account.count("Left out of the sample", place, noun="session")
        else:
            is_first = False
            yield session
    if is_first and peaks:
        cause = f"Every session's context grows over {most:,} tokens."
        raise UsageError(cause, f"Raise --max-context-length to at least {min(peaks):,}.")


def pack_sessions(
    name: str, source: Source, paths: list[Path], output: BinaryIO, count_tokens: TokenCounter | None, facts: FileFacts
) -> DatasetInfo:
    _refuse_other_flags(source, name)
    account = facts.account
    contents = ContentWriter(source, output, count_tokens, facts)
    reading = Reading(source, paths, account, lambda texts: contents.lengths(texts, "input_tokens"))
    writer = SessionWriter(output)
    for session in islice(_chosen(READERS[name](reading), reading), source.sessions.entries):
        writer.add(session, reading.graphs)
        facts.kinds.update("messages" if request.content else "texts" for request in session)
        if writer.firsts[-1] > MAX_ROWS:
            raise UsageError(f"The input has over {MAX_ROWS:,} requests.", "Read fewer, with --num-dataset-entries.")
    sessions = len(writer.firsts) - 1
    facts.rows = writer.firsts[-1]
    if not sessions:
        cause = " ".join([f"{source.name or source.where} has no session to send.", *account.notes()])
        raise UsageError(cause, "Check --input-file.")
    max_gap_s = source.reshaping.max_gap_s
    if max_gap_s is not None and not reading.timed:
        cause = "--max-idle-gap-cap-seconds cuts the gaps between sessions, and these have no start times."
        raise UsageError(cause, "For the gaps within a session, use --trace-idle-gap-cap-seconds.")
    starts = writer.finish(reading.timed, None if max_gap_s is None else min(round(max_gap_s * SECOND), 1 << 62))
    if reading.timed and sessions > 1:
        reading.say(f"sessions start at their recorded times, over {np.ptp(starts) / SECOND:,.1f} s")
        if (gap_s := np.diff(starts).max() / SECOND) > LONG_GAP_S:
            fix = "--max-idle-gap-cap-seconds shortens such gaps, and --no-fixed-schedule ignores the times."
            account.remarks.append(f"For {gap_s:,.0f} s of the recording, no session starts. {fix}")
    layout = account.layout + (f", {len(paths):,} files" if len(paths) > 1 else "")
    size = f"{counted(sessions, 'session')} with {counted(facts.rows, 'request')}"
    facts.reading = "; ".join([f"{name} ({layout}), {size}", *reading.details])
    return DatasetInfo(
        format=name,
        conversations=sessions,
        requests=facts.rows,
        history=reading.history,
        timed=reading.timed,
        block_size=reading.block_size,
        graphs=reading.graphs,
    )
