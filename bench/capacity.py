"""Measures what a timing-manager and a run's records-managers can take, from simulated workers over a real NATS.

The services under test have the first core to themselves. nats-server and the simulated workers share the second.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import uvloop

from prony._launch import wiring
from prony._launch.local import LocalBus
from prony_common import messages
from prony_common.bus.jetstream import connected
from prony_common.observe import configure_logs
from prony_common.plan import Endpoint, Length, Phase, Plan, Workload
from prony_common.records import ROW, UNKNOWN, Batch, Vitals
from prony_common.runlog import RunLog
from prony_common.service import Background
from prony_workload.tokenizer import common_words

OWNER = "bench"
WORKERS = 200
CLAIMS_EACH = 100


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


async def register(bus, run, requests, managers=1):
    plan = Plan(
        run=f"{run:012x}",
        namespace="bench",
        endpoint=Endpoint(urls=["http://simulated"], models=["simulated"]),
        workload=Workload(seed=0, vocabulary=common_words(), isl=Length(1)),
        phases=[
            Phase(concurrency=requests, requests=requests) if requests else Phase(concurrency=WORKERS, duration=600)
        ],
        workers=WORKERS,
        records_managers=managers,
    )
    log = RunLog(bus, plan)
    await bus.create_log(log.subjects.log_name, log.subjects.log)
    await bus.put(plan.run, msgspec.json.encode(messages.RunRegistration(plan, [], {}, OWNER)))
    return log


async def start(url, folder, *service):
    """Returns the process once it has taken up the run, and the task that drains its log."""
    command = ["taskset", "-c", str(SERVICE_CORE), sys.executable, __file__, url, folder, *service]
    process = await asyncio.create_subprocess_exec(*command, stderr=-1)
    while b"took up a run" not in await process.stderr.readline():
        pass
    return process, asyncio.create_task(process.stderr.read())


async def be_service(url, folder, name, share=None):
    configure_logs(sys.stderr, "info")
    wiring.import_forked_services()
    work = wiring.run_services(Path(folder), OWNER)[name]
    async with connected(url) as bus:
        await wiring.host(name, partial(work, share=int(share)) if share else work, bus)


async def leases(bus, url, folder):
    log = await register(bus, 1, None)
    process, _reader = await start(url, folder, "timing-manager")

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
    return msgspec.msgpack.encode(Batch(time.time_ns(), rows.tobytes(), stamps.tobytes(), {}, {}, vitals, phase=0))


async def records(bus, url, folder, tokens, size, batches_each, managers):
    """Records for each CPU second of the busiest records-manager. With a core for each, that is their rate.

    The first figure is for taking them in, and the second also for merging the shares and writing the results.
    """
    count = WORKERS * batches_each * size
    data = batch(size, tokens)
    log = await register(bus, time.time_ns() % 2**48, count, managers)
    started = [await start(url, folder, "records-manager", str(share)) for share in range(managers)]
    processes = [process for process, _ in started]
    for fact in (messages.Joined("w0"), messages.PhaseStarted(0, time.time_ns())):
        await log.append(fact)
    folded = asyncio.Event()

    async def hear(message):
        if json.loads(message.data)["succeeded"] == count:
            folded.set()

    def rate():
        return count / max(cpu_seconds(process.pid) - began for process, began in zip(processes, before, strict=True))

    await bus.subscribe(log.subjects.progress, hear)
    before = [cpu_seconds(process.pid) for process in processes]
    for number in range(batches_each):
        await asyncio.gather(*(log.append(messages.BatchPart(f"w{n}", number, 0, 1, data)) for n in range(WORKERS)))
    await folded.wait()
    rates = [rate()]
    await log.append(messages.Drained(1, []))
    async with aclosing(log.follow(log.subjects.results)) as entries:
        await anext(entry async for entry in entries if isinstance(entry, messages.Written))
    rates.append(rate())
    await finish(log, *processes)
    assert json.loads(Path(folder, "profile_export_aiperf.json").read_text())["ledger"]["succeeded"] == count
    return rates


async def finish(log, *processes):
    for process in processes:
        process.terminate()
        await process.wait()
    await log.remove()


async def main(local, folder):
    async with local.connect(Path(folder), Background()) as bus:
        await leases(bus, local.url, folder)
        for tokens, size, batches_each in ((2, 500, 6), (128, 100, 10)):
            rounds = [
                [await records(bus, local.url, folder, tokens, size, batches_each, managers) for managers in (1, 2)]
                for _ in range(3)
            ]
            for when, (one, two) in zip(
                ("during the run", "with the results"), np.median(rounds, axis=0).T, strict=True
            ):
                print(f"{tokens} tokens a reply, {when}: one records-manager takes {one:,.0f} records", end=" ")
                print(f"for each second of its CPU, and two take {two:,.0f} ({two / one:.2f} times)")


if __name__ == "__main__" and sys.argv[1:]:
    uvloop.run(be_service(*sys.argv[1:]))
elif __name__ == "__main__":
    SERVICE_CORE, other_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {other_core})
    with tempfile.TemporaryDirectory() as scratch, LocalBus(None) as local:
        uvloop.run(main(local, scratch))
