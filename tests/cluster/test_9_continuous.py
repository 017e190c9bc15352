"""Schedules, baselines, the recipes for pipelines, and where results are kept."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from support.cluster import (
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
    job,
    kubectl,
    namespace,
    pod,
    run,
    secret,
    status,
)
from support.installation import (
    OPERATOR,
    await_operator,
    condition,
    deployment,
    in_operator,
    operator_metric,
    platform_check,
    upgraded,
)
from support.processes import ROOT, fetch, records_in, summary_in, until

THRIFTY = "test-thrifty"
EXAMPLES = ROOT / "examples" / "continuous"


def await_job(name):
    until(lambda: not kubectl(f"get bj {name} -n {TEAM}", check=False).returncode, 60, every_s=0.5)
    return finished(name)


def stored(user, name):
    return json.loads(user(f"results list-runs {name} -o json").stdout)


def check_the_dashboards_schedule(url, regressed):
    def get_as_tenant(path):
        return json.loads(fetch(f"{url}api/v1/{path}", secret("token", "prony-results", TEAM)))

    def with_the_new_baseline():
        found = get_as_tenant("schedules?name=llm")
        return [each for each in found["items"] if each["baseline"]["name"] == "llm-3" and not found["not_checked"]]

    [schedule] = until(with_the_new_baseline, 60, every_s=1)
    facts = schedule["facts"]
    assert (facts["cron"], facts["rollout"], bool(facts["next_run"])) == ("0 2 * * *", "deployment/llm", True)
    assert [each["comparison"]["result"] for each in schedule["jobs"][1:]] == ["regressed", "first"]
    found = get_as_tenant(f"jobs/{regressed}/baseline")
    assert (found["baseline"]["name"], bool(found["comparison"]["checks"])) == ("llm-1", True)


def test_a_schedule_catches_a_slowdown_that_is_rolled_out_and_a_subscriber_hears_of_it(tenant, admin):
    deployment("llm", "--step-ms", "4", place=TEAM)
    source = (ROOT / "examples" / "durable_subscriber.py").read_text()
    password = {"secretKeyRef": {"name": "prony-platform", "key": "bus-subscriber-password"}}
    env = [{"name": "PRONY_BUS_PASSWORD", "valueFrom": password}]
    apply(pod("listener", HOME, ["python", "-c", source, "nats://prony-nats:4222", "default"], env=env))
    kubectl(f"apply -n {TEAM} -f {EXAMPLES / 'schedule.yaml'}")
    try:
        first = await_job("llm-1")
        assert (first["exitCode"], first["comparison"]["result"]) == (0, "first")

        deployment("llm", "--step-ms", "12", place=TEAM)
        slow = await_job("llm-2")
        comparison = slow["comparison"]
        assert (slow["phase"], slow["outcome"]["status"], slow["exitCode"]) == ("Completed", "missed", 3)
        assert (comparison["result"], comparison["baseline"], comparison["run"]) == (
            "regressed",
            "llm-1",
            first["jobId"],
        )
        assert "/data" not in json.dumps(slow)
        waited = tenant("wait llm-2", check=False)
        assert (waited.returncode, "Against its baseline llm-1" in waited.stdout) == (3, True)
        assert operator_metric("regression") == {f'{{benchmark="llm",tenant="{TEAM}"}}': 1}
        heard = 'dev.prony.run.completed llm-2 valid regressed {"prony.dev/schedule": "llm", "team": "search"}'
        until(
            lambda: heard in kubectl(f"logs listener -n {HOME}").stdout.replace("client-limited", "valid"),
            60,
            every_s=1,
        )

        deployment("llm", "--step-ms", "2", place=TEAM)
        mended = await_job("llm-3")
        assert (mended["exitCode"], mended["comparison"]["baseline"]) == (0, "llm-1")  # not the one that missed
        assert set(operator_metric("regression").values()) == {0}
        assert [each["outcome"] for each in stored(tenant, "llm")] == ["passed", "missed", "passed"]
        assert await_status("llm", lambda now: now.get("lastOutcome") == "passed", kind="bsch")["runs"] == 3

        with admin.dashboard() as url:
            check_the_dashboards_schedule(url, slow["jobId"])

        assert re.search(r"^llm +\S+ +Waiting .* llm-3 +passed", tenant("list").stdout, re.M)
        assert [each["kind"] for each in json.loads(tenant("list --schedules -o json").stdout)["items"]] == [
            "BenchmarkSchedule"
        ]
        assert "results of llm-3" in tenant("results llm --summary-only").stderr
        tenant("import artifacts/llm --name llm")
        assert [tenant("delete-results llm --all --force", check=False).returncode for _ in range(2)] == [0, 1]
        assert [each["name"] for each in stored(tenant, "llm")] == ["llm-3", "llm-2", "llm-1"]
        assert "Deleted 3 run" in tenant("delete-results llm --all --schedule --force").stdout
    finally:
        kubectl(f"delete -n {TEAM} bsch/llm deploy/llm service/llm")
        kubectl(f"delete pod listener -n {HOME} --wait=false")


def test_a_schedule_follows_another_namespace_only_with_its_consent(tenant):
    deployment("theirs")
    spec = {"onRollout": {"workload": "deployment/theirs", "namespace": SERVING}, "template": {"spec": job("")["spec"]}}
    unknown = {"template": {"spec": job("", failOn=["ttfx.p50>+10%"])["spec"]}}
    no_sweep = {"template": spec["template"] | {"kind": "BenchmarkSweep"}}
    faulty = {"mistyped": {"schedule": "61 * * * *"}, "unknown": unknown, "no-sweep": no_sweep}
    for name, more in ({"follower": {}} | faulty).items():
        metadata = {"name": name, "namespace": TEAM}
        apply(
            {"apiVersion": "prony.dev/v1alpha1", "kind": "BenchmarkSchedule", "metadata": metadata, "spec": spec | more}
        )
    try:
        for name, reason in ({"follower": "WorkloadNotFound"} | dict.fromkeys(faulty, "SpecInvalid")).items():
            assert condition(await_status(name, bool, kind="bsch"), "Ready")["reason"] == reason
        assert set(operator_metric("schedule_ready").values()) == {0}
        kubectl(f"annotate deploy/theirs -n {SERVING} prony.dev/followed-by={OTHER_TEAM},{TEAM}")
        assert await_job("follower-1")["phase"] == "Completed"
    finally:
        kubectl(f"delete bsch --all -n {TEAM}")
        kubectl(f"delete -n {SERVING} deploy/theirs service/theirs")


def test_a_schedule_says_when_a_quota_refuses_its_benchmark_and_when_that_fails(tenant):
    def ready(reason):
        now = await_status("night", lambda now: condition(now, "Ready").get("reason") == reason, kind="bsch")
        return condition(now, "Ready")["message"]

    kubectl(f"create quota none -n {TEAM} --hard count/benchmarkjobs.prony.dev=0")
    try:
        until(lambda: "exceeded quota" in apply(job("tried"), flags="--dry-run=server", check=False).stderr, 90, 1)
        template = {"spec": job("", baseline={"name": "nothing"})["spec"]}
        spec = {"onRollout": {"workload": "deploy/idle"}, "template": template}
        apply(job("night", kind="BenchmarkSchedule") | {"spec": spec})
        assert "exceeded quota: none" in ready("BenchmarkRefused")
        kubectl(f"delete quota none -n {TEAM}")
        deployment("idle", place=TEAM)
        kubectl(f"annotate bsch night -n {TEAM} retry=now")
        assert "night-1 did not pass. The baseline is missing" in ready("BenchmarkFailed")
        until(lambda: operator_metric("schedule_ready") == {f'{{schedule="night",tenant="{TEAM}"}}': 0})
    finally:
        kubectl(f"delete -n {TEAM} quota/none bsch/night deploy/idle service/idle --ignore-not-found")


def test_the_recipes_for_a_ci_job_and_an_argo_analysis(tenant):
    deployment("canary", "--step-ms", "3", place=TEAM)
    place = tenant.place
    place["env"]["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    *rights, analysis = yaml.safe_load_all((EXAMPLES / "argo-analysis.yaml").read_text())
    apply(*rights, flags=f"-n {TEAM}")

    def analyse(name):
        """As Argo's job provider does: it makes the Job, and takes its success for the measurement's."""
        spec = json.dumps(analysis["spec"]["metrics"][0]["provider"]["job"]["spec"])
        spec = spec.replace("{{args.url}}", "http://canary:8000").replace("registry.example/prony:0.1.0", IMAGE)
        apply(
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": name, "namespace": TEAM},
                "spec": json.loads(spec),
            }
        )
        conditions = until(lambda: get(f"job {name} -n {TEAM}")["status"].get("conditions"), 150, every_s=1)
        return conditions[0]["type"] in ("Complete", "SuccessCriteriaMet")

    def step():
        done = run(["sh", EXAMPLES / "ci.sh", "http://canary:8000", *tenant.flags], check=False, **place)
        return done.returncode, (tenant.folder / "benchmark.xml").read_text().count("<failure")

    try:
        assert (step(), analyse("good")) == ((0, 0), True)
        deployment("canary", "--step-ms", "10", place=TEAM)
        code, failures = step()
        assert (code, failures > 0, analyse("bad")) == (3, True, False)
        assert "Against its baseline canary" in kubectl(f"logs job/bad -n {TEAM}").stdout
    finally:
        kubectl(f"delete -n {TEAM} deploy/canary service/canary job/good job/bad --ignore-not-found")


@contextmanager
def seaweed(folder):
    """At the node's address, which is this host's in scripts/testcluster."""
    address = get("nodes")["items"][0]["status"]["addresses"][0]["address"]
    login = {"accessKey": "prony", "secretKey": "a-secret-of-the-bucket"}
    identity = {"name": "prony", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = f"-ip {address} -ip.bind {address} -dir {folder} -master.volumeSizeLimitMB 16 -master.telemetry=false"
    with subprocess.Popen(
        ["weed", "server", *flags.split(), "-s3", "-s3.config", folder / "s3.json"],
        cwd=folder,
        stderr=subprocess.DEVNULL,
    ) as process:

        def make_bucket():
            with suppress(OSError):
                shell = ["weed", "shell", "-master", f"{address}:9333"]
                subprocess.run(shell, input=b"s3.bucket.create -name results", capture_output=True, timeout=60)
                return "results" in fetch(f"http://{address}:8888/buckets/")

        try:
            until(make_bucket, 90, every_s=1)
            yield address, login
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed")
def test_results_go_to_a_bucket_also_when_it_is_away_and_tenants_pin_and_delete(tenant, tmp_path):
    (store := tmp_path / "seaweed").mkdir()

    def all_copied():
        return operator_metric("bucket_waiting_results") == {"": 0} and operator_metric("bucket_reachable") == {"": 1}

    def in_bucket(address, result):
        with suppress(OSError):
            return fetch(
                f"http://{address}:8888/buckets/results/prony/{TEAM}/kept/{result['epoch']}-{result['run']}/manifest.json"
            )

    with seaweed(store) as (address, login):
        keys = f"--from-literal AWS_ACCESS_KEY_ID={login['accessKey']}"
        keys += f" --from-literal AWS_SECRET_ACCESS_KEY={login['secretKey']}"
        kubectl(f"create secret generic bucket -n {HOME} {keys}")
    s3 = ["url=s3://results/prony", f"endpoint=http://{address}:8333", "secretName=bucket", "cacheDays=0"]
    with upgraded(*(f"results.s3.{each}" for each in s3), as_json=f"results.quotas.namespaces.{THRIFTY}=0.000001"):
        for _ in range(2):
            tenant(f"profile --name kept -u {URL} --request-count 40 --concurrency 4 --osl 8")
        newer, older = stored(tenant, "kept")
        apply(job("early", failOn=["ttft.p50>+10%"]))
        early = finished("early")
        assert (early["exitCode"], "may be in the bucket" in early["comparison"]["answer"]) == (3, True)
        assert ("does not answer" in str(platform_check(tenant)), operator_metric("bucket_reachable")) == (
            True,
            {"": 0},
        )
        with seaweed(store):
            until(all_copied, 120, every_s=1)
            until(lambda: in_bucket(address, newer) and in_bucket(address, older), 30, every_s=1)
            tenant(f"pin kept --run {older['run']}")
            until(lambda: '"pinned": true' in in_bucket(address, older), 60, every_s=1)
            records = f"/data/results/{TEAM}/kept/*-{newer['run']}/files/profile_export.jsonl"

            in_operator("rm -r /data/results")  # as with a new volume
            kubectl(f"delete pod -n {HOME} {OPERATOR}")
            await_operator()
            until(lambda: [each["pinned"] for each in stored(tenant, "kept")] == [False, True], 90, every_s=1)
            assert not in_operator(f"ls {records}", check=False)
            tenant(f"results kept --run {newer['run']} -o again")
            assert (
                len(records_in(tenant.folder / "again"))
                == summary_in(tenant.folder / "again")["ledger"]["succeeded"]
                == 40
            )
            apply(job("gated", baseline={"name": "kept", "run": "pinned"}, failOn=["ttft.p50>+1000%"]))
            comparison = finished("gated")["comparison"]
            assert (comparison["run"], comparison["result"] in ("passed", "inconclusive")) == (older["run"], True)
        tenant(f"results kept --run {newer['run']} --summary-only -o brief")
        assert tenant("delete-results kept --all", check=False).returncode == 2
        assert "1 pinned run(s) stay" in tenant("delete-results kept --all --force").stderr
        with seaweed(store):
            until(lambda: in_bucket(address, older) and not in_bucket(address, newer), 90, every_s=1)

        apply(namespace(THRIFTY))
        for name in ("within", "beyond"):
            apply(job(name, THRIFTY))
            now = finished(name, THRIFTY)
        assert (condition(now, "Failed")["reason"], status("within", THRIFTY)["phase"]) == (
            "ResultsQuotaFull",
            "Completed",
        )
        kubectl(f"delete namespace {THRIFTY} --wait=false")
    apply(job("orphan", baseline={"name": "nothing"}))
    assert condition(finished("orphan"), "Failed")["reason"] == "BaselineMissing"
