"""Prints a line for each run event. Usage: python subscriber.py nats://HOST:4222"""

import asyncio
import json
import os
import sys

import nats


async def main(url):
    bus = await nats.connect(url, token=os.environ.get("PRONY_BUS_TOKEN"))
    events = await bus.subscribe("prony.v1.events.>")
    print("listening", flush=True)
    async for message in events.messages:
        event = json.loads(message.data)
        print(event["type"], event["subject"], event["data"].get("verdict", ""), flush=True)


asyncio.run(main(sys.argv[1]))
