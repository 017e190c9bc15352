"""A refused login stays known, although the server's hanging up can arrive in place of its reason."""

import asyncio
import socket
import struct

import pytest

from prony_common.bus import BusError, publisher
from prony_common.bus.jetstream import NatsBus
from support.processes import Nats


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


class Refusing:
    """Gives its reason once, and resets every later connection."""

    attempts = 0

    async def __call__(self, reader, writer):
        writer.write(b'INFO {"auth_required": true}\r\n')
        await reader.readuntil(b"PING\r\n")
        if self.attempts:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            writer.write(b"-ERR 'Authorization Violation'\r\n")
        writer.close()
        self.attempts += 1


@pytest.fixture
async def refusing():
    handler = Refusing()
    async with await asyncio.start_server(handler, "127.0.0.1", 0) as handler.server:
        handler.url = f"nats://127.0.0.1:{handler.server.sockets[0].getsockname()[1]}"
        yield handler


@pytest.fixture
async def publishing(monkeypatch):
    monkeypatch.setattr(publisher, "RETRY_S", 0.01)
    started = []

    def start(url):
        sender = publisher.Publisher(url)
        started.append((sender, asyncio.create_task(sender.connect())))
        return sender

    yield start
    for sender, task in started:
        task.cancel()
        await asyncio.wait([task])
        await sender.client.close()


async def test_a_publisher_is_refused_until_the_server_is_away(refusing, publishing):
    sender = publishing(refusing.url)
    await eventually(lambda: refusing.attempts >= 3)
    assert sender.is_refused
    refusing.server.close()
    await eventually(lambda: not sender.is_refused)


async def test_joining_names_the_login_and_not_the_reset(refusing):
    with pytest.raises(BusError, match="Authorization Violation") as raised:
        await NatsBus.connect(refusing.url, 2)
    assert "PRONY_BUS_TOKEN" in raised.value.fix


async def test_a_login_that_was_taken_later_is_not_refused_when_the_server_goes(tmp_path, publishing, monkeypatch):
    monkeypatch.setenv("PRONY_BUS_TOKEN", "new")
    settings = tmp_path / "nats.conf"
    settings.write_text("authorization {token: old}")
    server = Nats(tmp_path, flags=["--config", settings])
    try:
        sender = publishing(server.url)
        await eventually(lambda: sender.is_refused)
        server.kill()
        settings.write_text("authorization {token: new}")
        server.start()
        await eventually(lambda: sender.client.is_connected)
    finally:
        server.kill()
    await eventually(lambda: not sender.client.is_connected)
    assert not sender.is_refused
