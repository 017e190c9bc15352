"""A client that only publishes and asks, and so needs no other right on the bus."""

import asyncio
from contextlib import suppress

import structlog

from prony_common.bus import BusError, Headers, NoAnswer
from prony_common.bus.jetstream import cancellable, error_to_report, is_refusal, login, trust

# isort: split
from nats import errors
from nats.aio.client import Client

RETRY_S = 1
ANSWER_LIMIT_S = 3


class Publisher:
    def __init__(self, url: str) -> None:
        self._url = url
        self.client = Client()
        self._trouble = ""
        self._last_error: Exception | None = None
        self._reconnecting: asyncio.Task[None] | None = None

    @property
    def is_refused(self) -> bool:
        """The server is there, but does not take the login, or its certificate is not trusted."""
        return is_refusal(self._last_error) and not self.client.is_connected

    async def complain(self, error: Exception) -> None:
        """Once for each kind of trouble."""
        if self._trouble != (trouble := str(error) or type(error).__name__):
            self._trouble = trouble
            structlog.get_logger().warning("waiting for the bus", error=trouble)

    async def _note(self, error: Exception) -> None:
        self._last_error = error_to_report(self._last_error, error)
        with cancellable(since=0):
            await self.complain(self._last_error)

    async def _forget_error(self) -> None:
        if self.client.is_connected:
            self._last_error = None

    async def connect(self) -> None:
        """Waits for as long as it takes, and reconnects by itself afterwards."""
        retries = {"max_reconnect_attempts": -1, "reconnect_time_wait": RETRY_S, "ping_interval": 20}
        callbacks = {"error_cb": self._note, "reconnected_cb": self._forget_error, "closed_cb": self._connect_again}
        await self.client.connect(self._url, **login(), **trust(), **retries, **callbacks)  # type: ignore[arg-type]
        await self._forget_error()

    async def _connect_again(self) -> None:
        """The client gives up for good when the server withdraws its login."""
        if "authorization" in str(self.client.last_error).lower():
            self.client = Client()
            self._reconnecting = asyncio.create_task(self.connect())

    async def send(self, subject: str, data: bytes, headers: Headers, durable: bool = True) -> None:
        """Returns once a stream has it; or if not `durable`, once the server has."""
        try:
            if not self.client.is_connected:
                raise BusError("The bus is away.")
            with cancellable():
                if durable:
                    await self.client.jetstream().publish(subject, data, ANSWER_LIMIT_S, headers=headers)
                else:
                    await self.client.publish(subject, data, headers=headers)
                    await self.client.flush(ANSWER_LIMIT_S)
            self._trouble = ""
        except errors.MaxPayloadError:
            structlog.get_logger().error("an event is too large for the bus", subject=subject)
        except (TimeoutError, OSError, errors.Error) as error:
            await self.complain(error)
            raise BusError(f"The bus did not take the event: {error}.") from None

    async def request(self, subject: str, data: bytes) -> bytes:
        with suppress(TimeoutError, errors.Error), cancellable():
            if self.client.is_connected:
                return (await self.client.request(subject, data, 3 * ANSWER_LIMIT_S)).data
        raise NoAnswer(f"Nothing answers on {subject}.", "See that the diagnosis and NATS pods run.")

    async def tell(self, subject: str, data: bytes, headers: Headers) -> None:
        """At most once."""
        with suppress(errors.Error), cancellable():
            if self.client.is_connected:
                await self.client.publish(subject, data, headers=headers)
