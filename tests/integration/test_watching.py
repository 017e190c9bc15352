"""The node agent as a process on a real bus, and a run's trace at an OTLP receiver."""

import asyncio
import json
import urllib.error
from collections import Counter

import nats as nats_client
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.processes import PRONY, fetch, metric, prony, records_in, summary_in, until
from support.prometheus import serving


async def test_the_agent_neither_repeats_nor_skips_across_kills_and_an_outage(nats, spawn, tmp_path):
    (log := tmp_path / "kmsg").write_text("")
    written = 0

    def write(count, end="\n"):
        nonlocal written
        with log.open("a") as file:
            file.write(
                "\n".join(f"noise\nNVRM: Xid (PCI:0000:01:00): 13, number {written + n}" for n in range(count)) + end
            )
        written += count

    def start():
        flags = ["--port", 0, "--kernel-log", log, "--state-dir", tmp_path, "--bus", nats.url, "--durable"]
        agent = spawn([*PRONY, "node", "agent", *flags])
        return agent, next(entry["url"] for entry in map(json.loads, agent.stderr) if "url" in entry)

    client = await nats_client.connect(nats.url)
    await client.jetstream().add_stream(name="EVENTS", subjects=["prony.v1.events.>"])
    await client.close()
    for _ in range(3):
        write(150)
        agent, url = start()
        await asyncio.sleep(0.1)
        agent.kill()
    nats.kill()
    write(1, end="")
    _, url = start()
    until(lambda: metric(url, "prony_node_kernel_events_total") == 450)
    with log.open("a") as file:
        file.write(" whole\n")
    log.rename(tmp_path / "rotated")
    write(2)
    nats.start()
    until(
        lambda: (
            metric(url, "prony_node_kernel_events_total") == 453 and not metric(url, "prony_node_kernel_events_unsent")
        ),
        60,
        0.2,
    )

    client = await nats_client.connect(nats.url)
    count = (await client.jetstream().stream_info("EVENTS")).state.messages
    events = await client.jetstream().subscribe("prony.v1.events._nodes.*.node.incident", ordered_consumer=True)
    heard = [json.loads((await events.next_msg(10)).data)["data"]["incident"]["message"] for _ in range(count)]
    await client.close()
    assert heard == [f"number {n}{' whole' * (n == 450)}" for n in range(453)]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        fetch(f"{url}/bug-report")


def test_a_run_is_one_trace_that_the_servers_spans_can_join(tmp_path):
    spans, parents = {}, {}

    def receive(request):
        for group in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            service = next(each.value.string_value for each in group.resource.attributes if each.key == "service.name")
            spans.update({span.span_id.hex(): (service, span) for scope in group.scope_spans for span in scope.spans})
        return ""

    def serve(request):
        parents[request.headers["X-Request-ID"]] = request.headers["traceparent"]
        usage = {"prompt_tokens": 5, "completion_tokens": 3}
        return "no" if len(parents) == 7 else json.dumps({"choices": [{"message": {"content": "hi"}}], "usage": usage})

    with serving(receive) as collector, serving(serve) as server:
        flags = "-m m --no-probe --no-streaming --no-server-metrics --request-count 60 --concurrency 2 --workers-max 2"
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector}", "PRONY_TRACE_EVERY": "20"}
        done = prony(f"profile -u http://{server} {flags} --artifact-dir {tmp_path}", env=env)
    assert done.returncode == 0, done.stderr
    trace = summary_in(tmp_path)["trace_id"]
    assert {span.trace_id.hex() for _, span in spans.values()} == {trace}
    assert [service for service, span in spans.values() if span.parent_span_id.hex() not in spans] == ["prony-cli"]
    assert {"scheduler", "timing-manager", "worker-group-manager", "records-manager", "results-sidecar"} <= {
        s[6:] for s, _ in spans.values()
    }
    assert trace in (tmp_path / "logs" / "prony.log").read_text()

    requests = {
        key: {each.key: each.value for each in span.attributes}
        for key, (_, span) in spans.items()
        if span.name == "chat m"
    }
    kept = Counter(why for each in requests.values() for why in each["prony.kept_as"].string_value.split(","))
    assert kept == {"sampled": 3, "slowest": 20, "failed": 1}
    records = {each["metadata"]["x_request_id"]: each for each in records_in(tmp_path)}
    for key, each in requests.items():
        request = each["prony.request_id"].string_value
        assert parents[request] == f"00-{trace}-{key}-0{int('sampled' in each['prony.kept_as'].string_value)}"
        assert (
            "error.type" in each if records[request].get("error") else each["gen_ai.usage.output_tokens"].int_value == 3
        )
