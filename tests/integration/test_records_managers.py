"""Several records-managers give what one gives, and a log whose records have left the bus is still whole."""

import asyncio
import random
from contextlib import aclosing

import msgspec
import pytest
from msgspec.structs import replace

from prony._launch import wiring
from prony_common import archive
from prony_common.bus.jetstream import connected
from prony_common.bus.memory import MemoryBus
from prony_common.messages import RunRegistration, Written
from prony_common.plan import Export, Phase
from prony_common.records import GRACE_ENDED, Failure
from prony_common.runlog import RunLog, decode_entry
from prony_common.service import race
from prony_records import log_reader, series
from prony_records import service as records
from prony_records.recovery import log_on_bus, recover
from support.plans import make_plan
from support.processes import records_in, summary_in
from support.replayed import Played, log_entries, stream

COUNT = 240


def requests():
    dice = random.Random(3)

    def played(number):
        pieces = stream(dice.randint(1, 9), dice.uniform(5, 90), dice.uniform(1, 9))
        if number % 50 == 7:
            return Played(pieces[:1], cut=GRACE_ENDED, end=dice.choice([100, 9000]))
        if number % 20 == 3:
            return Played(cut=Failure("Refused", f"Request {number} was refused.", 503), end=4)
        return Played(pieces, start=10 * number)

    return list(map(played, range(COUNT)))


def plan_with(managers):
    plan = make_plan("http://127.0.0.1:9", Phase(concurrency=COUNT, requests=COUNT), slos={"time_to_first_token": 50})
    return replace(plan, records_managers=managers, export=Export(slice_seconds=0.5))


async def register(bus, plan):
    log = RunLog(bus, plan)
    await bus.create_log(log.subjects.log_name, log.subjects.log)
    await bus.put(plan.run, msgspec.json.encode(RunRegistration(plan, [], {}, "test")))
    return log


def manager(bus, folder, share):
    return wiring.host(
        "records-manager", lambda service: records.serve(service, folder, owner="test", share=share), bus
    )


async def written(log):
    async with aclosing(log.follow(log.subjects.results)) as entries:
        return await anext(entry async for entry in entries if isinstance(entry, Written))


async def fold(bus, plan, folder, entries):
    log = await register(bus, plan)
    for entry in entries:
        await log.append(entry)
    await race(written(log), *(manager(bus, folder, share) for share in range(plan.records_managers)))


def flat(value, path=""):
    """Sums that are added in another order may differ in their last digits."""
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, inner in pairs for key, leaf in flat(inner, f"{path}/{name}").items()}
    return (
        {}
        if path.endswith(("records_managers", "client/bus", "error_details/message"))
        else {path: float(f"{value:.11g}") if isinstance(value, float) else value}
    )


def assert_the_same(one, other):
    slices = [
        msgspec.json.decode((each / "profile_export_aiperf_timeslices.json").read_bytes()) for each in (one, other)
    ]
    assert flat([summary_in(other), slices[1]]) == flat([summary_in(one), slices[0]])
    assert summary_in(one)["ledger"]["lost"] == 0

    def in_order(folder):
        return sorted(records_in(folder), key=lambda record: record["metadata"]["session_num"])

    assert [each["metrics"] for each in in_order(one)] == [each["metrics"] for each in in_order(other)]


@pytest.fixture
async def alone(tmp_path):
    """The log's entries, and the folder with what one records-manager makes of them."""
    entries = list(log_entries(requests()))
    await fold(MemoryBus(), plan_with(1), tmp_path / "one", entries)
    return entries, tmp_path / "one"


@pytest.mark.parametrize("room", [16, 1 << 20], ids=["on disk", "in memory"])
async def test_three_give_what_one_gives(alone, tmp_path, monkeypatch, room):
    entries, one = alone
    monkeypatch.setattr(series, "HELD_VALUES", room)
    monkeypatch.setattr(series, "CHUNK_VALUES", room)
    await fold(MemoryBus(), plan_with(3), tmp_path / "three", entries)
    assert_the_same(one, tmp_path / "three")


@pytest.mark.parametrize("victim", [0, 1])
async def test_records_leave_the_bus_and_a_restart_or_a_recovery_still_has_them(
    alone, nats, tmp_path, monkeypatch, victim
):
    entries, one = alone
    monkeypatch.setattr(log_reader, "COMPACT_EVERY_BYTES", 3000)
    plan, folder = plan_with(2), tmp_path / "two"
    work = archive.folder_of(folder, plan.run)
    async with connected(nats.url, limit_s=20) as bus:
        log = await register(bus, plan)
        managers = [asyncio.create_task(manager(bus, folder, share)) for share in range(2)]
        for entry in entries[:60]:
            await log.append(entry)

        while (await bus._stream.stream_info(log.subjects.log_name)).state.messages > 12:
            await asyncio.sleep(0.05)
        managers[victim].cancel()
        await asyncio.gather(managers[victim], return_exceptions=True)
        with (work / f"{victim}{archive.SUFFIX}").open("ab") as file:
            file.write(archive.HEAD.pack(999, 50, 0) + b"torn")
        for entry in entries[60:]:
            await log.append(entry)
        async with aclosing(archive.whole_log(bus, log.subjects, folder, to_the_end=True)) as whole:
            assert [decode_entry(data) async for data in whole] == entries
        await recover(await log_on_bus(log, folder), tmp_path / "recovered", "It was cut off.")
        await race(written(log), manager(bus, folder, victim))
        managers[1 - victim].cancel()
        await asyncio.gather(*managers, return_exceptions=True)
    assert_the_same(one, folder)
    assert_the_same(one, tmp_path / "recovered")


async def test_one_process_forgets_only_what_every_follower_has_read():
    bus = MemoryBus(kept_bytes=10_000)
    await bus.create_log("log", "log.>")
    async with aclosing(bus.follow("log", "log.a")) as slow:
        assert await anext(slow) is None
        for number in range(100):
            await bus.append("log.a", bytes([number]) * 1000, str(number))
        assert [(await anext(slow)).data[0] for _ in range(100)] == list(range(100))
        await bus.append("log.a", b"last", "last")
    async with aclosing(bus.follow("log", "log.a")) as late:
        assert (await anext(late)).data[0] > 90
