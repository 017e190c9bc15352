"""Prints a line for each run event. Usage: python subscriber.py nats://HOST:4222"""

import asyncio
import json
import os
import sys

import nats


async def main(url):
    login = {key: os.environ.get(f"PRONY_BUS_{key.upper()}") for key in ("token", "user", "password")}
    bus = await nats.connect(url, **login)
    events = await bus.subscribe("prony.v1.events.>")
    print("listening", flush=True)
    async for event in (json.loads(message.data) async for message in events.messages):
        print(event["type"], event["subject"], event["data"].get("verdict", ""), flush=True)


asyncio.run(main(sys.argv[1]))
