"""Benchmarks that are submitted over NATS, to long-lived services."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from types import SimpleNamespace

import jsonschema
import nats as nats_client
import pytest

from prony_common import subjects
from prony_common.bus.memory import MemoryBus
from prony_common.errors import PronyError
from prony_common.service import Service
from prony_scheduler.needed_services import NEEDED_SERVICES, watch_services
from support.processes import PRONY, ROOT, Nats, descendants, prony, summary_in, until
from support.scripted import good, serving

NAMES = ["scheduler", "timing-manager", "worker-group-manager", "records-manager", "results-sidecar"]
LAST_EVENTS = ("run.completed", "run.failed", "sweep.finished")
SMALL = {"isl": 8, "osl": 6}
ENVIRONMENT = {"TEAM_KEY": "key-that-is-offered", "PRONY_API_KEY": "key-that-is-not-offered", "OTHER": "private"}

pytestmark = pytest.mark.xdist_group("submitting")


def start(name, bus, results, *flags):
    command = [*PRONY, "service", name, "--bus", bus.url, "--results-dir", results, *flags]
    own = {"LONE_KEY": "only-the-scheduler-has-it"} if name == "scheduler" else {}
    with (results / f"{name}.log").open("w") as log:
        return subprocess.Popen(command, stderr=log, env=os.environ | ENVIRONMENT | own)


def await_listening(results, name):
    until(lambda: "listening" in (results / f"{name}.log").read_text(), 60)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    results, offered = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("offered")
    (offered / "prompts.txt").write_text("one\ntwo\nthree\n")
    bus = Nats(tmp_path_factory.mktemp("nats"))
    offer = ["--offer-dir", offered, "--offer-env", "TEAM_KEY", "--offer-env", "LONE_KEY"]
    flags = {"scheduler": offer, NAMES[2]: ["--workers", "1"]}
    processes = {name: start(name, bus, results, *flags.get(name, [])) for name in [*NAMES, "telemetry", "diagnosis"]}
    try:
        for name in processes:
            await_listening(results, name)
        yield SimpleNamespace(bus=bus, results=results, processes=processes)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
        bus.kill()


class Client:
    def __init__(self, bus):
        self.bus, self.events, self.traffic = bus, [], []

    async def hear(self, message):
        self.traffic.append(message.data)
        if message.subject.startswith("prony.v1.events."):
            name, event = message.subject.split(".", 5)[5], json.loads(message.data)
            self.events.append((name, event))

    async def ask(self, subject, request):
        data = request if isinstance(request, bytes) else json.dumps(request).encode()
        return json.loads((await self.bus.request(subject, data, timeout=60)).data)

    async def submit(self, config):
        return await self.ask(subjects.SUBMIT, config)

    async def event(self, id, *names):
        """The first of these, checked against its schema."""
        async with asyncio.timeout(90):
            while not (found := [each for each in self.events if each[0] in names and each[1]["subject"] == id]):
                await asyncio.sleep(0.02)
        name, event = found[0]
        jsonschema.validate(event, json.loads((ROOT / "proto" / f"{name}.schema.json").read_text()))
        return event["data"]

    async def end_of(self, accepted):
        return await self.event(accepted["id"], *LAST_EVENTS)


@pytest.fixture
async def client(services):
    client = Client(await nats_client.connect(services.bus.url))
    await client.bus.subscribe(">", cb=client.hear)
    yield client
    await client.bus.close()


def test_the_example_submits_a_search_and_exits_with_its_outcome(services, mock, tmp_path):
    search = {"slo": "ttft.p50<30s", "search": {"over": "concurrency", "min": 2, "max": 2}}
    (tmp_path / "search.json").write_text(json.dumps({"url": mock, **SMALL, "request_count": 4, **search}))
    command = [sys.executable, ROOT / "examples" / "submit.py", services.bus.url, tmp_path / "search.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    first, *events, answer = done.stdout.splitlines()
    id = first.split()[3].rstrip(",")
    assert (done.returncode, first) == (0, f"Accepted the search {id}, with 0 ahead of it.")
    assert (events[0].split(), events[-1].split()) == (
        ["dev.prony.sweep.started", id],
        ["dev.prony.sweep.finished", id, "passed"],
    )
    stored = json.loads((services.results / "default" / id / "search_history.json").read_text())
    assert (stored["answer"], stored["outcome"]["answer"]["text"]) == (2, answer)
    assert sum("run.completed" in line for line in events) == 1 + len(stored["trials"])


async def test_a_sweep_uses_what_is_offered_and_no_secret_reaches_the_bus(services, client):
    with serving() as server:
        endpoint = {"url": server.url, "apiKey": "${TEAM_KEY}", "headers": {"X-Tier": "{{ tier }}"}}
        sweep = {"variables": {"tier": "free"}, "sweep": {"parameters": {"variables.tier": ["free", "gold"]}}}
        first = await client.submit({"endpoint": endpoint, "input_file": "prompts.txt", "slo": "latency<1us", **sweep})
        second = await client.submit({"url": server.url, **SMALL, "request_count": 1})
        swept, ran = await client.end_of(first), await client.end_of(second)
    assert (first["kind"], second["kind"], second["ahead"] > 0) == ("sweep", "run", True)
    sent = [(each.headers["X-Tier"], each.headers["Authorization"]) for each in server.requests]
    key = f"Bearer {ENVIRONMENT['TEAM_KEY']}"
    assert sent == [("free", key)] * 3 + [("gold", key)] * 3 + [(None, None)]
    assert (
        swept["outcome"]
        == json.loads((services.results / "default" / first["id"] / "sweep.json").read_text())["outcome"]
    )
    assert (swept["phase"], swept["outcome"]["exit_code"], len(swept["runs"])) == ("Succeeded", 3, 2)
    assert ran["outcome"] == summary_in(services.results / "default" / second["id"])["outcome"]
    assert not [data for data in client.traffic if b"key-that-is" in data]


@pytest.mark.parametrize(
    ("config", "code"),
    [
        (b"not JSON", "unreadable"),
        (b"[1]", "unreadable"),
        (b"\xff", "unreadable"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "unreadable"),
        (b"{}", "invalid"),
        ({"concurency": 2}, "invalid"),
        ({"artifact_dir": "/tmp"}, "invalid"),
        ({"bus": "nats://elsewhere"}, "invalid"),
        ({"api_key": "typed-in"}, "invalid"),
        ({"model": "${TEAM_KEY}"}, "invalid"),
        ({"slo": "${TEAM_KEY}"}, "invalid"),
        ({"extra_inputs": {"note": "${TEAM_KEY}"}}, "invalid"),
        ({"variables": {"api_key": "${TEAM_KEY}"}}, "invalid"),
        ({"model": "${OTHER}"}, "not-offered"),
        ({"input_file": "../nothing"}, "not-offered"),
    ],
)
async def test_a_bad_request_gets_a_coded_refusal(client, config, code):
    refusal = await client.submit(config if isinstance(config, bytes) else {"url": "127.0.0.1:9", **config})
    assert refusal["code"] == code
    assert refusal["error"]
    assert "key-that-is" not in str(refusal)


async def test_a_worker_that_lacks_the_secret_ends_the_run_and_says_so(client, mock):
    ended = await client.end_of(await client.submit({"url": mock, **SMALL, "api_key": "${LONE_KEY}"}))
    assert (ended["outcome"]["status"], "needs LONE_KEY" in ended["outcome"]["reason"]) == ("failed", True)


async def test_a_benchmark_can_be_cancelled_while_its_process_starts(services, client, mock):
    accepted = await client.submit({"url": mock, **SMALL, "benchmark_duration": 600})
    await client.ask(subjects.CANCEL, {"id": accepted["id"]})
    assert (await client.end_of(accepted))["outcome"]["status"] == "interrupted"
    assert "Traceback" not in (services.results / "scheduler.log").read_text()


async def test_a_service_that_stays_away_is_named():
    bus = MemoryBus()
    async with AsyncExitStack() as running:
        for name in NEEDED_SERVICES[1:]:
            await running.enter_async_context(Service(name, bus))
        async with Service(NEEDED_SERVICES[0], bus):
            watching = asyncio.create_task(watch_services(bus, limit_s=0.01))
            await asyncio.sleep(0.1)
            assert not watching.done()
        with pytest.raises(PronyError, match=f"not on the bus: {NEEDED_SERVICES[0]}[.]"):
            await watching


async def test_any_service_refuses_a_request_that_it_cannot_read(client):
    assert (await client.ask(subjects.Subjects("default", "0" * 12).submit, b"{}"))["code"] == "unreadable"
    assert (await client.ask(subjects.CANCEL, {"id": 1}))["code"] == "unreadable"
    assert (await client.ask(subjects.CANCEL, {"id": "0" * 12}))["code"] == "not-found"


async def test_cancelling_stops_a_running_benchmark_and_drops_a_waiting_one(services, client, mock):
    endless = {"url": mock, **SMALL, "benchmark_duration": 600}
    running, waiting = await client.submit(endless), await client.submit(endless | {"concurrency": [1, 2]})
    await client.event(running["id"], "run.progress")
    answers = [await client.ask(subjects.CANCEL, {"id": each["id"]}) for each in (waiting, running)]
    assert [answer["was_running"] for answer in answers] == [False, True]
    assert [(await client.end_of(each))["outcome"]["exit_code"] for each in (waiting, running)] == [130, 130]
    assert summary_in(services.results / "default" / running["id"])["outcome"]["status"] == "interrupted"


async def test_a_server_that_is_away_and_a_process_that_dies_each_end_with_an_event(services, client, mock):
    with serving() as server:
        gone = server.url
    away = await client.end_of(await client.submit({"url": gone, "concurrency": [1, 2]}))
    assert (away["phase"], away["outcome"]["exit_code"], "Cannot connect" in away["answer"]) == ("Failed", 1, True)

    accepted = await client.submit({"url": mock, **SMALL, "benchmark_duration": 600})
    await client.event(accepted["id"], "run.progress")
    [child] = descendants(services.processes["scheduler"].pid)
    os.kill(child, signal.SIGKILL)
    assert (await client.end_of(accepted))["outcome"]["status"] == "failed"
    folder = services.results / "default" / accepted["id"]
    await asyncio.to_thread(until, (folder / ".aiperf_results_ready.json").exists)
    assert "killed by SIGKILL" in summary_in(folder)["outcome"]["reason"]


def test_a_summary_larger_than_a_message_reaches_the_caller_whole(services):
    with serving(lambda _: good()) as server:
        line = f"-u {server.url} --isl 1 --osl 6 --conversation-turn-mean 500 --conversation-num 1"
        done = prony(f"profile {line} --bus {services.bus.url} --use-services -o json", env={"PYTHONUNBUFFERED": "1"})
    summary = json.loads(done.stdout)
    assert (done.returncode, len(summary["by_turn"]), len(json.dumps(summary)) > 1 << 20) == (0, 500, True)
    assert summary == summary_in(services.results / "default" / summary["benchmark_id"])


async def test_a_submission_is_refused_while_services_are_missing(nats, tmp_path):
    scheduler = start("scheduler", nats, tmp_path)
    try:
        await asyncio.to_thread(await_listening, tmp_path, "scheduler")
        client = Client(await nats_client.connect(nats.url))
        refusal = await client.submit({"url": "127.0.0.1:9"})
        await client.bus.close()
    finally:
        scheduler.terminate()
    assert (refusal["code"], "records-manager" in refusal["error"], scheduler.wait()) == ("unavailable", True, 0)
