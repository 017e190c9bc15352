"""Whether a server answers, and whether it is the one that was just started."""

import random
import re
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from msgspec.structs import replace

from prony_common.errors import PronyError
from prony_plan.client import Client
from prony_plan.probe import ProbeFailed, probe
from prony_plan.run import CheckedRun

# Below the ports that outgoing connections get, one of which could be taken while the server loads its model.
PORTS = range(20_000, 30_000)
PORTS_IN_A_ROW = 8
RETRY_S = 0.25
REFUSAL_LIMIT_S = 10
METRICS_LIMIT_S = 5
REFUSAL = re.compile(r" answered 40[13]\b|does not serve the model")
START_TIME = re.compile(rb"^process_start_time_seconds(?:\{.*\})? (\d\S*)", re.M)
COUNTER = re.compile(rb"^[\w:]+_total(?:\{.*\})? (\d\S*)", re.M)


def free_port() -> int:
    """The next few are free too, because some servers also use those."""
    for port in random.sample(PORTS, 1000):
        with suppress(OSError), ExitStack() as sockets:
            for each in range(port, port + PORTS_IN_A_ROW):
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", each))
            return port
    raise PronyError(f"No port is free from {PORTS[0]} to {PORTS[-1]}.", "Use a fixed port, and give it in --url.")


def _ask_for_a_token(run: CheckedRun, limit_s: float) -> None:
    """A probe that waits lets no temporary failure pass."""
    config = replace(run.config.endpoint, wait_for_model_timeout=limit_s, wait_for_model_interval=RETRY_S)
    probe(run.endpoint, config, run.secrets.variables, lambda _: None)


def await_answer(run: CheckedRun, tell_why_not: Callable[[str], None]) -> None:
    """It gives up only on a server that keeps refusing the key or the model."""
    refused_since = None
    while True:
        try:
            return _ask_for_a_token(run, RETRY_S)
        except ProbeFailed as error:
            tell_why_not(error.cause)
            refused_since = (refused_since or time.monotonic()) if REFUSAL.search(error.cause) else None
            if refused_since and time.monotonic() > refused_since + REFUSAL_LIMIT_S:
                raise
        time.sleep(RETRY_S)


def check_still_answers(run: CheckedRun) -> None:
    """An engine may die behind a frontend that lives on. The trials after that say nothing of its capacity."""
    try:
        _ask_for_a_token(run, REFUSAL_LIMIT_S)
    except ProbeFailed as error:
        raise ProbeFailed(f"The server no longer answers. {error.cause}") from None


class Sighting(NamedTuple):
    """What a server's /metrics say of its age. Both are None if they say nothing."""

    started: float | None = None
    counted: float | None = None

    def is_younger_than(self, before: "Sighting") -> bool:
        if self.started and before.started:
            return self.started > before.started + 1
        return self.counted is not None and before.counted is not None and self.counted < before.counted


def sight(run: CheckedRun) -> Sighting | None:
    """None if nothing is there, or only a gateway."""
    client = Client(run.endpoint, run.endpoint.urls[0], run.secrets.variables)
    try:
        answer = client.ask("/metrics", None, METRICS_LIMIT_S)
    except (PronyError, ConnectionError):
        return None
    if answer.status in (502, 503, 504):
        return None
    with suppress(ValueError):
        counts = list(map(float, COUNTER.findall(answer.body)))
        return Sighting(max(map(float, START_TIME.findall(answer.body)), default=None), sum(counts) if counts else None)
    return Sighting()


class RestartWatch:
    """Made before --set. The old server may answer for a long time after that command has ended."""

    def __init__(self, run: CheckedRun) -> None:
        self._run = run
        self._last = sight(run)
        self.has_seen_restart = self._last is None

    def look(self, is_loaded: bool = False) -> bool:
        """Under load, a server that does not answer may only be busy."""
        if self._last and not self.has_seen_restart:
            now = sight(self._run)
            self.has_seen_restart = now.is_younger_than(self._last) if now else not is_loaded
            self._last = now or self._last
        return self.has_seen_restart
