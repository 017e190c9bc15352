"""Each failure, made for real: the first finding is its cause, and following the fix ends it."""

import json
import re
import shlex
import subprocess

import pytest

from support.cluster import (
    CONTEXT,
    HOME,
    IMAGE,
    SERVING,
    TEAM,
    URL,
    User,
    apply,
    await_established,
    await_status,
    finished,
    get,
    job,
    kubectl,
    namespace,
    offer_gpus,
    pod,
    status,
)
from support.processes import until

PLACE, GPU, SLEEP = "test-failures", "nvidia.com/gpu", ["sleep", "3600"]
needs_pods = pytest.mark.skipif(not IMAGE, reason="no image was named, so no pod can run")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """With a shorter patience than the default."""
    apply(namespace(PLACE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRONY_K8S_WATCHDOG_PENDING_THRESHOLD_SECONDS", "12")
        yield User(tmp_path_factory.mktemp("user"), ["--context", CONTEXT])
    kubectl(f"delete namespace {PLACE} --wait=false")


@pytest.fixture
def node():
    """The node, with four GPUs that exist only for the scheduler."""
    yield (name := offer_gpus(4))
    kubectl(f"delete pods,jobs --all -n {PLACE} --wait=false")
    kubectl(f"taint node {name} dedicated-", check=False)
    kubectl(f"uncordon {name}")
    kubectl(f"label node {name} pool-")
    offer_gpus(None)


def findings(user, flags=""):
    return json.loads(user(f"debug -n {PLACE} -o json {flags}").stdout)["findings"]


def first(user, expected, flags):
    return until(lambda: (found := findings(user, flags)) and found[0]["id"] == expected and found[0], 60, 1)


def all_is_well(user, flags):
    until(lambda: all(each["status"]["phase"] == "Running" for each in get(f"pods -n {PLACE} {flags}")["items"]), 90, 1)
    until(lambda: not findings(user, flags), 60, 1)


def follow(finding, *replacements):
    """Runs the command that the fix ends with."""
    command = finding["fix"].partition("kubectl ")[2]
    for old, new in replacements:
        command = command.replace(old, new)
    kubectl(command)


def made(name, command=SLEEP, spec=None, **container):
    found = pod(name, PLACE, command, **container)
    found["spec"] |= spec or {}
    return found


def thing(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": PLACE}, **fields}


def as_job(name, template, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": template["spec"] | {"restartPolicy": "Never"}}
    return thing("Job", name, "batch/v1", spec={"template": template, **spec})


def claim(name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return thing("PersistentVolumeClaim", name, spec=spec)


def mounting(name, **source):
    return made(name, spec={"volumes": [{"name": "v", **source}]}, volumeMounts=[{"name": "v", "mountPath": "/v"}])


def limited(**limits):
    return {"resources": {"limits": limits}}


@needs_pods
def test_failures_of_pods(user, node):
    hog, fill = ["python3", "-c", "import time; a = b'x' * (80 << 20); time.sleep(3600)"], "head -c 3M /dev/zero >/v/f"
    init = made("setup", ["sh", "-c", "echo password=hunter22 refused; exit 3"])["spec"]["containers"]
    probe = {"livenessProbe": {"tcpSocket": {"port": 1}, "periodSeconds": 1, "failureThreshold": 1}}
    secret = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "llm", "key": "key"}}}]
    full = mounting("evicted", emptyDir={"sizeLimit": "1Mi"})
    full["spec"]["containers"][0]["command"] = ["sh", "-c", f"{fill}; sleep 3600"]
    # By the pod's name: the finding, the pod, and the pod as the fix would have it.
    cases = {
        "registry": ("image_registry_unreachable", made("registry", image="localhost:1/none:1"), made("registry")),
        "never": ("image_not_on_node", made("never", image="localhost/none:1", imagePullPolicy="Never"), made("never")),
        "command": ("command_not_found", made("command", ["/no/such"]), made("command")),
        "crash": ("crash_loop", made("crash", ["sh", "-c", "echo boom; exit 1"]), made("crash")),
        "init": ("crash_loop", made("init", spec={"initContainers": init}), made("init")),
        "oom": ("oom_killed", made("oom", hog, **limited(memory="32Mi")), made("oom", hog, **limited(memory="160Mi"))),
        "probe": ("probe_kills_container", made("probe", **probe), made("probe")),
        "large": ("request_exceeds_nodes", made("large", **limited(**{GPU: 8})), made("large", **limited(**{GPU: 4}))),
        "silent": ("scheduler_silent", made("silent", spec={"schedulerName": "absent"}), made("silent")),
        "slow": (
            "init_container_waiting",
            made("slow", spec={"initContainers": made("wait")["spec"]["containers"]}),
            made("slow"),
        ),
        "evicted": ("evicted", full, mounting("evicted", emptyDir={"sizeLimit": "10Mi"})),
        "secret": ("config_missing", made("secret", env=secret), None),
        "mount": ("volume_not_mounted", mounting("mount", configMap={"name": "settings"}), None),
        "label": ("node_selector_unmatched", made("label", spec={"nodeSelector": {"pool": "h100"}}), None),
        "class": ("storage_class_missing", mounting("class", persistentVolumeClaim={"claimName": "data"}), None),
    }
    apply(claim("data", storageClassName="absent"), *(broken for _, broken, _ in cases.values()))

    def causes():
        found = {name.rpartition("/")[2]: each for each in findings(user)[::-1] for name in each["objects"]}
        return all(found.get(name, {}).get("id") == case[0] for name, case in cases.items()) and found

    found = until(causes, 180, 3)
    assert "init container setup keeps exiting with status 3" in found["init"]["evidence"]
    shown = user(f"debug -n {PLACE} -v -l 'app in (crash,init)'").stdout
    assert ("boom" in shown, "password=<redacted> refused" in shown, "hunter22" in shown) == (True, True, False)
    until(lambda: re.search(r"previous container\)\W+boom", user(f"debug -n {PLACE} -v -l app=crash").stdout), 120, 2)

    follow(found["secret"], ("NAME=", "key="))
    follow(found["mount"])
    follow(found["label"], ("NODE", node))
    assert "standard" in found["class"]["fix"]
    kubectl(f"delete -n {PLACE} pvc/data", *(f"pod/{name}" for name, case in cases.items() if case[2]))
    apply(claim("data", storageClassName="standard"), *(case[2] for case in cases.values() if case[2]))
    all_is_well(user, "")
    assert json.loads(user(f"debug -n {PLACE} -o json").stdout)["healthy"]


@needs_pods
def test_failures_of_room(user, node):
    apply(made("train-0", **limited(**{GPU: 2})))
    all_is_well(user, "-l app=train-0")
    apply(as_job("many", made("many", **limited(**{GPU: 4})), parallelism=50))
    until(lambda: len(first(user, "insufficient_resources", "-l app=many")["objects"]) == 50, 60, 1)
    (finding,) = findings(user, "-l app=many")
    assert f"needs 4 GPUs; the freest node has 2, the rest are held by {PLACE}/train-0" in finding["evidence"]
    failed = json.loads(
        user(f"preflight -n {PLACE} --worker-gpus 1 -w 3 --workers-per-pod 1 -o json", check=False).stdout
    )["checks"]
    assert [(each["name"], each["message"][:12]) for each in failed if each["status"] == "fail"] == [
        ("Node Resources", "Only 2 of 3 ")
    ]
    kubectl(f"delete -n {PLACE} job/many pod/train-0")

    for name, expected, harm in [
        ("tainted", "taint_not_tolerated", f"taint node {node} dedicated=gpu:NoSchedule"),
        ("cordoned", "nodes_unavailable", f"cordon {node}"),
    ]:
        kubectl(harm)
        apply(made(name))
        follow(first(user, expected, f"-l app={name}"))
        all_is_well(user, f"-l app={name}")

    apply(thing("ResourceQuota", "gpus", spec={"hard": {f"requests.{GPU}": 1}}))
    until(lambda: get(f"quota gpus -n {PLACE}")["status"].get("used"))
    apply(as_job("refused", made("refused", **limited(**{GPU: 2}))))
    assert "quota test-failures/gpus has 0 of 1" in first(user, "quota_exceeded", "-l app=refused")["evidence"]
    kubectl(f"patch quota gpus -n {PLACE} -p", json.dumps({"spec": {"hard": {f"requests.{GPU}": "2"}}}))
    until(lambda: get(f"pods -n {PLACE} -l app=refused")["items"], 90, 1)
    all_is_well(user, "-l app=refused")
    kubectl(f"delete quota gpus -n {PLACE}")


def kueue_crd(kind, scope):
    version = {"name": "v1beta2", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "kueue.x-k8s.io", "scope": scope, "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    metadata = {"name": f"{kind.lower()}s.kueue.x-k8s.io", "labels": {"test": "kueue"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec | {"versions": [version]},
    }


def test_pods_that_are_never_made(user):
    unsafe = made("unsafe", image="a", securityContext={"privileged": True})
    queued = as_job("queued", made("queued", image="a"), suspend=True)
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "perf"}
    apply(as_job("unsafe", unsafe), queued)
    assert "violates PodSecurity" in first(user, "admission_refused", "-l app=unsafe")["evidence"]

    apply(
        kueue_crd("Workload", "Namespaced"), kueue_crd("LocalQueue", "Namespaced"), kueue_crd("ClusterQueue", "Cluster")
    )
    try:
        await_established("crd -l test=kueue")
        first(user, "kueue_queue_missing", "-l app=queued")
        version, why = "kueue.x-k8s.io/v1beta2", "insufficient unused quota for nvidia.com/gpu in flavor h100"
        conditions = [{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": why}]
        workload = thing(
            "Workload", "job-queued", version, spec={"queueName": "perf"}, status={"conditions": conditions}
        )
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": "queued",
            "uid": get(f"job queued -n {PLACE}")["metadata"]["uid"],
        }
        workload["metadata"]["ownerReferences"] = [owner]
        apply(
            thing("LocalQueue", "perf", version, spec={"clusterQueue": "all"}),
            thing("ClusterQueue", "all", version),
            workload,
        )
        assert why in first(user, "kueue_not_admitted", "-l app=queued")["evidence"]
        apply(workload | {"status": {"conditions": [{"type": "Admitted", "status": "True"}]}})
        assert findings(user, "-l app=queued") == []
    finally:
        kubectl("delete crd -l test=kueue")
        kubectl(f"delete jobs --all -n {PLACE}")


def checks(user, flags):
    done = user(f"preflight -o json {flags}", check=False)
    outcome = json.loads(done.stdout)
    assert done.returncode == (not outcome["passed"])
    return {each["name"]: each for each in outcome["checks"]}


def failing(found):
    return [name for name, each in found.items() if each["status"] == "fail"]


def test_preflight_sees_quotas_limit_ranges_and_secrets(user):
    assert "Namespace" in failing(checks(user, "-n absent"))
    bounds = {"limits": [{"type": "Container", "max": {"memory": "256Mi"}}]}
    apply(
        thing("ResourceQuota", "cpu", spec={"hard": {"requests.cpu": "1"}}), thing("LimitRange", "small", spec=bounds)
    )
    found = checks(user, f"-n {PLACE} -w 10 --secret absent -e http://u:hunter22@none.{PLACE}.svc:8000")
    kubectl(f"delete quota/cpu limits/small -n {PLACE}")
    assert {"Resource Quotas", "Secrets", "Endpoint Connectivity", "Admission"} <= {*failing(found)}
    assert "maximum is 256Mi" in found["Resource Quotas"]["message"]
    assert "1.225 more of requests.cpu" in str(found["Resource Quotas"]["details"])
    assert (found["JobSet Controller"]["status"], "hunter22" in str(found)) == ("info", False)


def test_preflight_probes_from_inside_and_leaves_nothing(admin, spawn):
    found = checks(admin, f"-n {TEAM} --probe -e {URL}")
    assert {
        found[name]["status"]
        for name in ("Prony Operator", "Image Pull", "DNS Resolution", "Endpoint Connectivity", "Admission")
    } == {"pass"}
    assert failing(checks(admin, f"-n {TEAM} --probe -e http://mock.{SERVING}.svc:1")) == ["Endpoint Connectivity"]
    assert failing(checks(admin, f"-n {TEAM} --probe -i localhost:1/none")) == ["Image Pull"]
    stopped = spawn(admin.command(f"preflight -n {TEAM} --probe -e http://10.96.255.254"), **admin.place)
    until(lambda: get(f"pods -n {TEAM} -l prony.dev/probe")["items"], every_s=0.2)
    stopped.terminate()
    assert stopped.wait(60) == 130
    assert get(f"pods,jobs -n {TEAM} -l prony.dev/probe")["items"] == []


def test_a_tenant_is_told_what_was_not_checked(tenant):
    found = checks(tenant, "")
    assert (failing(found), found["Node Resources"]["status"], found["RBAC Permissions"]["status"]) == (
        [],
        "skip",
        "pass",
    )
    report = json.loads(tenant(f"debug -n {HOME} -o json").stdout)
    assert (report["healthy"], report["not_checked"][0]["what"]) == (False, "pods")
    assert "No problems" not in tenant(f"debug -n {HOME}").stdout


ASK = """
import asyncio, nats, os, sys
async def main():
    bus = await nats.connect(os.environ["PRONY_BUS"], user="services", password=os.environ["PRONY_BUS_PASSWORD"])
    events = await bus.jetstream().subscribe("prony.v1.events.*.*.run.diagnosed", ordered_consumer=True)
    print((await bus.request("prony.v1.diagnosis.debug", sys.argv[1].encode(), 30)).data.decode())
    while sys.argv[2] not in (event := (await events.next_msg(30)).data.decode()):
        pass
    print(event)
asyncio.run(main())
"""


def test_the_watchdog_waits_out_a_shortage_and_all_who_ask_hear_the_same(tenant, admin, node):
    apply(made("holder", **limited(**{GPU: 3})))
    until(lambda: get(f"pod holder -n {PLACE}")["spec"].get("nodeName"))
    apply(job("short", workerPod={"gpus": 2}))
    issue = await_status("short", lambda now: now.get("findings"))["startupIssue"]
    assert (issue["category"], issue["finding"]) == ("SchedulingDelay", "insufficient_resources")
    assert "has 1, the rest are held by pods of other namespaces" in issue["message"]
    asked = shlex.join([ASK, json.dumps({"namespace": TEAM, "job": "short"}), status("short")["jobId"]])
    answer, event = map(
        json.loads, kubectl(f"exec -n {HOME} deploy/prony-diagnosis -- python -c {asked}").stdout.splitlines()
    )
    assert answer["findings"][0] == json.loads(admin(f"debug -n {TEAM} -j short -o json").stdout)["findings"][0]
    assert (answer["not_checked"], event["data"]["finding"]["evidence"]) == ([], issue["message"])
    assert get(f"events -n {TEAM} --field-selector reason=SchedulingDelayed,involvedObject.name=short")["items"]

    line = tenant.command(f"profile --name lost -u {URL} --node-selector pool=none")
    done = subprocess.run(line, capture_output=True, text=True, **tenant.place)
    assert (done.returncode, done.stderr.count("No node has pool=none") >= 2) == (1, True)
    assert status("short")["phase"] == "Pending"  # for longer than the critical threshold, which has failed the other
    kubectl(f"delete pod holder -n {PLACE}")
    assert finished("short")["phase"] == "Completed"
