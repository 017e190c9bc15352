"""The agent as a DaemonSet, prony cluster on a real API, and Prometheus on the control plane and a live run."""

import gzip
import json
import re
import tarfile

import pytest

from prony_monitoring.catalogue import QUERIES
from support.cluster import (
    CHART,
    HOME,
    SERVING,
    TEAM,
    apply,
    finished,
    get,
    helm,
    job,
    kubectl,
    offer_gpus,
    pod,
    pods,
    run,
    secret,
    server,
    under_load,
)
from support.processes import PRONY, fetch, until
from support.prometheus import needs, prometheus, query, serving, static

STATE = "/var/lib/prony-test"
FAULT = "NVRM: Xid (PCI:0000:91:00): 79, GPU has fallen off the bus."
# Takes OTLP, and prints each span's service, trace, id and parent.
RECEIVER = """
from http.server import *
from threading import Lock
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest as Request
lock = Lock()
def say(*words, sep=" "):
    with lock:  # or two threads' lines would mix
        print(*words, sep=sep, flush=True)
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        for group in Request.FromString(self.rfile.read(int(self.headers["Content-Length"]))).resource_spans:
            for span in group.scope_spans[0].spans:
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                say("span", group.resource.attributes[-1].value.string_value, *ids, sep=",")
                if span.status.code == span.status.STATUS_CODE_ERROR:
                    say("error", span.name, span.status.message)
        self.send_response(200)
        self.end_headers()
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
LISTEN = """
import asyncio, nats, os
async def main():
    bus = await nats.connect("prony-nats", user="subscriber", password=os.environ["PRONY_BUS_PASSWORD"])
    events = await bus.subscribe("prony.v1.events._nodes.>")
    await bus.flush()
    print("listening", flush=True)
    async for event in events.messages:
        print(event.data.decode(), flush=True)
asyncio.run(main())
"""


def cluster(user, *words, check=True):
    return run([*PRONY, *words, *user.flags], check, **user.place).stdout


@pytest.fixture(scope="module")
def agents(platform):
    """They read a file, since a test must not write in the machine's own kernel log."""
    server("otlp", ["python", "-c", RECEIVER])
    kubectl(f"label namespace {HOME} pod-security.kubernetes.io/enforce=privileged --overwrite")
    values = f"agent.enabled=true,agent.stateDir={STATE},agent.kernelLog={STATE}/kmsg,tracing.endpoint=http://otlp.{SERVING}.svc:8000"
    helm(f"upgrade prony {CHART} -n {HOME} --reuse-values --wait --set {values}")
    yield
    kubectl(f"exec -n {HOME} ds/prony-agent -- sh -c 'rm -f {STATE}/*'")


def test_a_watched_overview_follows_the_cluster(admin, spawn):
    def await_free(count):
        assert any(line.strip().rstrip(",") == f'"gpus_free": {count}' for line in watching.stdout)

    watching = spawn(
        [*PRONY, "cluster", "overview", "-w", "--interval", "0.5", "-o", "json", *admin.flags], **admin.place
    )
    for count in (3, 5):
        offer_gpus(count)
        await_free(count)
    offer_gpus(None)


def test_a_fault_becomes_an_event_a_condition_and_a_report(agents, admin):
    def restart_after(script):
        kubectl(f"exec -n {HOME} ds/prony-agent -- sh -c", script)
        kubectl(f"delete pod -n {HOME} -l app.kubernetes.io/component=agent")
        kubectl(f"rollout status -n {HOME} ds/prony-agent")

    def condition():
        return next((each for each in get(f"node {node}")["status"]["conditions"] if each["type"] == "GpuFault"), {})

    node, login = offer_gpus(4), {"name": "prony-platform", "key": "bus-subscriber-password"}
    apply(
        pod(
            "node-listener",
            HOME,
            ["python", "-c", LISTEN],
            env=[{"name": "PRONY_BUS_PASSWORD", "valueFrom": {"secretKeyRef": login}}],
        )
    )
    until(lambda: "listening" in kubectl(f"logs node-listener -n {HOME}", check=False).stdout, 60, 0.5)
    restart_after(f"echo quiet >{STATE}/kmsg")
    until(lambda: condition().get("status") == "False", every_s=0.5)
    assert json.loads(cluster(admin, "cluster", "overview", "-o", "json"))["cluster"]["gpus_free"] == 4
    restart_after(f"echo '{FAULT}' >>{STATE}/kmsg")
    until(lambda: condition().get("reason") == "Xid79", every_s=0.5)
    found = json.loads(cluster(admin, "cluster", "logs", "FALLEN OFF", "--level", "error", "-o", "json"))
    assert [(each["node"], each["source"]) for each in found["lines"]] == [(node, "kernel")]
    overview = json.loads(cluster(admin, "cluster", "overview", "-o", "json"))
    assert (overview["cluster"]["gpus_free"], overview["nodes"][0]["problems"]) == (0, ["GpuFault"])
    assert ("Prometheus" in overview["missing"][0], get(f"node {node}")["spec"].get("unschedulable")) == (True, None)
    cluster(admin, "node", "bug-report", node, "-o", "r.tar.gz")
    with tarfile.open(admin.folder / "r.tar.gz") as archive:
        assert archive.extractfile("bug-report/xid.log").read().decode() == FAULT
    with admin.dashboard() as url:
        assert [each["incident"]["code"] for each in json.loads(fetch(f"{url}api/v1/cluster/incidents"))["items"]] == [
            "79"
        ]
        report = fetch(f"{url}api/v1/cluster/nodes/{node}/bug-report", secret("admin-token"), "POST", "latin-1")
        assert FAULT.encode() in gzip.decompress(report.encode("latin-1"))
    heard = kubectl(f"logs node-listener -n {HOME}").stdout.splitlines()[1:]
    # An agent that stops before the bus has confirmed an event sends it again. Only the stream drops the repeat.
    by_id = {event["id"]: event for event in map(json.loads, heard)}
    assert [event["data"]["incident"]["code"] for event in by_id.values()] == ["79"]
    assert "listening" in cluster(admin, "cluster", "logs", "listen", "-n", HOME, "-l", "app=node-listener")

    patch = {"status": {"conditions": [{"type": "GpuFault", "status": "False"}]}}
    kubectl(f"patch node {node} --subresource status -p", json.dumps(patch))
    kubectl(f"delete pod node-listener -n {HOME}")
    offer_gpus(None)


@needs("prometheus")
def test_a_live_run_and_the_control_plane_in_prometheus_and_one_trace(agents, admin, tmp_path):
    apply(job("watched", load={"rate": 10, "duration": 25}))
    under_load("watched")
    node, (controller,) = get("nodes")["items"][0]["metadata"]["name"], pods("watched", "controller")
    paths = {
        "apiserver": "/metrics",
        "kubelet": f"/api/v1/nodes/{node}/proxy/metrics",
        "cadvisor": f"/api/v1/nodes/{node}/proxy/metrics/cadvisor",
        "run": f"/api/v1/namespaces/{TEAM}/pods/{controller}:9090/proxy/metrics",
        "server": f"/api/v1/namespaces/{SERVING}/services/mock:http/proxy/metrics",
    }
    with serving(lambda asked: kubectl("get --raw", asked.path).stdout) as relay:
        slowly = {"scrape_interval": "4s", "scrape_timeout": "4s"}
        jobs = [static(name, relay, metrics_path=path, labels={"node": node}, **slowly) for name, path in paths.items()]
        with prometheus(tmp_path, [*jobs, static("etcd", "127.0.0.1:2379")] if "testcluster" in node else jobs) as url:

            def value(name, by=(), match=""):
                return until(lambda: query(url, QUERIES[name].promql(by, match)), 30, 0.5)[0]

            running = len(get("pods -A --field-selector status.phase=Running")["items"])
            assert float(value("benchmark_requests")["value"][1]) == pytest.approx(10, rel=0.5)
            assert float(value("kubelet_pods")["value"][1]) == pytest.approx(running, abs=2)
            resident = int(
                re.search(r"VmRSS:\s+(\d+)", kubectl(f"exec -n {SERVING} mock -- cat /proc/1/status").stdout)[1]
            )
            assert float(value("pod_memory", match='pod="mock"')["value"][1]) == pytest.approx(resident * 1024, rel=0.6)
            assert 0 < float(value("apiserver_latency")["value"][1]) < 60
            assert float(value("server_tokens")["value"][1]) > 0
            assert "testcluster" not in node or value("etcd_leader")["value"][1] == "1"
            trace = value("benchmark_traces", ("trace_id",))["metric"]["trace_id"]
            overview = json.loads(cluster(admin, "cluster", "overview", "--prometheus", url, "-o", "json"))
    assert "apiserver_latency" in overview["control_plane"]
    assert finished("watched")["phase"] == "Completed"

    def connected():
        lines = kubectl(f"logs otlp -n {SERVING}").stdout.splitlines()
        spans = [line.split(",")[1:] for line in lines if line.startswith("span") and trace in line]
        roots = [service for service, _, _, parent in spans if parent not in {each[2] for each in spans}]
        return roots == ["prony-scheduler"] and len({each[0] for each in spans}) >= 6

    until(connected, 40, 1)


def test_a_failed_benchmarks_trace_has_an_error(agents, admin):
    apply(job("refused", benchmark={"endpoint": {"urls": ["http://localhost:9"]}}))
    cause = finished("refused")["error"][:40]
    until(lambda: f"error end {cause}" in kubectl(f"logs otlp -n {SERVING}").stdout, 40, 1)
