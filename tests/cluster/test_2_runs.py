"""Benchmarks as a tenant runs them."""

import json
import re
import signal

from support.cluster import (
    CHART,
    HOME,
    IMAGE,
    OTHER_TEAM,
    SERVING,
    TEAM,
    URL,
    apply,
    await_status,
    finished,
    get,
    helm,
    job,
    kubectl,
    namespace,
    pods,
    served,
    server,
    status,
    under_load,
)
from support.processes import records_in, summary_in, until

KEY = "pa$$w0rd$(HOME)$x"
GUARDED = f"""
from http.server import *
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        key = bytes({list(KEY.encode())}).decode()
        good = self.headers["Authorization"] == "Bearer " + key and self.headers["X-Team"] == "a"
        reply = b'{{"choices": [{{"message": {{"content": "yes"}}, "finish_reason": "stop"}}]}}'
        self.send_response(200 if good else 401)
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


def test_helm_test_passes(platform):
    helm(f"test prony -n {HOME}")


def test_three_worker_pods_from_submission_to_results(tenant, spawn):
    before, load = served(), "--request-rate 40 --request-count 600 --isl 16 --osl 8 --no-probe"
    tenant(f"profile --name three -u {URL} {load} --total-workers 3 --workers-per-pod 1 --ttl-seconds 3600 --detach")
    attached, detached = (spawn(tenant.command("attach"), **tenant.place) for _ in range(2))
    live = under_load("three")
    assert live["liveMetrics"]["metrics"]["request_latency"]["p99"] > 0
    assert len(pods("three", "workers")) == 3
    listed = tenant("list --running").stdout
    assert re.search(rf"three +{TEAM} +- +Running +3/3 +\d+% +[\d.]+ rps +[\d.]+ ms +\d+s", listed)
    controller = get(f"pod {pods('three', 'controller')[0]} -n {TEAM}")["metadata"]
    proxy = (
        f"/api/v1/namespaces/{TEAM}/pods/{controller['name']}:{controller['annotations']['prometheus.io/port']}/proxy"
    )
    assert 'prony_benchmark_requests_total{benchmark="three"' in kubectl(f"get --raw {proxy}/metrics").stdout
    assert kubectl(f"get --raw {proxy}/api/results/list", check=False).returncode == 1
    assert next(line for line in detached.stderr if "req/s" in line)
    detached.send_signal(signal.SIGINT)
    assert detached.wait() == 0

    output, progress = attached.communicate()
    assert "three is Completed" in output
    assert "req/s" in progress
    kubectl(f"wait bj/three -n {TEAM} --for condition=Complete --timeout 1s")
    assert re.fullmatch(
        r"(\[\S+/control-plane\] .*\n){2}", tenant("logs three --container control-plane --tail 2").stdout
    )
    assert "Saved logs for 4 of 4 pod(s) to saved/logs/" in tenant("logs --output saved").stdout
    tenant("results three --from-pods --shutdown --output direct")
    kubectl(f"wait pod -n {TEAM} -l prony.dev/name=three --for jsonpath={{.status.phase}}=Succeeded --timeout 60s")

    kubectl(f"patch bj three -n {TEAM} --type merge -p", '{"spec": {"ttlSecondsAfterFinished": 0}}')
    until(lambda: not pods("three"), every_s=0.5)
    assert "no pods left" in tenant("logs three").stderr
    tenant("results three")
    summary = summary_in(folder := tenant.folder / "artifacts" / "three")
    assert summary == summary_in(tenant.folder / "direct")
    assert summary["ledger"]["succeeded"] == len(records_in(folder)) == served() - before == 600
    assert len({record["metadata"]["worker_id"] for record in records_in(folder)}) == 3
    assert status("three")["summary"]["request_latency"]["p99"] == summary["request_latency"]["p99"]
    tenant("results three --summary-only --output brief")
    assert not list((tenant.folder / "brief").glob("*.jsonl"))
    events = get(f"events -n {TEAM} --field-selector involvedObject.name=three")["items"]
    assert {"ResourcesCreated", "WorkersReady", "Running", "ResultsStored", "Completed"} <= {
        e["reason"] for e in events
    }


def test_profile_uploads_gates_and_keeps_earlier_results(tenant):
    server("guarded", ["python", "-c", GUARDED])
    kubectl(f"create secret generic llm -n {TEAM} --from-literal", f"key={KEY}")
    kubectl(f"wait -n {SERVING} pod/guarded --for condition=Ready --timeout 60s")
    (tenant.folder / "my prompts.txt").write_text("one ${HOME}\ntwo\nthree\n")
    line = f"profile --name gate -u guarded.{SERVING}:8000 -m any --no-streaming -H X-Team:a -o json"

    refused = tenant(f"{line} --api-key hush", check=False)
    assert (refused.returncode, "--env-from-secrets" in refused.stderr) == (2, True)
    unauthorized = tenant(line, check=False)
    assert (unauthorized.returncode, "answered 401" in unauthorized.stderr) == (1, True)
    assert {"type": "EndpointReachable", "status": "False"}.items() <= next(
        each for each in status("gate")["conditions"] if each["type"] == "EndpointReachable"
    ).items()

    line += " --env-from-secrets PRONY_API_KEY=llm/key --input-file 'my prompts.txt'"
    first = json.loads(tenant(line).stdout)
    assert first["ledger"]["succeeded"] == 3
    missed = tenant(f"{line} --slo 'latency.p50<0.001ms'", check=False)
    assert (missed.returncode, status("gate")["phase"]) == (3, "Completed")
    assert KEY not in kubectl(f"get bj,cm,jobs,pods,events -n {TEAM} -o json").stdout + tenant("logs gate").stdout

    stored = json.loads(tenant("results list-runs gate -o json").stdout)
    assert [each["run"] for each in stored[:2]] == [json.loads(missed.stdout)["benchmark_id"], first["benchmark_id"]]
    tenant("delete gate")
    tenant(f"results gate --run {stored[1]['epoch']} --output earlier")
    assert summary_in(tenant.folder / "earlier") == first
    for command, exit_status in {
        "attach": 1,
        "logs": 1,
        "logs --ignore-not-found": 0,
        "cancel": 0,
        "delete": 0,
        "shutdown": 0,
    }.items():
        assert tenant(f"{command} gate", check=False).returncode == exit_status


def test_a_tenant_sees_nothing_of_another_and_borrows_no_rights(tenant, admin):
    theirs = job("theirs", OTHER_TEAM, ttlSecondsAfterFinished=0)
    privileged = job("privileged", podTemplate={"containerSecurityContext": {"privileged": True}})
    host = job("host", podTemplate={"volumes": [{"name": "root", "hostPath": {"path": "/"}}]})
    account = job("account", podTemplate={"serviceAccountName": "tenant"})
    malformed = job("malformed", podTemplate={"env": [{"nam": "x"}]})
    contradictory = job("contradictory", load={"type": "concurrency", "rate": 5})
    imageless = job("imageless", image="localhost/absent:1", imagePullPolicy="Never")
    apply(privileged, host, account, malformed, contradictory, imageless, theirs)

    assert finished("theirs", OTHER_TEAM)["phase"] == "Completed"  # the broken ones held up no other
    for name, said in {
        "privileged": "tenants.allowed.privilegedNamespaces",
        "host": "tenants.allowed.hostPaths",
        "account": "tenants.allowed.serviceAccounts",
        "malformed": "nam",
        "contradictory": "contradicts",
        "imageless": "ErrImageNeverPull",
    }.items():
        assert (finished(name)["phase"], said in status(name)["error"]) == ("Failed", True)
    assert not pods("privileged") + pods("host") + pods("account")

    assert "theirs" in admin("list").stdout
    assert "theirs" not in tenant("list -o json").stdout
    for command in ("list", "results theirs", "logs theirs", "attach theirs", "cancel theirs"):
        assert "forbidden" in tenant(f"{command} -n {OTHER_TEAM}", check=False).stderr
    refused = tenant(f"dashboard --no-browser --operator-namespace {HOME}", check=False)
    assert refused.returncode == 1
    assert "ingress.enabled" in refused.stderr
    assert "--operator-namespace" not in refused.stderr
    stored = f"/api/v1/namespaces/{HOME}/services/prony-results:http/proxy/api/v1/results/{OTHER_TEAM}/theirs/runs"
    assert kubectl(f"get --raw {stored}", check=False).returncode == 1  # with no token, even for an administrator
    kubectl(f"delete bj theirs -n {OTHER_TEAM}")
    kubectl(f"delete secret prony-results -n {OTHER_TEAM}")
    admin(f"results theirs -n {OTHER_TEAM}")
    assert summary_in(admin.folder / "artifacts" / "theirs")["ledger"]["succeeded"] == 10

    metrics = kubectl(f"get --raw /api/v1/namespaces/{HOME}/services/prony-results:metrics/proxy/metrics").stdout
    fatal = re.search(r'prony_operator_handler_total\{handler="benchmarkjob",outcome="fatal"\} (\S+)', metrics)
    assert float(fatal[1]) >= 4
    assert 'prony_operator_handler_total{handler="benchmarkjob",outcome="error"} 0.0' in metrics
    assert tenant("cleanup --force").stdout.count("Deleted") == 6


def test_a_sweep_and_a_search(tenant):
    lengths = f"-u {URL} --isl 16 --osl 8"
    sweep = json.loads(
        tenant(f"profile --name sweep {lengths} --concurrency 1,4 --request-count 12 --repeats 2 -o json").stdout
    )
    assert [point["parameters"] for point in sweep["points"]] == [{"concurrency": 1}, {"concurrency": 4}]
    assert summary_in(tenant.folder / sweep["points"][1]["folders"][1])["ledger"]["succeeded"] == 12
    now = status("sweep", kind="benchmarksweep")
    assert (now["phase"], now["completedRuns"], now["answer"]) == ("Succeeded", 4, sweep["answer"])
    tenant("results sweep -v 1 -t 0 --output one")
    assert [path.parent.name for path in (tenant.folder / "one").rglob("*aiperf.json")] == ["concurrency_4"]

    tenant(f"sweep --name search {lengths} --over concurrency --max 4 --benchmark-duration 1 --slo 'ttft.p50<10s'")
    assert "4" in finished("search", kind="benchmarksweep")["answer"]
    tenant("results search")
    assert json.loads((tenant.folder / "artifacts/search/search_history.json").read_text())["answer"] == 4


def test_whoever_may_list_namespaces_hears_of_more_than_two_left_over(admin):
    left = [f"prony-left-{number}" for number in range(3)]
    apply(*map(namespace, left))
    try:
        said = admin(f"profile --name brief -n {TEAM} -u {URL} --isl 16 --osl 8 --request-count 2").stderr
    finally:
        kubectl("delete namespace --wait=false", *left)
    assert re.search(r"\d+ prony-\* namespaces may be left over", said)


def test_a_queued_job_waits_and_a_scoped_operator_claims_its_namespace(tenant, admin):
    tenant(f"profile --name queued -u {URL} --isl 16 --osl 8 --queue-name perf --detach")
    await_status("queued", lambda now: now.get("phase") == "Queued")
    jobs = get(f"jobs -n {TEAM} -l prony.dev/name=queued,kueue.x-k8s.io/queue-name=perf")["items"]
    assert [each["spec"]["suspend"] for each in jobs] == [True, True]
    for each in jobs:  # as Kueue admits them
        kubectl(f"patch job {each['metadata']['name']} -n {TEAM} -p", '{"spec": {"suspend": false}}')

    repository, _, tag = IMAGE.rpartition(":")
    values = f"image.repository={repository},image.tag={tag},operator.watchNamespaces={{{OTHER_TEAM}}},operator.id=b"
    helm(f"install scoped {CHART} -n {OTHER_TEAM} --wait --skip-crds --set", values)
    try:
        assert finished("queued")["phase"] == "Completed"
        admin(f"profile --name claimed -n {OTHER_TEAM} -u {URL} --isl 16 --osl 8 --ttl-seconds 0")
        assert status("claimed", OTHER_TEAM)["operator"] == "b"
        assert re.search(rf"claimed +{OTHER_TEAM} +b +Completed", admin("list").stdout)
    finally:
        helm(f"uninstall scoped -n {OTHER_TEAM}")
        kubectl(f"delete bj/claimed lease/prony-operator -n {OTHER_TEAM} --ignore-not-found")
