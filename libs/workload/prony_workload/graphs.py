"""The shapes of sessions: which request waits for which. A plain conversation is a chain."""

from collections import defaultdict
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from prony_workload.datasets.steps import Step, Wait

Steps = dict[int, Step]
"""By each request's number in its session. A request comes after all that it waits for."""


class Graph:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.roots = [number for number, step in steps.items() if not step.waits]
        self.continued = {step.continues for step in steps.values()}
        self.last_turns = {step.agent: number for number, step in steps.items()}
        self.followers: dict[tuple[int, bool], list[tuple[int, int]]] = defaultdict(list)
        """Who waits for a request's end or, with True, for its send; each with its delay."""
        for number, step in steps.items():
            for wait in step.waits:
                self.followers[wait.step, wait.from_send].append((number, wait.delay_ns))

    def cut_to(self, count: int) -> "Graph":
        return self if count >= len(self.steps) else Graph(dict(islice(self.steps.items(), count)))


@lru_cache(maxsize=256)
def chain(turns: int, keeps_history: bool) -> Graph:
    later = {turn: Step(0, (Wait(turn - 1),), 0, turn - 1 if keeps_history else None) for turn in range(1, turns)}
    return Graph({0: Step()} | later)


def with_subagents(turns: int, subagents: list[tuple[int, int]]) -> Graph:
    """Each subagent is given by the turn that starts it, and its own turns. The main agent's next turn waits for it."""
    steps: Steps = {}
    previous: int | None = None
    awaited: list[int] = []
    for turn in range(turns):
        steps[len(steps)] = Step(0, tuple(map(Wait, awaited)), continues=previous)
        previous = len(steps) - 1
        awaited = [previous]
        for agent, (started_by, own_turns) in enumerate(subagents, start=1):
            if started_by == turn:
                steps[len(steps)] = Step(agent, (Wait(previous),))
                for before in range(len(steps) - 1, len(steps) + own_turns - 2):
                    steps[before + 1] = Step(agent, (Wait(before),), continues=before)
                awaited.append(len(steps) - 1)
    return Graph(steps)


def resumed(steps: Steps, times: list[int], instant: int, at_once: bool) -> Graph:
    """The rest of a recorded session. `times` are the recorded sends. `at_once` leaves out the first wait."""
    kept: Steps = {}
    for number, step in steps.items():
        if times[number] >= instant:
            waits = tuple(wait for wait in step.waits if wait.step in kept)
            keeps_its_time = not waits or len(waits) < len(step.waits)
            continues = step.continues if step.continues in kept else None
            kept[number] = replace(
                step, waits=waits, continues=continues, delay_ns=keeps_its_time * (times[number] - instant)
            )
    lead = min((step.delay_ns for step in kept.values() if not step.waits), default=0) if at_once else 0
    return Graph({number: replace(step, delay_ns=max(0, step.delay_ns - lead)) for number, step in kept.items()})


def priming(steps: Steps, times: list[int], instant: int, spread_ns: int) -> Graph:
    """The last request before the instant, of each agent that goes on after it. That fills the server's cache.

    They are sent as long before the end of `spread_ns` as they were before the instant, so all sessions end together.
    """
    last = {step.agent: number for number, step in steps.items() if times[number] < instant}
    going_on = {step.agent for number, step in steps.items() if times[number] >= instant}
    return Graph(
        {
            number: replace(
                steps[number], waits=(), continues=None, delay_ns=max(0, spread_ns - instant + times[number])
            )
            for number in sorted(last[agent] for agent in going_on & last.keys())
        }
    )


def hurried(primers: Graph, following: Steps) -> Graph:
    """The primers, and the requests that follow them with no pauses. Each still waits for its agent's last."""
    steps: Steps = {}
    last: dict[int, int] = {}
    for number, step in sorted((primers.steps | following).items()):
        if number in following:
            awaited = {wait.step for wait in step.waits} | {last.get(step.agent)}
            waits = tuple(Wait(each) for each in steps if each in awaited)
            step = replace(step, waits=waits, continues=None, delay_ns=0)
        steps[number] = step
        last[step.agent] = number
    return Graph(steps)
