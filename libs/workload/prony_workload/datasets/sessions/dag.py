"""AIPerf's dag_jsonl: conversations with text, which fork and spawn each other. Each root unfolds into one session."""

from collections import defaultdict
from collections.abc import Iterator
from math import exp
from random import Random
from typing import NamedTuple

from prony_common.plan import MILLISECOND
from prony_workload.datasets.contents import prompt_text
from prony_workload.datasets.packed import Content
from prony_workload.datasets.sessions.dag_file import ACCUMULATES, AS_WRITTEN, Conversation, DagFile, Json
from prony_workload.datasets.sessions.graph import MAX_SECONDS, Request, Session, check_size
from prony_workload.datasets.sessions.reading import Reading
from prony_workload.datasets.steps import Wait


class Gate(NamedTuple):
    """A moment: when these waits have ended, and `delay_ns` has passed since the session's start."""

    waits: tuple[Wait, ...] = ()
    delay_ns: int = 0

    def later(self, delay_ns: int) -> "Gate":
        if not self.waits:
            return Gate((), self.delay_ns + delay_ns)
        waits = tuple(Wait(wait.step, wait.delay_ns + delay_ns) for wait in self.waits)
        return Gate(waits, self.delay_ns and self.delay_ns + delay_ns)


def _after_all(gates: list[Gate]) -> Gate:
    delays: dict[int, int] = {}
    for gate in gates:
        for wait in gate.waits:
            delays[wait.step] = max(wait.delay_ns, delays.get(wait.step, 0))
    return Gate(tuple(map(Wait, delays, delays.values())), max(gate.delay_ns for gate in gates))


class _Unfolder:
    def __init__(self, reading: Reading, file: DagFile) -> None:
        self._reading = reading
        self._file = file
        self._random = Random(0)
        self._session: Session = []
        self._agents = 0
        self._waits = 0
        turns = [(name, turn) for name, each in file.conversations.items() for turn in each.turns]
        counts = reading.count_tokens([prompt_text(Content(messages=turn.messages)) for _, turn in turns])
        self._tokens: dict[str, list[int]] = defaultdict(list)
        for (name, _), count in zip(turns, counts, strict=True):
            self._tokens[name].append(count)

    def _delay(self, milliseconds: float, name: str) -> int:
        return self._reading.delay(round(min(milliseconds, 1000 * MAX_SECONDS) * MILLISECOND), self._file.places[name])

    def _think_ms(self, own: Conversation, median: float) -> float:
        if own.think_time_sigma is None or not median:
            return median
        self._reading.say("a log-normal think time is drawn once, so every play of a session has the same")
        drawn = max(median * exp(self._random.gauss(0, own.think_time_sigma)), own.think_time_min_ms or 0)
        return drawn if own.think_time_max_ms is None else min(drawn, own.think_time_max_ms)

    def _orchestrate(self, name: str, gate: Gate) -> Gate:
        own = self._file.conversations[name]
        for children, think_ms in own.each_round():
            start = gate.later(self._delay(self._think_ms(own, think_ms), name))
            ends = [self._play(child, start) for child in children]
            if own.rounds is not None:
                gate = _after_all(ends)
        return gate

    def _play(self, name: str, gate: Gate, continues: int | None = None, tools: list[Json] | None = None) -> Gate:
        """Adds a conversation and all that it starts. Returns the end of its own last turn."""
        own = self._file.conversations[name]
        if own.orchestrator:
            return self._orchestrate(name, gate)
        agent = self._agents
        self._agents += 1
        for child in own.pre_session_spawns:
            self._play(child, gate)
        joins: dict[int, list[Gate]] = defaultdict(list)
        messages: list[Json] = []
        tokens = 0
        for number, turn in enumerate(own.turns):
            if own.context_mode != ACCUMULATES:
                messages = []
                tokens = 0
            messages = messages + turn.messages
            tokens += self._tokens[name][number]
            if turn.tools is not None or own.context_mode == AS_WRITTEN:
                tools = turn.tools
            named = {"model": turn.model, "tools": tools}
            extra = {key: value for key, value in named.items() if value is not None} | (turn.extra or {})
            gate = _after_all([gate.later(self._delay(turn.delay, name)), *joins[number]])
            request = Request(tokens, turn.max_tokens or -1, agent=agent, waits=list(gate.waits), continues=continues)
            request.content = Content(messages=messages, extra=extra or None)
            request.delay_ns = gate.delay_ns
            step = len(self._session)
            self._session.append(request)
            self._waits += len(gate.waits)
            check_size(self._file.places[name], len(self._session), waits=self._waits)
            gate = Gate((Wait(step),))
            continues = step if own.takes_replies else None
            for fork in turn.each_fork():
                self._play(fork.child, gate, step, tools)
            for child, join_at in turn.each_spawn():
                joins[number + 1 if join_at is None else join_at].append(self._play(child, gate))
        return gate

    def session(self, root: str) -> Session:
        self._session = []
        self._agents = 0
        self._waits = 0
        self._play(root, Gate())
        return self._session


def read_dag(reading: Reading) -> Iterator[Session]:
    file = DagFile(reading.documents())
    roots = file.roots(reading.source.sessions.entries)
    unfolder = _Unfolder(reading, file)
    reading.history = True
    reading.say("a session is a conversation that no other starts, with all that it starts")
    return map(unfolder.session, roots)
