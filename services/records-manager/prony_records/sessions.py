"""The figures of whole sessions. Their requests may reach any records-manager, so these wait for the run's end."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prony_common.catalogue import WITH_UNFINISHED
from prony_common.plan import MILLISECOND, Phase, Plan
from prony_common.records import FAILED, SUCCEEDED
from prony_records import cut_off
from prony_records.joined import Rows
from prony_records.metrics import Measured
from prony_records.series import SpooledValues
from prony_records.spooled_rows import SpooledRows
from prony_workload.script import Script

ENDINGS = ("finished", "cut", "failed", "partway")
WHOLE_SESSIONS = Phase(multi_turn=True)
REMEMBERED_SESSIONS = 1 << 14


class Turn(NamedTuple):
    """One request. A count of tokens is negative if it is unknown."""

    session: int
    session_phase: int
    """A warm-up of lanes plays the sessions of the phase after it."""
    phase: int
    turn: int
    model: int
    outcome: int
    sent: int
    first: int
    end: int
    asked_input: int
    input: int
    answer: int
    cached: int


TURN = np.dtype([(name, f"<{code}") for name, code in zip(Turn._fields, "qBBHHBqqqiiii", strict=True)])


def turns_of(plan: Plan, phase: int, measured: Measured) -> Rows:
    rows = measured.rows
    turns = np.empty(len(rows), TURN)
    for name in ("phase", "turn", "model", "outcome", "asked_input"):
        turns[name] = rows[name]
    turns["session"] = rows["index"]
    turns["session_phase"] = plan.phase_of_sessions(phase)
    turns["sent"] = np.where(rows["sent"] > 0, rows["sent"], rows["began"])
    turns["end"] = np.where(rows["outcome"] == SUCCEEDED, measured.last, rows["end"])
    turns["first"] = np.where(rows["events"] > 0, measured.first, turns["end"])
    turns["input"] = np.nan_to_num(measured.metrics["input_sequence_length"], nan=-1)
    turns["answer"] = np.nan_to_num(measured.metrics["output_token_count"], nan=-1)
    turns["cached"] = np.nan_to_num(measured.metrics["usage_prompt_cache_read_tokens"], nan=-1)
    return turns


def each_session(turns: SpooledRows) -> Iterator[list[Turn]]:
    """Its requests, in the order in which they were sent."""
    for part in turns.sorted_parts("session", "session_phase", "sent", "turn"):
        for _, own in groupby(part.tolist(), key=lambda row: row[:2]):
            yield list(map(Turn._make, own))


class Agents:
    """Which agent of its session sent a request. 0 is the main one."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._of_session = lru_cache(REMEMBERED_SESSIONS)(self._read)

    def _read(self, number: int) -> NDArray[np.uint16]:
        steps = self._script.graph(WHOLE_SESSIONS, number).steps
        return np.array([step.agent for step in steps.values()], np.uint16)

    def of(self, phase: Phase, rows: Rows) -> NDArray[np.uint16]:
        places = rows[["index", "turn"]].tolist()
        return np.array([self._of_session(phase.first + index)[turn] for index, turn in places], np.uint16)


def _times(session: list[Turn]) -> tuple[int, int]:
    """From the first send to the last end, and how much of that had a request in flight."""
    covered_until = session[0].sent
    waited = 0
    for turn in session:
        waited += max(0, turn.end - max(turn.sent, covered_until))
        covered_until = max(covered_until, turn.end)
    return covered_until - session[0].sent, waited


def _ending(session: list[Turn], phase: Phase, script: Script) -> str:
    index = session[0].session
    outcomes = [turn.outcome for turn in session]
    whole = script.turn_count(WHOLE_SESSIONS, phase.first + index)
    if outcomes.count(SUCCEEDED) == whole:
        return "finished"
    if FAILED in outcomes:
        return "failed"
    may_begin_partway = phase.lanes or phase.users
    if may_begin_partway and script.turn_count(replace(phase, last_turns=None), index) < whole:
        return "partway"
    return "cut"


class SessionFigures(NamedTuple):
    metrics: dict[str, dict[str, float]]
    endings: dict[str, int]
    """How many sessions ended in each way."""
    paused_ms: float
    """All the time in which a session held its slot with no request in flight."""


def session_figures(plan: Plan, script: Script, turns: SpooledRows, phases: list[int], scratch: Path) -> SessionFigures:
    endings = Counter[str]()
    paused_ns = 0
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        values = {tag: SpooledValues(Path(folder, tag)) for pair in WITH_UNFINISHED.items() for tag in pair}
        for session in each_session(turns):
            if own := [turn for turn in session if turn.phase in phases]:
                ending = _ending(own, plan.phases[own[0].phase], script)
                endings[ending] += 1
                tags = WITH_UNFINISHED.keys() if ending == "finished" else WITH_UNFINISHED.values()
                whole, waited = _times(own)
                paused_ns += whole - waited
                for tag, time in zip(tags, (whole, waited), strict=True):
                    values[tag].add(np.array([time / MILLISECOND]))
        figures = {tag: values[tag].statistics() for tag in WITH_UNFINISHED}
        for tag, counted in WITH_UNFINISHED.items():
            so_far = values[counted].values()
            if len(so_far) and so_far.max() > figures[tag].get("min", 0):
                figures[counted] = cut_off.statistics_with(values[tag], so_far)
    figures["finished_session_count"] = {"avg": float(endings["finished"])}
    figures["unfinished_session_count"] = {"avg": float(endings.total() - endings["finished"])}
    return SessionFigures(figures, {ending: endings[ending] for ending in ENDINGS}, paused_ns / MILLISECOND)


def omits_zero(cached: Iterator[NDArray[Any]]) -> bool:
    """Whether the server reports cached tokens only when there are some, as several versions of vLLM do."""
    signs = {sign for chunk in cached for sign in np.unique(np.sign(chunk[chunk >= 0])).tolist()}
    return signs == {1}
