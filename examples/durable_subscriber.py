"""Prints every event of the cluster, also those that came while it was down.

Usage: PRONY_BUS_PASSWORD=... python durable_subscriber.py nats://prony-nats.prony-system:4222 CONSUMER
"""

import asyncio
import json
import os
import sys
from contextlib import suppress

import nats


async def main(url, consumer):
    password = os.environ["PRONY_BUS_PASSWORD"]
    bus = await nats.connect(url, user="subscriber", password=password, max_reconnect_attempts=-1)
    events = await bus.jetstream(prefix="prony.js").pull_subscribe_bind(consumer, "PRONY_EVENTS")
    while True:
        with suppress(TimeoutError, nats.errors.Error):
            for message in await events.fetch(100, timeout=1):
                event = json.loads(message.data)
                data = event["data"]
                print(event["type"], data.get("job") or data.get("node", ""), data.get("verdict", ""), flush=True)
                await message.ack()


asyncio.run(main(*sys.argv[1:]))
