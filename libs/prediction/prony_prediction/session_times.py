"""When the requests of sessions are due, and which waits for which.

The simulator lets a request wait for one other. So the sessions are first played with the latencies of an idle server.
That says which of a request's waits ends last, which turn takes which arrival of a rate, and the order of the sends.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush, heapreplace
from math import inf

from prony_common.plan import SECOND, Phase
from prony_workload.arrivals import Timetable
from prony_workload.datasets.steps import Step


@dataclass(eq=False, slots=True)
class Turn:
    """A request. Times are in seconds."""

    number: int
    """Of its session, within the workload."""
    turn: int
    step: Step
    input_tokens: int
    output_tokens: int
    history: "Turn | None" = None
    think: float = 0
    recorded_ns: int | None = None
    after: "Turn | None" = None
    delay: float = 0
    due: float = 0
    start: float = 0
    """On an idle server: at first from its session's start, and then from the phase's."""
    end: float = 0


Session = list[Turn]


def link(turns: dict[int, Turn], speedup: float, latency: Callable[[Turn], float]) -> Session:
    """Gives each request the one that it waits for. A request comes after that one."""
    session: Session = []
    for turn in turns.values():
        turn.start = turn.step.delay_ns / SECOND / speedup
        for wait in turn.step.waits:
            other = turns[wait.step]
            ready = (other.start if wait.from_send else other.end) + wait.delay_ns / SECOND / speedup
            if ready >= turn.start:
                turn.start = ready
                turn.after = other.after if wait.from_send else other
        turn.start += turn.think / speedup
        if session:
            turn.after = turn.after or session[0]
            turn.delay = max(0, turn.start - turn.after.end)
            turn.start = turn.after.end + turn.delay
        turn.end = turn.start + latency(turn)
        session.append(turn)
    return sorted(session, key=lambda turn: turn.start)


def _move(turn: Turn, start: float) -> None:
    turn.end += start - turn.start
    turn.start = start


def _begin_at(session: Session, due: float, start: float) -> None:
    session[0].due = due + session[0].start
    for turn in session:
        _move(turn, start + turn.start)


def _by_timetable(sessions: Iterator[Session], phase: Phase, times: Timetable) -> Iterator[Turn]:
    """A trace's own times, or users who each send a turn at a fixed interval."""
    for index, session in enumerate(sessions):
        due = times.due(index) / SECOND
        _begin_at(session, due, due)
        for place, turn in enumerate(session[1:], start=1):
            if phase.replay and turn.recorded_ns is not None:
                turn.due = (turn.recorded_ns - phase.replay.origin_ns) / SECOND / phase.replay.speedup
            elif phase.users and phase.rate:
                turn.due = due + place * phase.users / phase.rate
            _move(turn, max(turn.due, turn.after.end + turn.delay if turn.after else 0))
        yield from session


def _in_slots(sessions: Iterator[Session], slots: int, until: float) -> Iterator[Turn]:
    free = [0.0] * slots
    for session in sessions:
        if free[0] > until:
            return
        _begin_at(session, 0, free[0])
        session[0].due = 0
        heapreplace(free, max(turn.end for turn in session))
        yield from session


def _at_a_rate(sessions: Iterator[Session], phase: Phase, times: Timetable) -> Iterator[Turn]:
    """As in a run, a rate counts every turn, and a session that can go on comes before a new one."""
    paused: list[tuple[float, int, int, Session]] = []
    upcoming = next(sessions, None)
    arrival = 0
    while upcoming or paused:
        due = times.due(arrival) / SECOND
        if due > (phase.duration or inf):
            return
        has_room = len(paused) < (phase.concurrency or inf)
        if upcoming and has_room and not (paused and paused[0][0] <= due):
            ready, place, session = due, 0, upcoming
            upcoming = next(sessions, None)
        else:
            ready, _, place, session = heappop(paused)
        turn = session[place]
        turn.due = due
        _move(turn, max(due, ready))
        if session[place + 1 :]:
            following = session[place + 1]
            assert following.after
            heappush(paused, (following.after.end + following.delay, arrival, place + 1, session))
        arrival += 1
        yield turn


def timed(sessions: Iterator[Session], phase: Phase, times: Timetable | None) -> Iterator[Turn]:
    """It ends with the phase's duration. An idle server is the fastest, so no other sends more by then."""
    if not times:
        return _in_slots(sessions, phase.concurrency or 1, phase.duration or inf)
    if phase.replay or phase.users:
        return _by_timetable(sessions, phase, times)
    return _at_a_rate(sessions, phase, times)
