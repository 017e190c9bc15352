"""The bus: publish, subscribe, request, durable logs, a key-value store and blobs."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import IO, NamedTuple, Protocol

from prony_common.errors import PronyError

MAX_MESSAGE_BYTES = 900_000
OUTAGE_LIMIT_S = 60

Headers = dict[str, str]


class Message(NamedTuple):
    subject: str
    data: bytes
    headers: Headers
    sequence: int = 0
    """Its number in its log, from 1."""


Handler = Callable[[Message], Awaitable[bytes | None]]
"""What it returns is the answer, if the message was a request."""


class BusError(PronyError):
    pass


class NoAnswer(BusError):
    pass


class LogGone(BusError):
    """The log was removed, so its run is over."""


class Bus(Protocol):
    @property
    def connected(self) -> bool: ...

    async def publish(self, subject: str, data: bytes, headers: Headers | None = None) -> None:
        """At most once: dropped while the bus is away."""

    async def subscribe(self, subject: str, handler: Handler) -> Callable[[], Awaitable[None]]:
        """Returns the function that unsubscribes."""

    async def request(self, subject: str, data: bytes, timeout: float, headers: Headers | None = None) -> bytes: ...

    async def create_log(self, name: str, subject: str) -> None: ...

    async def append(self, subject: str, data: bytes, unique_id: str, headers: Headers | None = None) -> None:
        """Returns once stored, waiting out an outage. A repeated id is stored once, if it comes within minutes."""

    def follow(self, name: str, subject: str, after: int = 0) -> AsyncGenerator[Message | None]:
        """A log's messages in order. One None marks the end of what was there already."""

    async def last_sequence(self, name: str, subject: str) -> int:
        """0 if the log has no such message."""

    async def discard(self, name: str, sequences: Sequence[int]) -> None:
        """Takes these messages out of the log, if they are still in it."""

    async def delete_log(self, name: str) -> None: ...

    async def put(self, key: str, value: bytes) -> None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def keys(self) -> list[str]: ...

    async def delete(self, key: str) -> None: ...

    async def put_blob(self, name: str, data: bytes) -> None: ...

    async def copy_blob(self, name: str, file: IO[bytes]) -> bool:
        """Whether there is such a blob."""

    async def get_blob(self, name: str) -> bytes | None: ...

    async def delete_blob(self, name: str) -> None: ...

    async def close(self) -> None: ...
