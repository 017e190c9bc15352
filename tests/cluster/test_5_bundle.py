"""Run:ai's request, answered from stand-in pods, a real Prometheus and recordings that Chromium makes."""

import asyncio
import json
import tarfile
import threading
import time
from contextlib import contextmanager

import pytest
from aiohttp import web

from support.browser import chromium
from support.cluster import CONTEXT, IMAGE, User, apply, get, kubectl, namespace, pod
from support.prometheus import needs, prometheus, serving, static

pytestmark = [needs("prometheus", "chromium"), pytest.mark.skipif(not IMAGE, reason="no image was named")]
PLACE, MARK = "test-project", "s3cr3t"
NODE_LABELS = "nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3"
SERIES = f"""runai_scheduler_gpu_memory_mb_limit_per_pod{{pod_name="works",pod_namespace="{PLACE}"}} 2000
runai_scheduler_gpu_memory_mb_limit_per_pod{{pod_name="broken",pod_namespace="{PLACE}"}} 4000
runai_gpu_memory_mb_limit_per_workload{{workload_name="works",url="http://a:{MARK}-label@b"}} 2000
"""
PAGE = f"""<script>
const name = location.search.slice(1), headers = {{Authorization: "Bearer {MARK}-bearer"}};
const socket = new WebSocket(`ws://${{location.host}}/live?access_token={MARK}-query`);
socket.onopen = () => socket.send(JSON.stringify({{subscribe: name, token: "{MARK}-frame"}}));
Promise.all([
  new Promise(done => socket.onmessage = done),
  fetch("/login", {{method: "POST", body: new URLSearchParams({{password: "{MARK}-form"}})}}).then(r => r.text()),
  ...["/api/workloads/" + name, "/api/slow", "/api/gone"].map(path => fetch(path, {{headers}}).then(r => r.text())),
]).then(() => document.title = "done");
</script>"""


async def answer(request):
    if request.path == "/live":
        await (socket := web.WebSocketResponse()).prepare(request)
        async for _ in socket:
            await socket.send_bytes(json.dumps({"phase": "Running", "sessionToken": f"{MARK}-binary"}).encode())
        return socket
    if request.path == "/":
        return web.Response(text=PAGE, content_type="text/html", headers={"Set-Cookie": f"id={MARK}-cookie"})
    await asyncio.sleep(1.1 * (request.path == "/api/slow"))
    name = request.path.rpartition("/")[2]
    body = {"name": name, "resources": {"gpuMemoryLimit": 2000 if name == "works" else None}}
    body = {"accessToken": f"{MARK}-reply"} if name == "login" else body
    return web.json_response(body, status=502 if name == "gone" else 200)


@contextmanager
def console():
    loop, app = asyncio.new_event_loop(), web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    loop.run_until_complete((runner := web.AppRunner(app)).setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    loop.call_soon_threadsafe(loop.stop)


def record(folder):
    with console() as url, chromium() as browser:
        for number, name in enumerate(("works", "broken")):
            context = browser.new_context(record_har_path=folder / f"{number}.har")
            (page := context.new_page()).goto(f"{url}/?{name}")
            page.wait_for_function("document.title == 'done'")
            context.close()


def exporter(image):
    talk = f"echo exporting with $KEY; echo 'Authorization: Bearer {MARK}-log'; sleep 3600"
    own = pod("workload-exporter", "runai", ["sh", "-c", talk], env=[{"name": "KEY", "value": f"{MARK}-bare"}])
    own["spec"]["initContainers"] = [pod("old", "", ["true"])["spec"]["containers"][0] | {"image": image}]
    spec = {
        "selector": {"matchLabels": own["metadata"]["labels"]},
        "template": {"metadata": {"labels": own["metadata"]["labels"]}, "spec": own["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": own["metadata"], "spec": spec}


def workload(name, **notes):
    env = [{"name": "HF_TOKEN", "value": f"{MARK}-{name}"}, {"name": "DB", "value": f"postgres://a:{MARK}-url@db/x"}]
    found = pod(name, PLACE, ["sh", "-c", "echo using $HF_TOKEN; sleep 3600", "--api-key", f"{MARK}-arg"], env=env)
    found["metadata"]["annotations"] = {"example.com/password": f"{MARK}-note", **notes}
    return found


@pytest.fixture
def case():
    node = get("nodes")["items"][0]["metadata"]["name"]
    kubectl(f"label node {node} {NODE_LABELS} --overwrite")
    apply(
        namespace("runai"),
        namespace(PLACE),
        exporter("localhost:1/exporter:2.20"),
        workload("broken", **{"gpu-fraction": "0.5"}),
    )
    kubectl(f"create secret generic kept -n {PLACE} --from-literal a={MARK}-kept")
    time.sleep(1.1)  # Kubernetes's times are in whole seconds
    apply(exporter(IMAGE))
    kubectl("rollout status -n runai deploy/workload-exporter --timeout 90s")
    apply(workload("works", **{"gpu-memory": "2000"}), pod("crashes", PLACE, ["sh", "-c", "exit 1"]))
    kubectl(f"wait -n {PLACE} pod/works pod/broken --for condition=Ready --timeout 60s")
    yield
    kubectl(f"label node {node} {NODE_LABELS.partition('=')[0]}-")
    kubectl(f"delete namespace runai {PLACE} --wait=false")


def test_the_request_is_answered_and_no_secret_leaves(case, tmp_path):
    user = User(tmp_path, ["--context", CONTEXT])
    record(tmp_path)
    assert all(f"{MARK}-{place}" in (tmp_path / "1.har").read_text() for place in ("cookie", "bearer", "frame", "form"))
    with serving(lambda _: SERIES) as target, prometheus(tmp_path, [static("runai", target)]) as url:
        flags = f"--working works --broken broken --har 0.har --har 1.har --har absent.har --prometheus {url}"
        done = user(f"bundle -p runai -n {PLACE} {flags} --query 'bad=sum(' -o case.tar.gz")
    with tarfile.open(tmp_path / "case.tar.gz") as archive:
        files = {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}
    assert next(iter(files)) == "SUMMARY.md"
    assert f"Saved {len(files)} files" in done.stdout
    assert [name for name, text in {**files, "screen": done.stdout + done.stderr}.items() if MARK in text] == []
    summary = files["SUMMARY.md"]
    for said in (
        "The GPU memory limit disappears in the metric.",
        f"broken: {PLACE}/broken | before: ",
        f"working: {PLACE}/works | after: ",
        "fractional (gpu-fraction 0.5) | no | NVIDIA-H100-80GB-HBM3",
        "2 WebSocket frames; 2 failed or took over 1000 ms",
        "the query bad: ",
        "absent.har",
    ):
        assert said in summary, summary
    assert any(
        "exporting with <redacted>" in text
        for name, text in files.items()
        if name.startswith("logs/workload-exporter/")
    )
    assert len(json.loads(files["metrics/runai_scheduler_gpu_memory_mb_limit_per_pod.json"])["result"]) == 2

    offline = json.loads(User(tmp_path, ["--kubeconfig", "absent"])("debug --bundle case.tar.gz -o json").stdout)
    assert offline["findings"] == json.loads(files["findings.json"])
    assert offline["findings"][0]["object"] == f"pod/{PLACE}/crashes"
    differences = json.loads(user(f"diff works {PLACE}/broken -n {PLACE} -o json").stdout)["differences"]
    assert [each["field"] for each in differences][:3] == [
        "GPU use",
        "annotations.gpu-memory",
        "annotations.gpu-fraction",
    ]
