"""Services on a shared bus, events for outsiders, and workers on other hosts."""

import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys

import jsonschema
import nats as nats_client
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.processes import PRONY, ROOT, Nats, fetch, metric, prony, records_in, summary_in, until
from support.scripted import Handler, good, serving, whole

NAMES = [
    "scheduler",
    "timing-manager",
    "worker-group-manager",
    "records-manager",
    "results-sidecar",
    "telemetry",
    "diagnosis",
]


def listening_url(service):
    return next(entry["url"] for entry in map(json.loads, service.stderr) if entry["event"] == "listening")


def test_separate_services_carry_out_runs_and_shut_down_cleanly(nats, mock, spawn, tmp_path):
    services = {name: spawn([*PRONY, "service", name, "--bus", nats.url, "--results-dir", tmp_path]) for name in NAMES}
    subscriber = spawn([sys.executable, ROOT / "examples" / "subscriber.py", nats.url])
    urls = {name: listening_url(service) for name, service in services.items()}
    assert subscriber.stdout.readline() == "listening\n"
    for _ in range(2):
        done = prony(f"profile -u {mock} --osl 20 --bus {nats.url} --use-services -o json")
        summary = json.loads(done.stdout)
        assert summary == summary_in(tmp_path / "default" / summary["benchmark_id"])
        assert subscriber.stdout.readline().split() == ["dev.prony.run.started", summary["benchmark_id"]]
        last = next(line for line in subscriber.stdout if "progress" not in line and "explained" not in line)
        assert last.split() == ["dev.prony.run.completed", summary["benchmark_id"], summary["verdict"]]
    assert metric(urls["records-manager"], "prony_records_manager_records_total") == 20
    until(lambda: metric(urls["worker-group-manager"], "prony_worker_group_manager_requests_sent_total") == 20)
    for name, service in services.items():
        assert json.loads(fetch(f"{urls[name]}/readyz"))["status"] == "ok"
        service.terminate()
    for service in services.values():
        assert service.wait() == 0
        assert [json.loads(line)["event"] for line in service.stderr][-1] == "stopped"


async def test_events_fit_their_schemas_and_no_secret_reaches_the_bus_a_file_or_the_screen(nats, tmp_path):
    spy, seen = await nats_client.connect(nats.url), []

    async def keep(message):
        seen.append(message)

    await spy.subscribe(">", cb=keep)
    await spy.flush()

    def echo(request):
        return [0.1, *whole("401 Unauthorized", {"error": f"{request.path} {request.headers} {request.body}"})]

    hidden = "--api-key sk-HUSH1 -H X-Team:team-HUSH2 --extra-inputs api_key:body-HUSH3"
    for answer in (echo, lambda _: good(0.1)):
        with serving(answer) as server:
            line = (
                f"profile -u {server.url}?code=query-HUSH4 {hidden} --isl 1 --bus {nats.url} --artifact-dir {tmp_path}"
            )
            done = await asyncio.to_thread(prony, line)
        assert all(f"HUSH{n}" in str(vars(server.requests[0])) + str(server.requests[0].headers) for n in range(1, 5))
        assert "HUSH" not in done.stdout + done.stderr
    await spy.drain()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"HUSH" in path.read_bytes()]
    assert not [message for message in seen if b"HUSH" in message.data]
    events = [message for message in seen if message.subject.startswith("prony.v1.events.")]
    names = [message.subject.split(".", 5)[5] for message in events]
    assert set(names) == {"run.started", "run.progress", "run.explained", "run.failed", "run.completed"}
    for name, message in zip(names, events, strict=True):
        schema = json.loads((ROOT / "proto" / f"{name}.schema.json").read_text())
        jsonschema.validate(json.loads(message.data), schema)
    assert all("traceparent" in message.headers for message in events)


def test_a_run_is_one_trace_through_every_service(mock, tmp_path, monkeypatch):
    spans = []

    def receive(handler):
        export = ExportTraceServiceRequest.FromString(handler.rfile.read(int(handler.headers["Content-Length"])))
        for source in export.resource_spans:
            name = next(each.value.string_value for each in source.resource.attributes if each.key == "service.name")
            spans.extend((name, span) for scope in source.scope_spans for span in scope.spans)
        handler.play(whole("200 OK", b""))

    monkeypatch.setattr(Handler, "do_POST", receive)
    with serving() as collector:
        prony(
            f"profile -u {mock} --osl 2 --artifact-dir {tmp_path}", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        )
    assert {name for name, _ in spans} == {f"prony-{name}" for name in ["cli", *NAMES]}
    assert len({span.trace_id for _, span in spans}) == 1
    assert {span.parent_span_id for _, span in spans} <= {b"", *(span.span_id for _, span in spans)}


def test_a_worker_without_the_runs_secret_refuses_to_join(nats, mock, spawn, tmp_path):
    command = f"profile -u {mock} --api-key hush-hush --bus {nats.url} --wait-for-workers 1 --artifact-dir {tmp_path}"
    run = spawn([*PRONY, *command.split()])
    refused = prony(f"service worker-group-manager --bus {nats.url} --workers 1 --once")
    assert (refused.returncode, "needs PRONY_API_KEY" in refused.stderr) == (1, True)
    run.send_signal(signal.SIGINT)
    assert (run.wait(), summary_in(tmp_path)["ledger"]["unsent"]) == (130, 10)


@pytest.fixture
def hosts():
    """Three network namespaces, the first joined to each of the others. Gives the command prefix of each."""
    names = [f"prony-{secrets.token_hex(3)}-{number}" for number in range(3)]
    try:
        subprocess.run(["ip", "netns", "add", names[0]], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot make network namespaces here")
    steps = [f"-n {names[0]} {step}" for step in ("link add hub type bridge", "addr add 10.77.0.1/24 dev hub")]
    steps += [f"-n {names[0]} link set {link} up" for link in ("hub", "lo")]
    for number, name in enumerate(names[1:], start=2):
        steps += [f"netns add {name}", f"-n {names[0]} link add to{number} type veth peer name eth0 netns {name}"]
        steps += [
            f"-n {names[0]} link set to{number} master hub up",
            f"-n {name} addr add 10.77.0.{number}/24 dev eth0",
        ]
        steps += [f"-n {name} link set {link} up" for link in ("eth0", "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_workers_on_other_hosts_keep_the_schedule_across_skewed_clocks(hosts, spawn, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time_ns\ntime.time_ns = lambda: real() + 3600 * 10**9"
    )
    bus, token = Nats(tmp_path, "10.77.0.1", hosts[0], ["--auth", "bus-token"]), {"PRONY_BUS_TOKEN": "bus-token"}
    try:
        url = spawn([*hosts[0], *PRONY, "mock-server", "--host", "10.77.0.1"]).stdout.readline().split()[-1]
        load = f"-u {url} --request-rate 50 --arrival-pattern constant --request-count 150 --isl 8 --osl 3"
        line = f"profile {load} --bus {bus.url} --wait-for-workers 2 --artifact-dir {tmp_path}/out"
        run = spawn([*hosts[0], *PRONY, *line.split()], env=os.environ | token | {"PYTHONPATH": str(tmp_path)})
        join = [*PRONY, "service", "worker-group-manager", "--bus", bus.url, "--workers", "1", "--once"]
        workers = [spawn([*host, *join], env=os.environ | token) for host in hosts[1:]]
        assert [process.wait() for process in (run, *workers)] == [0, 0, 0]
    finally:
        bus.kill()
    summary, records = summary_in(tmp_path / "out"), records_in(tmp_path / "out")
    assert [worker["clock_offset_ms"] for worker in summary["client"]["workers"]] == [
        pytest.approx(-3_600_000, abs=200)
    ] * 2
    assert summary["request_throughput"]["avg"] == pytest.approx(50, rel=0.25)
    due = sorted(record["metadata"]["credit_issued_ns"] for record in records)
    assert [(at - due[0]) / 1e6 for at in due] == pytest.approx(range(0, 3000, 20), abs=200)
    assert len({record["metadata"]["worker_id"] for record in records}) == 2
