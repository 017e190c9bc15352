"""What a cluster answers, served from files by a small stand-in for its API and for Prometheus."""

import json
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from support.fixtures import DATA, json_of, output_of

CLUSTER = DATA / "cluster"
OBJECTS = yaml.safe_load((CLUSTER / "objects.yaml").read_text())
RESULTS = json.loads((CLUSTER / "prometheus.json").read_text())
CAUSES = {
    "crashing": "crash_loop",
    "out-of-memory": "oom_killed",
    "wrong-command": "command_not_found",
    "no-registry": "image_registry_unreachable",
    "no-config": "config_missing",
    "too-many-gpus": "insufficient_resources",
    "wrong-pool": "node_selector_unmatched",
}


def result_of(promql):
    """A query is the name of a result. Of real queries, only those for the GPUs' power have one."""
    name = "vector" if "DCGM_FI_DEV_POWER_USAGE" in promql else promql
    return RESULTS.get(name, {"resultType": "vector", "result": []})


def answer(path, query):
    """None for 404. No object has the labels that are asked for."""
    *_, parent, last = path.split("/")
    if last == "version":
        return {"gitVersion": "v1.33.0"}
    if last in ("query", "query_range"):
        return {"status": "success", "data": result_of(query["query"])}
    if last == "log":
        return (CLUSTER / "container.log").read_text() if parent == "healthy" else ""
    if parent in OBJECTS:
        return next((item for item in OBJECTS[parent] if item["metadata"]["name"] == last), None)
    if parent == "apis":
        return None
    return {"metadata": {}, "items": [] if query.get("labelSelector") else OBJECTS.get(last, [])}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = answer(url.path.rstrip("/"), dict(parse_qsl(url.query)))
        self.send_response(404 if body is None else 200)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="module")
def url():
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def cluster(url, tmp_path, monkeypatch):
    """The flags that point a command at the stand-in."""
    for name in list(os.environ):
        if name.startswith("PRONY_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    config = {
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me", "namespace": "team"}}],
        "clusters": [{"name": "here", "cluster": {"server": url}}],
        "users": [{"name": "me", "user": {}}],
    }
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    return "--kubeconfig", tmp_path / "kubeconfig"


def causes_in(report):
    return {name.rpartition("/")[2]: each["id"] for each in report["findings"] for name in each["objects"]}


def test_each_pod_state_gives_its_cause(cluster):
    report = json_of("kube debug", *cluster)
    assert causes_in(report) == CAUSES
    assert report["not_checked"] == []


def test_the_overview_counts_nodes_pods_quotas_and_power(url, cluster):
    overview = json_of("cluster overview --prometheus", url, *cluster)
    assert [gpu["figures"]["gpu_power"] for gpu in overview["gpus"]] == [120.5, 64.25]
    assert overview["cluster"]["figures"]["gpu_power"] == 184.75
    [node] = overview["nodes"]
    assert [node[key] for key in ("name", "pool", "gpus", "gpus_free")] == ["gpu-1", "big", 2, 1]
    [team] = overview["namespaces"]
    assert [team[key] for key in ("running", "pending", "gpus", "gpu_quota")] == [4, 4, 1, 12]


def test_a_containers_log_is_searched_and_masked(cluster):
    [line] = json_of("cluster logs shard --source container --since 2025-06-03T00:00Z", *cluster)["lines"]
    assert (line["pod"], line["node"], line["level"]) == ("team/healthy/main", "gpu-1", "error")
    assert line["time"].startswith("2025-06-03T08:00:09.5")
    assert line["text"] == "ERROR cannot load shard 3, token=<redacted>"


def test_a_bundle_reports_bad_calls_and_the_last_upgrade_and_is_read_back(cluster, tmp_path):
    path = tmp_path / "bundle.tar.gz"
    profile = tmp_path / "profile.yaml"
    profile.write_text("components: [{name: console, namespace: team, selector: app=console}]")
    output_of("kube bundle --broken healthy --har", CLUSTER / "page.har", "--profile", profile, "-o", path, *cluster)
    with tarfile.open(path) as archive:
        files = {member.name.partition("/")[2]: archive.extractfile(member).read().decode() for member in archive}
    calls = [line for line in files["SUMMARY.md"].splitlines() if "console.example" in line]
    assert [line.split("|")[1].strip().replace("\\", "") for line in calls] == [
        "502",
        "net::ERR_CONNECTION_RESET",
        "200",  # slow, unlike the WebSocket, which is only long-lived
    ]
    assert "NVIDIA-A30" in files["SUMMARY.md"]
    [upgrade] = yaml.safe_load(files["versions.yaml"])["upgrades"]
    assert (upgrade["component"], upgrade["before"], upgrade["after"]) == ("console", "console:1.4", "console:1.5")
    assert not any(secret in text for text in files.values() for secret in ("c00kie-va1ue", "abcd1234efgh"))
    assert causes_in(json_of("kube debug --bundle", path)) == CAUSES


@pytest.mark.parametrize(
    ("query", "row"),
    [("vector", "0 gpu-1 120.5"), ("matrix --since 1h", "gpu-1 45 10 80 ▁█▅"), ("scalar", "42")],
)
def test_each_kind_of_prometheus_result(url, cluster, query, row):
    first_row = output_of(f"cluster query {query} --prometheus {url}", *cluster).splitlines()[1]
    assert first_row.split() == row.split()
