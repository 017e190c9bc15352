"""The bus within one process, for a machine without nats-server."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import IO

from prony_common.bus import Handler, Headers, LogGone, Message, NoAnswer

MESSAGE_OVERHEAD_BYTES = 400
KEPT_IDS = 5000


def matches(pattern: str, subject: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+"), subject))


@dataclass
class Log:
    subject: str
    messages: dict[int, Message] = field(default_factory=dict)  # by sequence
    ids: dict[str, None] = field(default_factory=dict)
    first: int = 1
    last: int = 0
    size: int = 0
    positions: dict[object, int] = field(default_factory=dict)  # of those who follow it
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, subject: str, data: bytes, unique_id: str, headers: Headers) -> None:
        self.last += 1
        self.messages[self.last] = Message(subject, data, headers, self.last)
        self.size += len(data) + MESSAGE_OVERHEAD_BYTES
        self.ids[unique_id] = None
        self.wake()

    def remove(self, sequence: int) -> None:
        if message := self.messages.pop(sequence, None):
            self.size -= len(message.data) + MESSAGE_OVERHEAD_BYTES

    def shrink_to(self, size: int) -> None:
        """Only what every follower has read goes."""
        read = min(self.positions.values(), default=0)
        while self.size > size and self.first <= read:
            self.remove(self.first)
            self.first += 1
        if len(self.ids) > 2 * KEPT_IDS:
            self.ids = dict.fromkeys(list(self.ids)[-KEPT_IDS:])

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class MemoryBus:
    connected = True

    def __init__(self, kept_bytes: int | None = None) -> None:
        """Within one process no service is restarted, so a log may forget what is older than its last `kept_bytes`."""
        self._kept_bytes = kept_bytes
        self._handlers: list[tuple[str, Handler]] = []
        self._logs: dict[str, Log] = {}
        self._values: dict[str, bytes] = {}
        self._blobs: dict[str, bytes] = {}

    def _listeners(self, subject: str) -> list[Handler]:
        return [handler for pattern, handler in self._handlers if matches(pattern, subject)]

    async def publish(self, subject: str, data: bytes, headers: Headers | None = None) -> None:
        for handler in self._listeners(subject):
            await handler(Message(subject, data, headers or {}))

    async def subscribe(self, subject: str, handler: Handler) -> Callable[[], Awaitable[None]]:
        async def unsubscribe() -> None:
            self._handlers.remove((subject, handler))

        self._handlers.append((subject, handler))
        return unsubscribe

    async def request(self, subject: str, data: bytes, timeout: float, headers: Headers | None = None) -> bytes:
        for handler in self._listeners(subject):
            if (answer := await handler(Message(subject, data, headers or {}))) is not None:
                return answer
        raise NoAnswer(f"Nothing answered on {subject}.")

    async def create_log(self, name: str, subject: str) -> None:
        self._logs.setdefault(name, Log(subject))

    async def append(self, subject: str, data: bytes, unique_id: str, headers: Headers | None = None) -> None:
        log = next((log for log in self._logs.values() if matches(log.subject, subject)), None)
        if log is None:
            raise LogGone(f"No log takes {subject}.")
        if unique_id not in log.ids:
            log.add(subject, data, unique_id, headers or {})
        if self._kept_bytes is not None:
            log.shrink_to(self._kept_bytes)

    async def follow(self, name: str, subject: str, after: int = 0) -> AsyncGenerator[Message | None]:
        follower = object()
        position = after
        caught_up = False
        positions = self._logs[name].positions if name in self._logs else {}
        try:
            while log := self._logs.get(name):
                positions[follower] = position
                if position < log.last:
                    position = max(position + 1, log.first)
                    message = log.messages.get(position)
                    if message and matches(subject, message.subject):
                        yield message
                elif not caught_up:
                    caught_up = True
                    yield None
                else:
                    await log.changed.wait()
        finally:
            positions.pop(follower, None)
        raise LogGone(f"The log {name} is not on the bus.")

    async def last_sequence(self, name: str, subject: str) -> int:
        messages = self._logs[name].messages.values() if name in self._logs else ()
        return max((message.sequence for message in messages if message.subject == subject), default=0)

    async def discard(self, name: str, sequences: Sequence[int]) -> None:
        for sequence in sequences if name in self._logs else ():
            self._logs[name].remove(sequence)

    async def delete_log(self, name: str) -> None:
        if log := self._logs.pop(name, None):
            log.wake()

    async def put(self, key: str, value: bytes) -> None:
        self._values[key] = value

    async def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    async def keys(self) -> list[str]:
        return list(self._values)

    async def delete(self, key: str) -> None:
        self._values.pop(key, None)

    async def put_blob(self, name: str, data: bytes) -> None:
        self._blobs[name] = data

    async def copy_blob(self, name: str, file: IO[bytes]) -> bool:
        file.write(self._blobs.get(name, b""))
        return name in self._blobs

    async def get_blob(self, name: str) -> bytes | None:
        return self._blobs.get(name)

    async def delete_blob(self, name: str) -> None:
        self._blobs.pop(name, None)

    async def close(self) -> None:
        self._handlers.clear()
