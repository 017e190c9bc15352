"""One contract for both buses."""

import asyncio
from contextlib import aclosing

import pytest

from prony_common.bus import MAX_MESSAGE_BYTES, LogGone, Message, NoAnswer
from prony_common.bus.jetstream import NatsBus
from prony_common.bus.memory import MemoryBus


@pytest.fixture(params=["nats", "in-process"])
async def bus(request):
    bus = await NatsBus.connect(request.getfixturevalue("nats").url, 20) if request.param == "nats" else MemoryBus()
    yield bus
    await bus.close()


async def take(messages, count):
    return [message and message.data for message in [await anext(messages) for _ in range(count)]]


async def test_publish_reaches_matching_subscribers_with_its_headers(bus):
    received = asyncio.Queue()
    await bus.subscribe("a.*.>", received.put)
    await bus.publish("a.b", b"too short")
    await bus.publish("a.b.c.d", b"hello", {"traceparent": "x"})
    assert await received.get() == Message("a.b.c.d", b"hello", {"traceparent": "x"})


async def test_a_request_is_answered_until_the_handler_leaves(bus):
    async def shout(message):
        return message.data.upper()

    unsubscribe = await bus.subscribe("shout", shout)
    assert await bus.request("shout", b"hi", 10) == b"HI"
    await unsubscribe()
    with pytest.raises(NoAnswer):
        await bus.request("shout", b"hi", 10)


async def test_a_log_replays_in_order_marks_the_present_and_drops_repeats(bus):
    for _ in range(2):
        await bus.create_log("log", "log.>")
    for subject, data in (("log.a", b"1"), ("log.b", b"other"), ("log.a", b"1"), ("log.a", b"2")):
        await bus.append(subject, data, data.decode())
    async with aclosing(bus.follow("log", "log.a")) as messages, aclosing(bus.follow("log", "log.c")) as nothing:
        assert await take(messages, 3) == [b"1", b"2", None]
        assert await take(nothing, 1) == [None]
        await bus.append("log.a", b"3", "3")
        assert await take(messages, 1) == [b"3"]
        await bus.delete_log("log")
        with pytest.raises(LogGone):
            await anext(messages)
    with pytest.raises(LogGone):
        await bus.append("log.a", b"4", "4")


async def test_a_log_far_larger_than_any_buffer_replays_whole(bus):
    await bus.create_log("log", "log.>")
    for number in range(80):
        await bus.append("log.a", bytes([number]) * MAX_MESSAGE_BYTES, str(number))
    async with aclosing(bus.follow("log", "log.>")) as messages:
        assert [(await anext(messages)).data[0] for _ in range(80)] == list(range(80))


async def test_values_and_blobs(bus):
    assert (await bus.keys(), await bus.get("a"), await bus.get_blob("a")) == ([], None, None)
    await bus.put("a", b"1")
    await bus.put("b", b"2")
    await bus.delete("a")
    await bus.put_blob("big", blob := bytes(range(256)) * 400_000)  # 100 MB
    assert (await bus.keys(), await bus.get("a"), await bus.get("b")) == (["b"], None, b"2")
    assert await bus.get_blob("big") == blob
    await bus.delete_blob("big")
    assert await bus.get_blob("big") is None


async def test_appending_and_following_go_on_after_the_server_is_killed(nats):
    bus = await NatsBus.connect(nats.url, 20)
    await bus.create_log("log", "log.>")
    await bus.append("log.a", b"1", "1")
    async with aclosing(bus.follow("log", "log.>")) as messages:
        assert await take(messages, 2) == [b"1", None]
        nats.kill()
        appending = asyncio.create_task(bus.append("log.a", b"2", "2"))
        await asyncio.to_thread(nats.start)
        await appending
        assert await take(messages, 1) == [b"2"]
    await bus.close()


async def test_joining_a_bus_that_is_not_there_always_gives_up(nats):
    nats.kill()
    for turns in range(60):
        joining = asyncio.create_task(NatsBus.connect(nats.url, 20))
        for _ in range(turns):
            await asyncio.sleep(0)
        joining.cancel()
        assert (await asyncio.wait([joining], timeout=10))[0], "it went on"


async def test_a_cancellation_is_never_lost(nats):
    """It is sent at each turn of the loop in which a call can be."""
    bus = await NatsBus.connect(nats.url, 20)

    async def poll():
        while True:
            await bus.keys()

    for turns in range(300):
        polling = asyncio.create_task(poll())
        for _ in range(turns):
            await asyncio.sleep(0)
        polling.cancel()
        assert (await asyncio.wait([polling], timeout=10))[0], "it went on"
    await bus.close()
