"""Measures what one timing-manager and one records-manager can take, from simulated workers over a real NATS.

The service under test has the first core to itself. nats-server and the simulated workers share the second.
"""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

import msgspec
import numpy as np
import uvloop

from prony._launch.local import LocalBus
from prony_common import messages
from prony_common.plan import Endpoint, Length, Phase, Plan, Workload
from prony_common.records import ROW, UNKNOWN, Batch, Vitals
from prony_common.runlog import RunLog
from prony_common.service import Background
from prony_workload.tokenizer import common_words

SERVICE_CORE, OTHER_CORE = sorted(os.sched_getaffinity(0))[:2]
WORKERS = 200
CLAIMS_EACH = 100


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


async def start(bus, url, folder, service, run, requests):
    plan = Plan(
        run=f"{run:012x}",
        namespace="bench",
        endpoint=Endpoint(urls=["http://simulated"], models=["simulated"]),
        workload=Workload(seed=0, vocabulary=common_words(), isl=Length(1)),
        phases=[
            Phase(concurrency=requests, requests=requests) if requests else Phase(concurrency=WORKERS, duration=600)
        ],
        workers=WORKERS,
    )
    log = RunLog(bus, plan)
    await bus.create_log(log.subjects.log_name, log.subjects.log)
    await bus.put(plan.run, msgspec.json.encode(messages.RunRegistration(plan, [service], {})))
    command = [sys.executable, "-m", "prony", "service", service, "--bus", url, "--results-dir", folder]
    process = await asyncio.create_subprocess_exec("taskset", "-c", str(SERVICE_CORE), *command, stderr=-1)
    while b"took up a run" not in await process.stderr.readline():
        pass
    return log, process, asyncio.create_task(process.stderr.read())


async def leases(bus, url, folder):
    log, process, _reader = await start(bus, url, folder, "timing-manager", 1, None)

    async def beat(name):
        heartbeat = msgspec.json.encode(messages.Heartbeat(name, True))
        while True:
            await asyncio.sleep(0.5)
            await bus.request(log.subjects.heartbeat, heartbeat, 10)

    async def work(name):
        beating = asyncio.create_task(beat(name))
        number = 0
        async with aclosing(log.follow(log.subjects.orders(name))) as orders:
            async for order in orders:
                if isinstance(order, messages.Lease):
                    marks[:] = marks or [time.monotonic(), cpu_seconds(process.pid)]
                    if number == CLAIMS_EACH:
                        return beating
                    await log.append(messages.Claim(order.assignment, number, 1000, 0))
                    number += 1

    marks = []
    beats = await asyncio.gather(*(work(f"w{number}") for number in range(WORKERS)))
    wall = time.monotonic() - marks[0]
    cpu = cpu_seconds(process.pid) - marks[1]
    for beating in beats:
        beating.cancel()
    await finish(log, process)
    count = WORKERS * CLAIMS_EACH
    print(f"timing-manager: {count / wall:,.0f} leases/s to {WORKERS} workers, using {cpu / wall:.0%} of its core")


def batch(size, tokens):
    dice = np.random.default_rng(0)
    rows = np.zeros(size, ROW)
    stamps = 10**9 + dice.integers(19_000_000, 21_000_000, (size, tokens)).cumsum(axis=1)
    for number, name in enumerate(("due", "ready", "began", "sent", "written", "first_byte")):
        rows[name] = 10**9 + number * 10**5 + dice.integers(10**5, size=size)
    rows["index"] = np.arange(size)
    rows["end"] = stamps[:, -1]
    rows["streamed"] = True
    rows["events"] = rows["usage_output"] = rows["asked_output"] = tokens
    rows["usage_input"] = rows["asked_input"] = 512
    rows["usage_reasoning"] = rows["usage_cached"] = UNKNOWN
    vitals = Vitals("simulated", True, 0, 0, 0, 1, 0, 0, 0, [100_000] * 12, [])
    return msgspec.msgpack.encode(Batch(time.time_ns(), rows.tobytes(), stamps.tobytes(), {}, {}, vitals))


async def records(bus, url, folder, tokens, size, batches_each):
    count = WORKERS * batches_each * size
    data = batch(size, tokens)
    log, process, _reader = await start(bus, url, folder, "records-manager", tokens, count)
    for fact in (messages.Joined("w0"), messages.PhaseStarted(0, time.time_ns())):
        await log.append(fact)
    began = time.monotonic()
    cpu = cpu_seconds(process.pid)
    for number in range(batches_each):
        await asyncio.gather(*(log.append(messages.BatchPart(f"w{n}", number, 0, 1, data)) for n in range(WORKERS)))
    await log.append(messages.Drained(1, []))
    async with aclosing(log.follow(log.subjects.results)) as entries:
        await anext(entry async for entry in entries if isinstance(entry, messages.Written))
    wall = time.monotonic() - began
    cpu = cpu_seconds(process.pid) - cpu
    await finish(log, process)
    print(f"records-manager, {tokens} tokens a reply: {count / wall:,.0f} records/s and", end=" ")
    print(f"{count * tokens / wall:,.0f} tokens/s, files included, using {cpu / wall:.0%} of its core")


async def finish(log, process):
    process.terminate()
    await process.wait()
    await log.remove()


async def main(local, folder):
    async with local.connect(Path(folder), Background()) as bus:
        await leases(bus, local.url, folder)
        await records(bus, local.url, folder, tokens=2, size=1000, batches_each=3)
        await records(bus, local.url, folder, tokens=128, size=100, batches_each=10)


if __name__ == "__main__":
    os.sched_setaffinity(0, {OTHER_CORE})
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(LocalBus(None), scratch))
