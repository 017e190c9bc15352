"""The bus on NATS with JetStream, 2.9 or later."""

import asyncio
import io
import json
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import IO, Any, Self, TypeVar
from urllib.parse import urlsplit

import prony_common.bus.lean_client  # noqa: F401

# isort: split
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js import errors as js_errors
from nats.js.kv import KeyValue
from nats.js.object_store import ObjectStore

from prony_common.bus import OUTAGE_LIMIT_S, Bus, BusError, Handler, Headers, LogGone, Message, NoAnswer

TOKEN_VARIABLE = "PRONY_BUS_TOKEN"
CA_VARIABLE = "PRONY_BUS_CA_FILE"
BUCKET = "prony"
MAX_LOG_BYTES = 32 << 30
CONNECT_LIMIT_S = 1.5
CALL_LIMIT_S = 1.0
IDLE_HEARTBEAT_S = 1.0
SLOWEST_BYTES_PER_S = 1 << 20
STORAGE_EXCEEDED = 10047
STORE_FAILED = 10077

T = TypeVar("T")


def login() -> dict[str, Any]:
    return {key: os.environ.get(f"PRONY_BUS_{key.upper()}") or None for key in ("user", "password", "token")}


def trust() -> dict[str, Any]:
    if not (path := os.environ.get(CA_VARIABLE)):
        return {}
    try:
        return {"tls": ssl.create_default_context(cafile=path)}
    except OSError as error:
        raise BusError(f"{CA_VARIABLE} cannot be used: {error.strerror}.", "Give it a file in PEM form.") from None


def is_refusal(error: Exception | None) -> bool:
    return any(word in str(error).lower() for word in ("authorization", "certificate"))


def error_to_report(last: Exception | None, error: Exception) -> Exception:
    """A server hangs up when it has refused a login, and that often reaches the client in place of the reason."""
    has_hung_up = isinstance(error, ConnectionResetError | BrokenPipeError | errors.UnexpectedEOF)
    return last if last and is_refusal(last) and has_hung_up else error


def public_address(url: str) -> str:
    """The URL without its credentials."""
    return url.rpartition("@")[2]


@contextmanager
def cancellable(since: int | None = None) -> Iterator[None]:
    """The client loses a cancellation that comes with its answer, and a service would then never stop."""
    task = asyncio.current_task()
    earlier = task.cancelling() if task and since is None else since or 0
    try:
        yield
    finally:
        if task and task.cancelling() > earlier:
            raise asyncio.CancelledError


class NatsBus:
    def __init__(self, url: str) -> None:
        self._url = url if "://" in url else f"nats://{url}"
        self._client = Client()
        self._stream = self._client.jetstream(timeout=CALL_LIMIT_S)
        self._followers: set[asyncio.Queue[Msg | None]] = set()
        self._last_error: Exception | None = None
        self._values: KeyValue | None = None
        self._blobs: ObjectStore | None = None

    @classmethod
    async def connect(cls, url: str, limit_s: float = CONNECT_LIMIT_S) -> Self:
        if url.startswith(("ws://", "wss://")):
            raise BusError("Prony does not join a bus over WebSockets.", "Give its nats:// or tls:// address.")
        bus = cls(url)
        try:
            async with asyncio.timeout(limit_s):
                await bus._client.connect(
                    bus._url,
                    **({} if urlsplit(bus._url).username else login()),
                    **trust(),
                    error_cb=bus._note_error,
                    reconnected_cb=bus._restart_followers,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.05,  # type: ignore[arg-type]
                    connect_timeout=1,
                    ping_interval=2,
                    max_outstanding_pings=3,
                    pending_size=16 << 20,
                )
                await bus._stream.account_info()
        except js_errors.Error:
            await bus.close()
            raise BusError(f"NATS at {public_address(url)} has no JetStream.", "Start it with --jetstream.") from None
        except (TimeoutError, OSError, ValueError, errors.Error) as error:
            reason = str(bus._last_error or error) or "no answer"
            await bus.close()
            denied = "authorization" in reason.lower()
            fix = f"Put its token in {TOKEN_VARIABLE}." if denied else "Check --bus, and that nats-server is running."
            raise BusError(f"Cannot join the bus at {public_address(url)}: {reason}.", fix) from None
        return bus

    async def _note_error(self, error: Exception) -> None:
        self._last_error = error_to_report(self._last_error, error)
        # While it tries to connect, the client can lose a cancellation too, and would then try for ever.
        if not self.connected and (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError

    async def _restart_followers(self) -> None:
        for inbox in self._followers:
            inbox.put_nowait(None)

    async def _persist(self, call: Callable[[], Awaitable[T]], absent: tuple[type[Exception], ...] = ()) -> T | None:
        """Repeats a call that is safe to repeat until the server answers it. None means an `absent` error."""
        deadline = time.monotonic() + OUTAGE_LIMIT_S
        while time.monotonic() < deadline and not self._client.is_closed:
            try:
                if self.connected:
                    with cancellable():
                        return await call()
            except absent:
                return None
            except errors.MaxPayloadError:
                raise self._too_large() from None
            except js_errors.APIError as error:
                if error.code != 503 or error.err_code == STORE_FAILED:
                    raise BusError(
                        f"The bus cannot store the run: {error.description}.",
                        "Free some disk space for its store, or make the run shorter.",
                    ) from error
            except (TimeoutError, OSError, errors.Error):
                pass
            await asyncio.sleep(0.05)
        raise BusError(f"The bus at {public_address(self._url)} has not answered for {OUTAGE_LIMIT_S} s.")

    @property
    def connected(self) -> bool:
        return self._client.is_connected

    async def until_closed(self) -> None:
        """The client gives up for good when the server withdraws its login."""
        while not self._client.is_closed:
            await asyncio.sleep(1)

    async def publish(self, subject: str, data: bytes, headers: Headers | None = None) -> None:
        if len(data) > self._client.max_payload:
            raise self._too_large()
        with suppress(errors.OutboundBufferLimitError, errors.ConnectionClosedError), cancellable():
            await self._client.publish(subject, data, headers=headers or None)

    def _too_large(self) -> BusError:
        cause = f"A message is larger than the {self._client.max_payload:,} bytes that the bus allows."
        return BusError(cause, "Prony needs a max_payload of at least 1 MB, which is the default of nats-server.")

    async def subscribe(self, subject: str, handler: Handler) -> Callable[[], Awaitable[None]]:
        async def deliver(message: Msg) -> None:
            answer = await handler(Message(message.subject, message.data, message.headers or {}))
            if answer is not None and message.reply:
                await self.publish(message.reply, answer)

        async def unsubscribe() -> None:
            with suppress(errors.Error):
                await subscription.unsubscribe()

        subscription = await self._client.subscribe(subject, cb=deliver)
        return unsubscribe

    async def request(self, subject: str, data: bytes, timeout: float, headers: Headers | None = None) -> bytes:
        if len(data) > self._client.max_payload:
            raise self._too_large()
        with suppress(TimeoutError, errors.Error), cancellable():
            if self.connected:
                return (await self._client.request(subject, data, timeout, headers=headers or None)).data
        raise NoAnswer(f"Nothing answered on {subject}.")

    async def create_log(self, name: str, subject: str) -> None:
        async def create() -> None:
            # The server reserves a log's cap, and refuses one that it has no room for.
            for cap in (MAX_LOG_BYTES >> halvings for halvings in range(16)):
                config = api.StreamConfig(name=name, subjects=[subject], max_bytes=cap, discard=api.DiscardPolicy.NEW)
                try:
                    await self._stream.add_stream(config)
                    return
                except js_errors.APIError as error:
                    if error.err_code != STORAGE_EXCEEDED:
                        raise
            raise BusError("The bus has no room for the run's log.", "Free some disk space for its store.")

        await self._persist(create)

    async def append(self, subject: str, data: bytes, unique_id: str, headers: Headers | None = None) -> None:
        async def store() -> None:
            try:
                # A claim that was on its way when the server died must be repeated before the worker runs out of work.
                limit_s = CALL_LIMIT_S if len(data) > 1000 else CALL_LIMIT_S / 4
                await self._stream.publish(
                    subject, data, limit_s, headers={**(headers or {}), "Nats-Msg-Id": unique_id}
                )
            except js_errors.NoStreamResponseError:
                try:
                    await self._stream.find_stream_name_by_subject(subject)
                except js_errors.NotFoundError:
                    raise LogGone(f"No log takes {subject}.") from None
                raise

        await self._persist(store)

    async def follow(self, name: str, subject: str, after: int = 0) -> AsyncGenerator[Message | None]:
        # The client's ordered consumers stay silent for over 10 s after a server restart. This one starts
        # anew from its own position on every reconnection, silence or missed delivery.
        position = after
        caught_up = False
        while True:
            inbox: asyncio.Queue[Msg | None] = asyncio.Queue()
            address = self._client.new_inbox()
            subscription = await self._client.subscribe(address, cb=inbox.put)
            self._followers.add(inbox)
            try:
                consume = partial(self._consume, name, subject, address, position + 1)
                if (waiting := await self._persist(consume, absent=(js_errors.NotFoundError,))) is None:
                    raise LogGone(f"The log {name} is not on the bus.")
                if not waiting and not caught_up:
                    caught_up = True
                    yield None
                # While messages are being discarded, the server's count of those to come may never reach 0.
                end = 0 if caught_up else await self._end_of(name)
                delivered = 0
                while message := await self._next_delivery(inbox, delivered):
                    is_idle = api.Header.STATUS in (message.headers or {})
                    if not is_idle:
                        delivered = delivered + 1
                        position = message.metadata.sequence.stream
                        yield Message(message.subject, message.data, message.headers or {}, position)
                    if not caught_up and (is_idle or position >= end or not message.metadata.num_pending):
                        caught_up = True
                        yield None
            finally:
                self._followers.discard(inbox)
                with suppress(errors.Error):
                    await subscription.unsubscribe()

    async def _end_of(self, name: str) -> int:
        info = await self._persist(partial(self._stream.stream_info, name), absent=(js_errors.NotFoundError,))
        if not info:
            raise LogGone(f"The log {name} is not on the bus.")
        return info.state.last_seq

    async def _consume(self, name: str, subject: str, address: str, start: int) -> int:
        config = api.ConsumerConfig(
            deliver_subject=address,
            filter_subject=subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.NONE,
            flow_control=True,
            idle_heartbeat=IDLE_HEARTBEAT_S,
            mem_storage=True,
        )
        consumer = await self._stream.add_consumer(name, config, timeout=CALL_LIMIT_S)
        return (consumer.num_pending or 0) + (consumer.delivered.consumer_seq if consumer.delivered else 0)

    async def _next_delivery(self, inbox: asyncio.Queue[Msg | None], delivered: int) -> Msg | None:
        """A message, or the heartbeat of a consumer that has none. None when it can no longer be trusted."""
        while True:
            try:
                async with asyncio.timeout(2.5 * IDLE_HEARTBEAT_S):
                    message = await inbox.get()
            except TimeoutError:
                return None
            if message is None:
                return None
            headers = message.headers or {}
            if api.Header.STATUS not in headers:
                return message if message.metadata.sequence.consumer == delivered + 1 else None
            if flow_control := message.reply or headers.get(api.Header.CONSUMER_STALLED):
                await self.publish(flow_control, b"")
            if int(headers.get(api.Header.LAST_CONSUMER, delivered)) != delivered:
                return None
            if not flow_control:
                return message

    async def last_sequence(self, name: str, subject: str) -> int:
        last = await self._persist(partial(self._stream.get_last_msg, name, subject), absent=(js_errors.NotFoundError,))
        return (last and last.seq) or 0

    async def discard(self, name: str, sequences: Sequence[int]) -> None:
        # One by one: in nats-server 2.9 a purge frees no disk space, and makes slow consumers skip other messages.
        async def remove(sequence: int) -> None:
            request = json.dumps({"seq": sequence, "no_erase": True}).encode()
            await self._client.request(f"{api.DEFAULT_PREFIX}.STREAM.MSG.DELETE.{name}", request, CALL_LIMIT_S)

        for sequence in sequences:
            await self._persist(partial(remove, sequence))

    async def delete_log(self, name: str) -> None:
        await self._persist(partial(self._stream.delete_stream, name), absent=(js_errors.NotFoundError,))

    async def _with_values(self, call: Callable[[KeyValue], Awaitable[T]]) -> T | None:
        async def attempt() -> T:
            self._values = self._values or await self._stream.create_key_value(bucket=BUCKET)
            return await call(self._values)

        return await self._persist(attempt, absent=(js_errors.NotFoundError, js_errors.NoKeysError))

    async def put(self, key: str, value: bytes) -> None:
        await self._with_values(lambda values: values.put(key, value))

    async def get(self, key: str) -> bytes | None:
        entry = await self._with_values(lambda values: values.get(key))
        return entry.value if entry else None

    async def keys(self) -> list[str]:
        prefix = f"$KV.{BUCKET}."
        info = await self._with_values(lambda _: self._stream.stream_info(f"KV_{BUCKET}", f"{prefix}>"))
        return [subject.removeprefix(prefix) for subject in (info and info.state.subjects) or ()]

    async def delete(self, key: str) -> None:
        # Unlike the store's own delete, this leaves no marker behind for `keys` to list.
        await self._with_values(lambda _: self._stream.purge_stream(f"KV_{BUCKET}", subject=f"$KV.{BUCKET}.{key}"))

    async def _with_blobs(self, call: Callable[[ObjectStore], Awaitable[T]], size: int = 0) -> T | None:
        async def attempt() -> T:
            self._blobs = self._blobs or await self._stream.create_object_store(BUCKET)
            async with asyncio.timeout(OUTAGE_LIMIT_S / 3 + size / SLOWEST_BYTES_PER_S):
                return await call(self._blobs)

        return await self._persist(attempt, absent=(js_errors.NotFoundError, js_errors.ObjectDeletedError))

    async def put_blob(self, name: str, data: bytes) -> None:
        await self._with_blobs(lambda blobs: blobs.put(name, data), len(data))

    async def copy_blob(self, name: str, file: IO[bytes]) -> bool:
        # The store's own `get` takes time that grows with the square of the size, and cannot go on after an outage.
        if not (info := await self._with_blobs(lambda blobs: blobs.get_info(name))):
            return False
        left = info.size
        async with aclosing(self.follow(f"OBJ_{BUCKET}", f"$O.{BUCKET}.C.{info.nuid}")) as chunks:
            while left and (chunk := await anext(chunks)):
                left -= file.write(chunk.data)
        return not left

    async def get_blob(self, name: str) -> bytes | None:
        return file.getvalue() if await self.copy_blob(name, file := io.BytesIO()) else None

    async def delete_blob(self, name: str) -> None:
        await self._with_blobs(lambda blobs: blobs.delete(name))

    async def close(self) -> None:
        with suppress(TimeoutError, OSError, errors.Error):
            async with asyncio.timeout(0.3):
                await self._client.close()


@asynccontextmanager
async def connected(url: str, **options: float) -> AsyncIterator[Bus]:
    bus = await NatsBus.connect(url, **options)
    try:
        yield bus
    finally:
        await bus.close()
