"""The bus within one process, for a machine without nats-server."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import IO

from prony_common.bus import Handler, Headers, LogGone, Message, NoAnswer


def matches(pattern: str, subject: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+"), subject))


@dataclass
class Log:
    subject: str
    messages: list[Message] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class MemoryBus:
    connected = True

    def __init__(self) -> None:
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
            log.ids.add(unique_id)
            log.messages.append(Message(subject, data, headers or {}))
            log.wake()

    async def follow(self, name: str, subject: str) -> AsyncGenerator[Message | None]:
        position = 0
        caught_up = False
        while log := self._logs.get(name):
            if position < len(log.messages):
                position += 1
                if matches(subject, log.messages[position - 1].subject):
                    yield log.messages[position - 1]
            elif not caught_up:
                caught_up = True
                yield None
            else:
                await log.changed.wait()
        raise LogGone(f"The log {name} is not on the bus.")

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
