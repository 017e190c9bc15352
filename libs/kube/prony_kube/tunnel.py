"""Port-forwarding and exec, which kubernetes-asyncio leaves to its user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

import aiohttp
import msgspec

from prony_common.errors import PronyError
from prony_common.service import race
from prony_kube.api import Api
from prony_kube.names import POD, Json
from prony_kube.transfer import CHUNK

DATA_CHANNEL = 0
STDOUT_CHANNEL = 1
STATUS_CHANNEL = 3


class Tunnel:
    """Calls `find` for the pod's name on each connection to `url`, so that it follows a pod that is replaced."""

    url = ""
    error: PronyError | None = None
    """Why the last connection could not be made."""

    def __init__(self, api: Api, namespace: str, find: Callable[[], Awaitable[str]], port: int) -> None:
        self._api = api
        self._namespace = namespace
        self._find = find
        self._port = port
        self._connections: set[asyncio.Task[None]] = set()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(socket: aiohttp.ClientWebSocketResponse) -> None:
            while data := await reader.read(CHUNK):
                await socket.send_bytes(bytes([DATA_CHANNEL]) + data)

        async def receive(socket: aiohttp.ClientWebSocketResponse) -> None:
            opened = set[int]()  # a channel's first message is only the port's number
            async for message in socket:
                if message.type != aiohttp.WSMsgType.BINARY:
                    return
                channel = message.data[0]
                if channel not in opened:
                    opened.add(channel)
                elif channel == DATA_CHANNEL:
                    writer.write(message.data[1:])
                    await writer.drain()
                else:  # the other channel carries errors
                    return

        with closing(writer), suppress(OSError):
            try:
                path = POD.path(self._namespace, await self._find(), "portforward")
                async with self._api.channels(path, {"ports": self._port}) as socket:
                    self.error = None
                    await race(send(socket), receive(socket))
            except PronyError as error:
                self.error = error

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._forward(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    @asynccontextmanager
    async def listening(self, port: int) -> AsyncIterator["Tunnel"]:
        try:
            server = await asyncio.start_server(self._accept, "127.0.0.1", port)
        except OSError:
            raise PronyError(f"Cannot listen on port {port}.", "Choose another with --port.") from None
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            for task in self._connections:
                task.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)


async def output_of(api: Api, namespace: str, pod: str, container: str, command: list[str]) -> bytes:
    query = [("container", container), ("stdout", "true"), *(("command", word) for word in command)]
    output = bytearray()
    status = bytearray()
    async with api.channels(POD.path(namespace, pod, "exec"), query) as socket:
        async for message in socket:
            if message.type != aiohttp.WSMsgType.BINARY:
                continue
            if message.data[0] == STDOUT_CHANNEL:
                output += message.data[1:]
            elif message.data[0] == STATUS_CHANNEL:
                status += message.data[1:]
    if msgspec.json.decode(status or b"{}", type=Json).get("status") != "Success":
        raise PronyError(f"{' '.join(command)} failed in {pod}.")
    return bytes(output)
