"""Answers that take minutes, or fill many messages. The asker comes back with a ticket until it has all the parts."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from msgspec import DecodeError, Struct, msgpack

from prony_common.bus import MAX_MESSAGE_BYTES, Message
from prony_common.errors import PronyError

PART_BYTES = MAX_MESSAGE_BYTES - 1000
MOST_OPEN = 8
FORGOTTEN_S = 15
PATIENCE_S = 0.05


class Ticket(Struct):
    id: str
    question: bytes
    offset: int = 0


class Part(Struct):
    data: bytes = b""
    is_last: bool = False
    error: str = ""


class ChunkedRpc:
    """An answer whose asker has stopped coming is dropped."""

    def __init__(self, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
        self._answer = answer
        self._open: dict[str, asyncio.Future[bytes]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def _close(self, ticket: str) -> None:
        self._open.pop(ticket).cancel()
        self._timers.pop(ticket).cancel()

    async def _next_part(self, ticket: Ticket) -> Part:
        if ticket.id in self._open:
            self._timers[ticket.id].cancel()
        elif ticket.offset or len(self._open) >= MOST_OPEN:
            return Part(error="The service is busy, or was restarted. Try again.")
        else:
            self._open[ticket.id] = asyncio.ensure_future(self._answer(ticket.question))
        self._timers[ticket.id] = asyncio.get_running_loop().call_later(FORGOTTEN_S, self._close, ticket.id)
        done, _ = await asyncio.wait([work := self._open[ticket.id]], timeout=PATIENCE_S)
        if not done:
            return Part()
        if error := work.exception():
            self._close(ticket.id)
            return Part(error=str(error)[:2000] if isinstance(error, PronyError) else f"It failed: {error!r}"[:300])
        if is_last := (end := ticket.offset + PART_BYTES) >= len(work.result()):
            self._close(ticket.id)
        return Part(work.result()[ticket.offset : end], is_last)

    async def handle(self, message: Message) -> bytes:
        try:
            return msgpack.encode(await self._next_part(msgpack.decode(message.data, type=Ticket)))
        except DecodeError as error:
            return msgpack.encode(Part(error=str(error)))


async def collect(request: Callable[[bytes], Awaitable[bytes]], question: bytes) -> bytes:
    ticket = secrets.token_hex(16)
    answer = bytearray()
    part = Part()
    while not part.is_last:
        part = msgpack.decode(await request(msgpack.encode(Ticket(ticket, question, len(answer)))), type=Part)
        if part.error:
            raise PronyError(part.error)
        answer += part.data
        await asyncio.sleep(0 if part.data else 2 * PATIENCE_S)
    return bytes(answer)
