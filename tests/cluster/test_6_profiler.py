"""A CUDAExperiment's whole life, with a stand-in for ncu and GPUs that only the scheduler sees."""

import json

import pytest
import yaml

from support.cluster import HOME, IMAGE, PRIVILEGED, RUNNER_IMAGE, TEAM, apply, await_status, get, kubectl, offer_gpus
from support.processes import fetch, until

pytestmark = pytest.mark.skipif(not RUNNER_IMAGE, reason="no runner image was named")
CHILDREN = "jobs,pods,configmaps,workloadprofiles,serviceaccounts,roles,rolebindings"
PROGRAM = "import os, ssl; print('Test PASSED', os.path.exists('/var/run/secrets/kubernetes.io'))"
LISTEN = """
import asyncio, nats, os
async def main():
    bus = await nats.connect(os.environ["PRONY_BUS"], user="services", password=os.environ["PRONY_BUS_PASSWORD"])
    events = await bus.jetstream().subscribe("prony.v1.events.test-privileged.*.profile.*", ordered_consumer=True)
    while True:
        print((await events.next_msg(2)).data.decode())
try:
    asyncio.run(main())
except TimeoutError:
    pass
"""


@pytest.fixture(scope="module", autouse=True)
def gpus(platform):
    runtime = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "test-gpu"},
        "handler": "runc",
    }
    apply(runtime, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": PRIVILEGED}})
    offer_gpus(4)
    yield
    offer_gpus(None)
    kubectl(f"delete cudaexperiments --all -n {TEAM}")
    kubectl(f"delete runtimeclass/test-gpu namespace/{PRIVILEGED} --wait=false")


def experiment(name, place=TEAM, env=None, **spec):
    given = {"image": IMAGE, "command": ["python3", "-c"], "arguments": [PROGRAM], "runtimeClassName": "test-gpu"}
    given |= {"profilingEnabled": True, "env": [{"name": key, "value": value} for key, value in (env or {}).items()]}
    metadata = {"name": name, "namespace": place}
    return {"apiVersion": "prony.dev/v1alpha1", "kind": "CUDAExperiment", "metadata": metadata, "spec": given | spec}


def ended(name, place=TEAM, attempts=1):
    def is_over(now):
        return now.get("phase") in ("Completed", "Failed") and now["attempts"] == attempts

    return await_status(name, is_over, place, "cudaexperiment")


def uid(what, place=PRIVILEGED):
    return kubectl(f"get {what} -n {place} -o jsonpath={{.metadata.uid}}", check=False).stdout


def test_the_pipeline_with_its_controller_deleted_at_every_step(admin):
    wanted = experiment("add", PRIVILEGED, {"NEEDS_SYS_ADMIN": "1", "KERNELS": "3000"}, replicas=2, gpuRequired=2)
    apply(wanted)
    first = {}
    for child in ("cm/add-profile-summary", "job/add-profiling", "wlp/add-profile", "job/add-execution"):
        first[child] = until(lambda child=child: uid(child), 90)
        kubectl(f"delete pod -n {HOME} -l app.kubernetes.io/component=profiler --force")
    assert ended("add", PRIVILEGED)["boundType"] == "memory-bound"

    status = get(f"wlp add-profile -n {PRIVILEGED}")["status"]
    with admin.dashboard() as url:
        shown = json.loads(fetch(f"{url}api/v1/profiles/add-profile?namespace={PRIVILEGED}"))["profile"]
    assert (shown["metrics"]["smThroughput"], shown["kernels"][0]["name"]) == (12.5, status["kernels"][0]["name"])
    assert [status["metrics"][key] for key in ("smThroughput", "l2Throughput", "achievedOccupancy")] == [
        "12.50",
        "30.25",
        "78.00",
    ]
    summary = json.loads(get(f"cm add-profile-summary -n {PRIVILEGED}")["data"]["summary.json"])
    assert (summary["launches"], len(summary["kernels"]) < 3000) == (3000, True)
    log = kubectl(f"logs job/add-profiling -n {PRIVILEGED}").stdout
    assert all(said in log for said in ("Version 0", 'Profiling "python3"', "Test PASSED False", "sm__throughput"))
    execution = get(f"job add-execution -n {PRIVILEGED}")
    pod = execution["spec"]["template"]["spec"]
    assert (execution["metadata"]["labels"]["prony.dev/bound-type"], execution["status"]["succeeded"]) == (
        "memory-bound",
        2,
    )
    assert (pod["runtimeClassName"], pod["containers"][0]["resources"]["limits"]) == (
        "test-gpu",
        {"nvidia.com/gpu": "2"},
    )

    profiling = get(f"job add-profiling -n {PRIVILEGED}")["spec"]["template"]["spec"]
    containers = profiling["initContainers"] + profiling["containers"] + pod["containers"]
    assert [("SYS_ADMIN" in str(each["securityContext"]), "api-access" in str(each)) for each in containers] == [
        (0, 0),
        (1, 0),
        (0, 1),
        (0, 0),
    ]
    account = f"-n {PRIVILEGED} --as system:serviceaccount:{PRIVILEGED}:{profiling['serviceAccountName']}"
    asked = ("patch cm/add-profile-summary", "patch cm/other", "get cm/add-profile-summary", "create cm")
    assert [kubectl(f"auth can-i {each} {account}", check=False).stdout.strip() for each in asked] == [
        "yes",
        "no",
        "no",
        "no",
    ]

    apply(wanted)
    kubectl(f"annotate cudax add -n {PRIVILEGED} touched=yes")
    heard = kubectl(f"exec -n {HOME} deploy/prony-diagnosis -- python -c", LISTEN).stdout.splitlines()
    assert [json.loads(line)["data"]["bound_type"] for line in heard] == ["memory-bound"]
    assert first == {child: uid(child) for child in first}

    apply(experiment("add", PRIVILEGED, {"COMPUTE": "95.00"}))
    assert ended("add", PRIVILEGED, attempts=2)["boundType"] == "compute-bound"
    assert not {*first.values()} & {uid(child) for child in first}
    kubectl(f"delete cudax add -n {PRIVILEGED}")
    until(lambda: not get(f"{CHILDREN} -n {PRIVILEGED} -l prony.dev/experiment")["items"], 90, 0.5)


def test_a_tenant_submits_follows_and_is_told_each_cause(tenant):
    kubectl(f"create configmap taken-profile-summary -n {TEAM}")
    apply(
        experiment("denied", env={"NEEDS_SYS_ADMIN": "1"}, gpuRequired=0),
        experiment("plain", profilingEnabled=False),
        experiment("crashes", profilingEnabled=False, arguments=["exit(3)"]),
        experiment("pulls", image="localhost:1/none"),
        experiment("taken"),
    )
    (tenant.folder / "e.yaml").write_text(
        yaml.safe_dump(experiment("filed") | {"apiVersion": "gpu.scheduler.io/v1alpha1"})
    )
    assert "The workload is memory-bound" in tenant("experiment -f e.yaml").stdout
    assert json.loads(tenant("experiment filed -o json").stdout)["launches"] == 2
    denied = tenant("experiment denied", check=False)
    assert (denied.returncode, "profiler.sysAdminNamespaces" in denied.stderr) == (1, True)
    assert (ended("plain")["phase"], uid("job/plain-profiling", TEAM)) == ("Completed", "")
    assert "exited with status 3" in ended("crashes")["error"]
    assert "localhost:1/none cannot be pulled" in ended("pulls")["error"]
    assert "is not this experiment's" in str(get(f"cudax taken -n {TEAM}")["status"]["conditions"])
    assert not get(f"roles -n {TEAM} -l prony.dev/experiment=taken")["items"]
    kubectl(f"delete wlp filed-profile -n {TEAM}")
    assert ended("filed", attempts=2)["phase"] == "Completed"
