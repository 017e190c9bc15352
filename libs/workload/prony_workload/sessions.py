"""A session's progress through its graph. It has no clock: it is told what happened, and says what may be sent when."""

from typing import Any

from prony_workload.graphs import Graph
from prony_workload.prompts import BlockPrompt

Json = dict[str, Any]


class Conversation:
    """One request, with what was said before it. `destination` and `model` are indices.

    `turn` is its number in its session. A session of one request needs no `Session`.
    """

    __slots__ = ("destination", "history", "index", "kept", "model", "phase", "session", "several", "tokens", "turn")

    def __init__(self, phase: int, index: int, destination: int, model: int, session: "Session | None" = None) -> None:
        self.phase = phase
        self.index = index
        self.destination = destination
        self.model = model
        self.session = session
        self.turn = 0
        self.tokens = 0  # in the history
        self.history: list[Json] = []
        self.several = False  # it asks for several choices
        self.kept: Any = None  # the connection that its agent keeps between turns, with sticky sessions


Ready = list[tuple[Conversation, int]]
"""Requests that no longer wait for others, each with the time from which it may be sent."""


class Session:
    """It stays with one worker and one URL."""

    def __init__(self, graph: Graph, model: int = 0, models: int = 1, speedup: float = 1) -> None:
        """`model` is the one of the run's `models` for a request that names none."""
        self.graph = graph
        self.unsent = len(graph.steps)
        self.kept: dict[int, Any] = {}  # connections, by agent
        self.prompts: dict[int, BlockPrompt] = {}  # each agent's last
        self._models = models
        self._speedup = speedup
        self._began = 0
        self._model = model
        self._open = 0  # requests that are ready or in flight
        self._waiting: dict[int, tuple[int, int]] = {}  # the waits that are left, and the latest end of the others
        self._histories: dict[int, tuple[list[Json], int]] = {}  # by the request that will continue them
        self._is_abandoned = False

    @property
    def is_over(self) -> bool:
        return not self._open

    @property
    def begins_with_a_request(self) -> bool:
        """Otherwise it begins with a wait, or with several."""
        roots = self.graph.roots
        return len(roots) == 1 and not self.graph.steps[roots[0]].delay_ns

    def place_first(self, conversation: Conversation) -> None:
        if self.graph.roots:
            self._place(conversation, self.graph.roots[0])

    def _place(self, conversation: Conversation, turn: int) -> Conversation:
        step = self.graph.steps[turn]
        conversation.turn = turn
        conversation.kept = self.kept.pop(step.agent, None)
        if step.model is not None:
            conversation.model = step.model % self._models
        if turn in self._histories:
            conversation.history, conversation.tokens = self._histories.pop(turn)
        return conversation

    def _ready(self, other: Conversation, turn: int, at: int) -> tuple[Conversation, int]:
        self._open += 1
        conversation = Conversation(other.phase, other.index, other.destination, self._model, self)
        earliest = self._began + round(self.graph.steps[turn].delay_ns / self._speedup)
        return self._place(conversation, turn), max(at, earliest)

    def begin(self, first: Conversation, at: int) -> Ready:
        """Nothing is ready if it `begins_with_a_request`: that is `first`, which the caller sends now."""
        self._began = at
        if self.begins_with_a_request:
            self._open = 1
            return []
        return [self._ready(first, turn, at) for turn in self.graph.roots]

    def sent(self, conversation: Conversation, at: int) -> Ready:
        self.unsent -= 1
        return self._release(conversation, [(conversation.turn, True)], at)

    def ended(self, conversation: Conversation, at: int, succeeded: bool) -> Ready:
        """A failure releases those that wait for it too, but those that need its reply are skipped."""
        self._open -= 1
        turn = conversation.turn
        if conversation.kept:
            self.kept[self.graph.steps[turn].agent] = conversation.kept
        for follower, _ in self.graph.followers.get((turn, False), ()):
            if succeeded and self.graph.steps[follower].continues == turn:
                self._histories[follower] = conversation.history, conversation.tokens
        return self._release(conversation, [(turn, False)], at)

    def abandon(self, dropped: int) -> None:
        """Nothing more becomes ready. `dropped` requests were ready, and will not be sent."""
        self._is_abandoned = True
        self._open -= dropped

    def _release(self, conversation: Conversation, events: list[tuple[int, bool]], at: int) -> Ready:
        ready = []
        while events and not self._is_abandoned:
            for turn, delay_ns in self.graph.followers.get(events.pop(), ()):
                step = self.graph.steps[turn]
                waits, latest = self._waiting.pop(turn, (len(step.waits), 0))
                latest = max(latest, at + round(delay_ns / self._speedup))
                if waits > 1:
                    self._waiting[turn] = waits - 1, latest
                elif step.continues is None or turn in self._histories:
                    ready.append(self._ready(conversation, turn, latest))
                else:
                    events += [(turn, True), (turn, False)]
        return ready
