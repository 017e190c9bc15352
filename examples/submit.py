"""Submits a benchmark to Prony's long-lived services, prints its events, and exits with its exit code.

Usage: python submit.py nats://HOST:4222 CONFIG.json

CONFIG.json is a run, a sweep or a search, such as:

    {"url": "http://localhost:8000", "isl": 512, "osl": 128, "slo": "ttft.p99<500ms", "search": {"over": "rate"}}

Ctrl+C cancels the benchmark.
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import nats

LAST_EVENTS = ("dev.prony.run.completed", "dev.prony.run.failed", "dev.prony.sweep.finished")


async def report(error):
    print(f"The bus does not answer, so this tries again: {error!r}", file=sys.stderr)


async def request(bus, subject, data):
    try:
        reply = await bus.request(subject, data, timeout=60)
    except nats.errors.NoRespondersError:
        sys.exit("No scheduler is on the bus. Start one with: prony service scheduler --bus URL")
    return json.loads(reply.data)


async def main(url, config):
    login = {key: os.environ.get(f"PRONY_BUS_{key.upper()}") for key in ("token", "user", "password")}
    bus = await nats.connect(url, error_cb=report, **login)
    # Subscribe first: events are not stored, and the first may come at once.
    events = await bus.subscribe("prony.v1.events.>")
    answer = await request(bus, "prony.v1.benchmarks.submit", config.encode())
    if "code" in answer:
        print(f"Refused ({answer['code']}): {answer['error']} {answer['fix']}", file=sys.stderr)
        return 2
    benchmark = answer["id"]
    print(f"Accepted the {answer['kind']} {benchmark}, with {answer['ahead']} ahead of it.", flush=True)

    def cancel():
        return asyncio.create_task(request(bus, "prony.v1.benchmarks.cancel", json.dumps({"id": benchmark}).encode()))

    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, cancel)
    async for message in events.messages:
        event = json.loads(message.data)
        data = event["data"]
        if benchmark not in (data["run"], data["sweep"]) or event["type"] == "dev.prony.run.progress":
            continue
        outcome = data.get("outcome")
        print(event["type"], data["run"], outcome["status"] if outcome else "", flush=True)
        if data["run"] == benchmark and event["type"] in LAST_EVENTS:
            print(outcome["reason"] or outcome["answer"]["text"])
            await bus.close()
            return outcome["exit_code"]


if len(sys.argv) != 3 or not Path(sys.argv[2]).is_file():
    sys.exit(__doc__)
try:
    sys.exit(asyncio.run(main(sys.argv[1], Path(sys.argv[2]).read_text(encoding="utf-8-sig"))))
except nats.errors.Error as error:
    sys.exit(f"Cannot use the bus: {error}")
