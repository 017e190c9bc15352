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

DATA = 0
OUTPUT = 1
STATUS = 3


class Tunnel:
    """Each connection to `url` goes to the pod that `find` names then, so a replaced pod is picked up."""

    url = ""
    error: PronyError | None = None
    """Why the last connection could not be made."""

    def __init__(self, api: Api, namespace: str, find: Callable[[], Awaitable[str]], port: int) -> None:
        self._api = api
        self._namespace = namespace
        self._find = find
        self._port = port
        self._carriers: set[asyncio.Task[None]] = set()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(socket: aiohttp.ClientWebSocketResponse) -> None:
            while data := await reader.read(CHUNK):
                await socket.send_bytes(bytes([DATA]) + data)

        async def receive(socket: aiohttp.ClientWebSocketResponse) -> None:
            greeted = set[int]()  # each channel begins with the port's number
            async for message in socket:
                if message.type != aiohttp.WSMsgType.BINARY or (message.data[0] in greeted - {DATA}):
                    return
                if message.data[0] in greeted:
                    writer.write(message.data[1:])
                    await writer.drain()
                greeted.add(message.data[0])

        with closing(writer), suppress(OSError):
            try:
                path = POD.path(self._namespace, await self._find(), "portforward")
                async with self._api.channels(path, {"ports": self._port}) as socket:
                    self.error = None
                    await race(send(socket), receive(socket))
            except PronyError as error:
                self.error = error

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._carriers.add(task := asyncio.create_task(self._carry(reader, writer)))
        task.add_done_callback(self._carriers.discard)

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
            for task in self._carriers:
                task.cancel()
            await asyncio.gather(*self._carriers, return_exceptions=True)


async def output_of(api: Api, namespace: str, pod: str, container: str, command: list[str]) -> bytes:
    query = [("container", container), ("stdout", "true"), *(("command", word) for word in command)]
    output = bytearray()
    status = bytearray()
    async with api.channels(POD.path(namespace, pod, "exec"), query) as socket:
        async for message in socket:
            if message.type == aiohttp.WSMsgType.BINARY and message.data[0] in (OUTPUT, STATUS):
                (output if message.data[0] == OUTPUT else status).extend(message.data[1:])
    if msgspec.json.decode(status or b"{}", type=Json).get("status") != "Success":
        raise PronyError(f"{' '.join(command)} failed in {pod}.")
    return bytes(output)
