"""Asks the cluster service for the routes: seldom, for a bounded time, and with the time of each reading."""

import asyncio
import math
from datetime import UTC, datetime
from time import monotonic
from typing import NamedTuple, TypeVar

import msgspec
from fastapi import HTTPException

from prony_common.errors import PronyError
from prony_monitoring.questions import Ask, Question

T = TypeVar("T")
CACHE_S = 5
WAIT_S = 20
READING_LIMIT_S = 120
UNCLAIMED_S = 60
NO_CLUSTER = "No cluster is connected. Start prony serve with --kube, or set the chart's diagnosis.enabled."


class Answer(NamedTuple):
    """`read_at` is when the reading began, so nothing in `data` is older."""

    data: bytes
    read_at: datetime

    def dated(self, kind: type[T]) -> T:
        """`kind` has the answer's own fields, and `read_at`."""
        return msgspec.convert(msgspec.json.decode(self.data) | {"read_at": self.read_at}, kind)


class _Reading:
    def __init__(self, task: asyncio.Task[Answer]) -> None:
        self.task = task
        self.kept_until = math.inf
        task.add_done_callback(lambda _: self.keep_for(UNCLAIMED_S))

    def keep_for(self, seconds: float) -> None:
        self.kept_until = min(self.kept_until, monotonic() + seconds)

    @property
    def is_spent(self) -> bool:
        return self.task.done() and (bool(self.task.exception()) or monotonic() > self.kept_until)


class ClusterAnswers:
    """Each method raises 404 with no cluster, and 424 if it cannot be read."""

    def __init__(self, ask: Ask | None) -> None:
        self._ask = ask
        self._readings = dict[bytes, _Reading]()
        self.has_cluster = bool(ask)

    async def fresh(self, question: Question, limit_s: float | None) -> Answer:
        if not self._ask:
            raise HTTPException(404, NO_CLUSTER)
        read_at = datetime.now(UTC)
        try:
            async with asyncio.timeout(limit_s):
                return Answer(await self._ask(question), read_at)
        except PronyError as error:
            raise HTTPException(424, str(error)) from None
        except TimeoutError:
            raise HTTPException(424, f"The cluster was not read: it did not answer within {limit_s} s.") from None

    async def shared(self, question: Question) -> Answer:
        """However many pages are open, the cluster is asked once in a few seconds.

        A reading that outlasts the wait goes on, and is kept for the next request. So a large cluster is shown too.
        """
        self._readings = {key: each for key, each in self._readings.items() if not each.is_spent}
        key = msgspec.json.encode(question)
        if key not in self._readings:
            self._readings[key] = _Reading(asyncio.create_task(self.fresh(question, READING_LIMIT_S)))
        reading = self._readings[key]
        await asyncio.wait([reading.task], timeout=WAIT_S)
        if not reading.task.done():
            raise HTTPException(424, f"The cluster was not read: it did not answer within {WAIT_S} s.")
        reading.keep_for(CACHE_S)
        return reading.task.result()
