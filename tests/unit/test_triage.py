"""Each rule, on the least snapshot that shows its cause."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony._output.debug import print_report
from prony_kube.devices import DEVICE_KINDS, holders_in
from prony_kube.objects import format_quantity, parse_selector, quantity, requests_of, selects
from prony_triage.collect import placed_pods
from prony_triage.engine import all_rules, diagnose
from prony_triage.report import report_of
from prony_triage.snapshot import Gap, Scope, Snapshot, Thresholds, hide_other_tenants, masked
from prony_triage.watchdog import watch
from support.devices import claim, device_class, from_template, resource_slice, template, with_claim
from support.processes import ROOT, SHARED

NOW, BEFORE, JUST_NOW = datetime(2026, 1, 1, 1, tzinfo=UTC), "2026-01-01T00:55:00Z", "2026-01-01T00:59:58Z"
GPU = "nvidia.com/gpu"
KINDS = ("Pod", "Node", "Event", "StorageClass", "PersistentVolumeClaim", "ResourceQuota", "Workload", *DEVICE_KINDS)


def thing(kind, name, spec=None, status=None, namespace="team", **metadata):
    place = {} if kind in ("Node", "StorageClass", "ClusterQueue") else {"namespace": namespace}
    metadata = {"name": name, "uid": f"{kind}-{name}", "creationTimestamp": BEFORE, **place, **metadata}
    return {"kind": kind, "metadata": metadata, "spec": spec or {}, "status": status or {}}


def marks(**states):
    """A condition holds, or does not for this reason."""
    return [
        {
            "type": kind,
            "status": str(state is True),
            "message": "" if state is True else state,
            "lastTransitionTime": BEFORE,
        }
        for kind, state in states.items()
    ]


def node(name="n1", gpus=4, labels=None, conditions=None, usable=None, **spec):
    room = {"cpu": "8", "memory": "32Gi", "pods": "110", GPU: str(gpus)}
    status = {
        "capacity": room,
        "allocatable": room | {GPU: str(usable or gpus)},
        "conditions": conditions or marks(Ready=True),
    }
    return thing("Node", name, spec, status, labels=labels or {})


def spec_of(gpus=0, **spec):
    return {
        "containers": [{"name": "main", "image": "llm:1", "resources": {"limits": {"memory": "1Gi", GPU: gpus}}}],
        **spec,
    }


def pod(state=None, last=None, restarts=0, name="p", phase="Running", status=None, metadata=None, **spec):
    own = {"name": "main", "state": state or {"running": {"startedAt": BEFORE}}, "restartCount": restarts}
    own |= {"lastState": {"terminated": {"finishedAt": JUST_NOW, **last}}} if last else {}
    whole = {"phase": phase, "containerStatuses": [own], "conditions": [] if state else marks(Ready=True)}
    return thing("Pod", name, spec_of(**{"nodeName": "n1", **spec}), whole | (status or {}), **(metadata or {}))


def waiting(reason, message="", **more):
    return pod({"waiting": {"reason": reason, "message": message}}, phase="Pending", **more)


def unplaced(said="0/1 nodes are available: 1 Insufficient nvidia.com/gpu.", name="p", **spec):
    return thing(
        "Pod", name, spec_of(**spec), {"phase": "Pending", "conditions": marks(PodScheduled=said) if said else []}
    )


def event(about, reason, message, field=""):
    involved = {"kind": about["kind"], **about["metadata"], "fieldPath": field}
    return thing("Event", reason) | {
        "involvedObject": involved,
        "reason": reason,
        "message": message,
        "type": "Warning",
    }


def told(about, reason, message, field=""):
    return [about, event(about, reason, message, field)]


def job(gpus=0, queue=None):
    labels = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    return thing("Job", "j", {"suspend": bool(queue), "template": {"spec": spec_of(gpus)}}, labels=labels)


def benchmark(phase, **figures):
    metrics = {tag: value if isinstance(value, dict) else {"avg": value} for tag, value in figures.items()}
    return thing(
        "BenchmarkJob", "b", {}, {"phase": phase, "error": "It timed out.", "liveMetrics": {"metrics": metrics}}
    )


def unmet(phase, kind, message):
    conditions = [{"type": kind, "status": "False", "reason": "Any", "message": message}]
    return thing("BenchmarkJob", "b", {}, {"phase": phase, "requestsCompleted": 1, "conditions": conditions})


def snapshot_of(*things, scope=None):
    objects = {kind: [] for kind in KINDS}
    for each in things if any(each["kind"] == "Node" for each in things) else (*things, node()):
        objects.setdefault(each["kind"], []).append(each)
    holders = {"holders": placed_pods(objects["Pod"]), "device_holders": holders_in(objects["ResourceClaim"])}
    return masked(Snapshot(taken_at=NOW, scope=scope or Scope("team"), objects=objects, **holders))


def findings(*things):
    diagnosis = diagnose(snapshot_of(*things))
    assert not diagnosis.gaps
    return diagnosis.findings


CLAIMED = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
UNBOUND = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
CLAIM, FAST = thing("PersistentVolumeClaim", "data", {"storageClassName": "fast"}), thing("StorageClass", "fast")
CREATING, BACK_OFF = waiting("ContainerCreating"), {"waiting": {"reason": "CrashLoopBackOff"}}
LOCAL, QUEUE = thing("LocalQueue", "q", {"clusterQueue": "all"}), thing("ClusterQueue", "all")
WORKLOAD = thing(
    "Workload",
    "job-j",
    {"queueName": "q"},
    {"conditions": marks(QuotaReserved="insufficient unused quota for nvidia.com/gpu in flavor h100, 2 more needed")},
    ownerReferences=[{"kind": "Job", "name": "j", "uid": "Job-j"}],
)
QUOTA = thing("ResourceQuota", "gpus", {}, {"hard": {f"requests.{GPU}": "4"}, "used": {f"requests.{GPU}": "3"}})
INIT = {"initContainerStatuses": [{"name": "fetch", "state": {"running": {"startedAt": BEFORE}}}]}
TAINT = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}
NO_DEVICES = "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable, preemption: no"
CLAIMING = unplaced(NO_DEVICES, **from_template())
DRIVER = [device_class(), resource_slice()]


def failed_job(reason, message):
    failure = {"type": "Failed", "status": "True", "reason": reason, "message": message}
    return thing("Job", "j", {"activeDeadlineSeconds": 60}, {"conditions": [failure]})


# id: what the evidence must name, and the objects
CASES = {
    "kueue_queue_missing": ("LocalQueue typo", [job(queue="typo"), LOCAL]),
    "kueue_queue_inactive": ("stopPolicy is Hold", [job(queue="q"), LOCAL, QUEUE | {"spec": {"stopPolicy": "Hold"}}]),
    "kueue_not_admitted": ("2 more needed", [job(queue="q"), LOCAL, QUEUE, WORKLOAD]),
    "kueue_silent": ("no Workload", [job(queue="q")]),
    "quota_exceeded": ("2 more of requests.nvidia.com/gpu, and the quota team/gpus has 3 of 4", [job(2), QUOTA]),
    "admission_refused": (
        "made: violates PodSecurity",
        told(job(), "FailedCreate", 'Error creating: pods "j-x" is forbidden: violates PodSecurity'),
    ),
    "no_pods": ("the Job controller", [job()]),
    "storage_class_missing": ("StorageClass fast does not", [unplaced(UNBOUND, **CLAIMED), CLAIM]),
    "provisioning_failed": ("disk quota", [FAST, *told(CLAIM, "ProvisioningFailed", "out of disk quota")]),
    "claim_unbound": ("provisioner csi.x", [unplaced(UNBOUND, **CLAIMED), CLAIM, FAST | {"provisioner": "csi.x"}]),
    "job_deadline_exceeded": ("activeDeadlineSeconds of 60", [failed_job("DeadlineExceeded", "Job was active longer")]),
    "job_failed": (
        "backoff limit",
        [failed_job("BackoffLimitExceeded", "Job has reached the specified backoff limit")],
    ),
    "claim_template_missing": ("gpus does not exist", [unplaced("", **from_template()), template("gpu")]),
    "resource_claim_refused": (
        "pod: exceeded quota: q",
        [template(), *told(CLAIMING, "FailedResourceClaimCreation", '"p-gpus-x" is forbidden: exceeded quota: q')],
    ),
    "resource_claim_missing": ("shared does not exist", [unplaced("", **with_claim("shared"))]),
    "device_class_missing": ("DeviceClass typo", [CLAIMING, template(of="typo"), *DRIVER]),
    "devices_not_offered": ("3 × gpu.nvidia.com; the largest node has 2", [CLAIMING, template(count=3), *DRIVER]),
    "devices_in_use": (
        "the freest node has 1, the rest are held by lab/train-0 on n1",
        [CLAIMING, template(count=2), claim("c", "gpu-0", namespace="lab", users=["train-0"]), *DRIVER],
    ),
    "devices_not_allocated": ("where a > b", [CLAIMING, template(where="a > b"), *DRIVER]),
    "devices_not_prepared": ("not registered", told(CREATING, "FailedPrepareDynamicResources", "is not registered")),
    "scheduling_blocked": ("group is short", told(unplaced(""), "Unschedulable", "The pod group is short of 3 pods")),
    "start_blocked": ("cgroup", told(CREATING, "FailedCreatePodContainer", "unable to make the cgroup")),
    "scheduling_gated": ("a/b", [unplaced("", schedulingGates=[{"name": "a/b"}])]),
    "claim_missing": ("data does not exist", [unplaced('persistentvolumeclaim "data" not found', **CLAIMED)]),
    "waiting_for_claim": (
        "data",
        [
            unplaced(UNBOUND, **CLAIMED),
            FAST,
            thing("PersistentVolumeClaim", "data", CLAIM["spec"], creationTimestamp=JUST_NOW),
        ],
    ),
    "node_selector_unmatched": (
        "gpu=h100; the nodes' values are a100",
        [unplaced(nodeSelector={"gpu": "h100"}), node(labels={"gpu": "a100"})],
    ),
    "request_exceeds_nodes": ("8 GPUs (nvidia.com/gpu); the largest node has 4", [unplaced(gpus=8)]),
    "nodes_unavailable": ("n1, which could take the pod, is cordoned", [unplaced(gpus=1), node(unschedulable=True)]),
    "taint_not_tolerated": ("dedicated=gpu:NoSchedule", [unplaced(gpus=1), node(taints=[TAINT]), node("cpu", 0)]),
    "insufficient_resources": (
        "needs 4 GPUs; the freest node has 2, the rest are held by team/train-0",
        [unplaced(gpus=4), node(), node("n2"), pod(name="train-0", gpus=2), pod(name="big", gpus=3, nodeName="n2")],
    ),
    "volume_affinity_conflict": ("tied", [unplaced("1 node(s) had volume node affinity conflict")]),
    "unschedulable": ("anti-affinity", [unplaced("1 node(s) didn't match pod anti-affinity rules. preemption: no")]),
    "scheduler_silent": ("kai-scheduler", [unplaced("", schedulerName="kai-scheduler")]),
    "image_name_invalid": ("llm:1", [waiting("InvalidImageName")]),
    "image_not_on_node": ("Never", [waiting("ErrImageNeverPull")]),
    "image_pull_denied": (
        "401",
        told(
            waiting("ImagePullBackOff", 'Back-off pulling image "llm:1"'),
            "Failed",
            'Failed to pull image "llm:1": 401 Unauthorized',
        ),
    ),
    "image_not_found": ("not found", [waiting("ErrImagePull", "llm:1: not found")]),
    "image_registry_unreachable": ("refused", [waiting("ErrImagePull", "dial tcp: connection refused")]),
    "image_pull_failed": ("no space", [waiting("ErrImagePull", "no space left")]),
    "config_missing": (
        "no key token",
        [waiting("CreateContainerConfigError", "couldn't find key token in Secret team/hf")],
    ),
    "command_not_found": ("cannot run vllm", [waiting("RunContainerError", 'exec: "vllm": executable file not found')]),
    "container_not_created": (
        "as root",
        [waiting("CreateContainerConfigError", "has runAsNonRoot and will run as root")],
    ),
    "oom_killed": ("limit of 1Gi", [pod(BACK_OFF, {"reason": "OOMKilled", "exitCode": 137}, 3)]),
    "probe_kills_container": (
        "Liveness probe failed",
        told(pod(BACK_OFF, {"exitCode": 137}, 3), "Unhealthy", "Liveness probe failed: 503", "spec.containers{main}"),
    ),
    "crash_loop": ("status 139 (SIGSEGV)", [pod({"running": {"startedAt": JUST_NOW}}, {"exitCode": 139}, 2)]),
    "container_failed": ("status 3", [pod({"terminated": {"exitCode": 3}}, phase="Failed")]),
    "container_restarts": ("4 restarts", [pod(None, {"exitCode": 1}, 4)]),
    "evicted": (
        "low on",
        [
            pod(
                {"terminated": {"exitCode": 137}},
                phase="Failed",
                status={"reason": "Evicted", "message": "low on resource: memory"},
            )
        ],
    ),
    "disrupted": (
        "Preempted",
        [
            pod(
                phase="Failed",
                status={"conditions": [{"type": "DisruptionTarget", "status": "True", "message": "Preempted"}]},
            )
        ],
    ),
    "pod_rejected": (
        "healthy devices",
        [pod(phase="Failed", status={"reason": "UnexpectedAdmissionError", "message": "no healthy devices"})],
    ),
    "stuck_terminating": ("a/b", [pod(metadata={"deletionTimestamp": BEFORE, "finalizers": ["a/b"]})]),
    "volume_not_mounted": ("ConfigMap conf", told(CREATING, "FailedMount", 'SetUp failed: configmap "conf" not found')),
    "sandbox_failed": (
        "nvidia",
        told(CREATING, "FailedCreatePodSandBox", 'desc = no runtime for "nvidia" is configured'),
    ),
    "node_lost": ("stopped posting", [CREATING, node(conditions=marks(Ready="Kubelet stopped posting"))]),
    "init_container_waiting": ("init container fetch", [waiting("PodInitializing", status=INIT)]),
    "image_still_pulling": ("llm:1", told(CREATING, "Pulling", 'Pulling image "llm:1"')),
    "not_started": (
        "the Secret certs",
        [waiting("ContainerCreating", volumes=[{"name": "v", "secret": {"secretName": "certs"}}])],
    ),
    "not_ready": ("readinessProbe", [pod(status={"conditions": marks(Ready="unready")})]),
    "benchmark_failed": ("timed out", [benchmark("Failed")]),
    "results_not_stored": ("is full", [unmet("Running", "RoomForResults", "The volume is full.")]),
    "awaits_admission": ("the quota", [unmet("Queued", "Admitted", "It waits for the quota.")]),
    "high_error_rate": ("6 of 100", [benchmark("Running", request_count=94, error_request_count=6)]),
    "high_latency": ("11 times", [benchmark("Running", request_count=9, request_latency={"avg": 10, "p99": 110})]),
    "stalled_pending": ("60 s", [benchmark("Pending")]),
    "stalled_running": ("30 s", [benchmark("Running")]),
    "node_not_ready": ("PLEG", [pod(), node(conditions=marks(Ready="PLEG is not healthy"))]),
    "node_gpu_fault": ("None", [pod(), node(conditions=marks(Ready=True, GpuFault=True))]),
    "node_pressure": ("DiskPressure", [pod(), node(conditions=marks(Ready=True, DiskPressure=True))]),
    "node_gpus_unhealthy": ("3 of its 4", [pod(), node(usable=3)]),
}


@pytest.mark.parametrize("name", [each.id for each in all_rules()])
def test_every_rule_names_its_cause_first_and_is_documented(name):
    words, things = CASES[name]
    first = findings(*things)[0]
    assert (first.id, words in first.evidence, bool(first.fix)) == (name, True, True), first.evidence
    assert f"| `{name}` |" in (ROOT / "docs" / "troubleshooting.md").read_text()


@pytest.mark.parametrize(
    "things",
    [
        [pod()],
        [pod({"terminated": {"exitCode": 0}}, phase="Succeeded")],
        [pod(None, {"exitCode": 1, "finishedAt": "2025-12-01T00:00:00Z"}, 9)],
        [waiting("ContainerCreating", metadata={"creationTimestamp": JUST_NOW})],
        [pod(), event(pod(), "FailedMount", 'secret "since-made" not found')],
        [CLAIM, FAST | {"volumeBindingMode": "WaitForFirstConsumer"}],
        [job(2) | {"status": {"active": 1}}, QUOTA, event(job(), "FailedCreate", "exceeded quota: gpus")],
        [job() | {"spec": {"suspend": True}}],
        [pod(), node(), node("elsewhere", conditions=marks(Ready="down"))],
        [benchmark("Running", request_count=95, error_request_count=5, request_latency={"avg": 10, "p99": 100})],
        [
            job() | {"status": {"conditions": marks(Complete=True)}},
            pod({"terminated": {"exitCode": 1}}, phase="Failed", metadata={"ownerReferences": [{"name": "j"}]}),
        ],
    ],
)
def test_what_is_well_has_no_finding(things):
    assert findings(*things) == []


def test_a_jobs_failed_pod_is_its_only_finding():
    owned = {"ownerReferences": [{"kind": "Job", "name": "j", "uid": "Job-j"}]}
    failed = pod({"terminated": {"exitCode": 3}}, phase="Failed", metadata=owned)
    assert [each.id for each in findings(failed_job("BackoffLimitExceeded", ""), failed)] == ["container_failed"]


@pytest.mark.parametrize(
    "things",
    [
        told(job(), "Refused", "the stated cause"),
        told(job(queue="q"), "FailedCreateWorkload", "the stated cause"),
        [FAST, *told(CLAIM, "ClaimMisbound", "the stated cause")],
        told(pod(metadata={"deletionTimestamp": BEFORE}), "FailedKillPod", "the stated cause"),
        [unplaced("") | {"status": {"conditions": marks(PodBound="the stated cause")}}],
    ],
)
def test_what_an_event_or_a_condition_states_comes_before_a_guess(things):
    assert "the stated cause" in findings(*things)[0].evidence


def test_a_warning_from_before_the_pod_was_placed_is_not_blamed():
    assert [each.id for each in findings(*told(CREATING, "FailedScheduling", "no room"))] == ["not_started"]


OF_THE_JOB_SET = {"ownerReferences": [{"kind": "JobSet", "name": "s", "uid": "JobSet-s", "controller": True}]}


@pytest.mark.parametrize(
    ("queue", "expected"), [("typo", "kueue_queue_missing"), ("", "kueue_queue_missing"), ("q", "kueue_not_admitted")]
)
def test_the_watchdog_finds_an_unlabelled_jobs_workload_through_its_owner(queue, expected):
    workload = thing("Workload", "jobset-s", {"queueName": queue}, WORKLOAD["status"], **OF_THE_JOB_SET)
    cached = snapshot_of(workload, LOCAL, QUEUE)

    def blocker(**spec):
        own = {"Pod": [], "Job": [thing("Job", "s-workers-0", spec, {"active": 1}, **OF_THE_JOB_SET)]}
        return watch(own, cached, None, Thresholds(), NOW).blocker

    assert (blocker(suspend=True).id, blocker(suspend=True).reason) == (expected, "Queued")
    assert blocker(suspend=False) is None


def test_a_job_set_and_its_jobs_share_one_finding():
    job_set = thing("JobSet", "s", {"suspend": True}, labels={"kueue.x-k8s.io/queue-name": "typo"})
    [found] = findings(job_set, thing("Job", "s-0", {"suspend": True}, **OF_THE_JOB_SET), LOCAL)
    assert (found.id, len(found.objects)) == ("kueue_queue_missing", 2)


def test_the_taint_is_blamed_when_only_a_tainted_node_has_the_claimed_devices():
    found = findings(CLAIMING, template(), *DRIVER, node(taints=[TAINT]), node("cpu", 0))
    assert [each.id for each in found] == ["taint_not_tolerated"]


def test_gpus_that_a_device_class_offers_as_a_resource_are_counted():
    things = [unplaced(gpus=2), node(gpus=0), resource_slice(), claim("c", "gpu-0", users=["train-0"])]
    [found] = findings(*things, device_class(extendedResourceName=GPU))
    assert "the freest node has 1, the rest are held by team/train-0" in found.evidence
    assert "only to ResourceClaims" in findings(*things, device_class())[0].evidence


def test_a_missing_template_is_known_from_its_event_where_templates_were_not_read():
    waits, failure = told(unplaced("", **from_template()), "FailedResourceClaimCreation", 'template "gpus" not found')
    snapshot = Snapshot(taken_at=NOW, objects={"Pod": [waits], "Event": [failure]})
    assert [each.id for each in diagnose(snapshot).findings] == ["claim_template_missing"]


def test_a_tenant_does_not_learn_who_holds_the_devices():
    snapshot = snapshot_of(*CASES["devices_in_use"][1])
    hide_other_tenants(snapshot, "team")
    assert "held by pods of other namespaces" in diagnose(snapshot).findings[0].evidence


def test_a_list_that_is_cut_is_also_given_whole_but_without_other_tenants():
    holders = [pod(name=f"train-{n}", gpus=1, metadata={"namespace": "lab"}) for n in range(6)]
    snapshot = snapshot_of(unplaced(gpus=1), node(gpus=6), *holders)
    [found] = diagnose(snapshot).findings
    assert "lab/train-2 and 3 more on n1" in found.evidence
    assert re.findall(r"train-(\d)", found.unabridged) == list("012345")
    hide_other_tenants(snapshot, "team")
    [hidden] = diagnose(snapshot).findings
    assert (hidden.unabridged, hidden.fix) == ("", "Wait for pods of other namespaces to end; or add a node.")


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        ({"unschedulable": True}, "cordoned"),
        ({"conditions": marks(Ready="It is down.")}, "NotReady"),
        ({"conditions": marks(Ready=True, GpuFault=True)}, "GpuFault"),
    ],
)
def test_no_gpu_is_free_on_a_node_that_has_a_problem(state, problem, capsys):
    report = report_of(snapshot_of(unplaced(gpus=8), node(), node("n2", **state)))
    assert [(row.gpu.free, row.problems) for row in report.nodes] == [(4, []), (0, [problem])]
    print_report(report)
    assert f" 0 ({problem})" in capsys.readouterr().out


def test_fifty_pods_with_one_cause_are_one_finding():
    found = findings(
        *(unplaced(name=f"p{n}", gpus=8) for n in range(50)), unplaced(name="other", nodeSelector={"a": "b"})
    )
    assert [(each.id, len(each.objects)) for each in found] == [
        ("request_exceeds_nodes", 50),
        ("node_selector_unmatched", 1),
    ]


def test_an_event_that_was_recorded_twice_is_one_row():
    events = [event(unplaced(), "FailedScheduling", words) | {"count": 2} for words in ("No room", "No room", "Taint")]
    rows = report_of(Snapshot(taken_at=NOW, objects={"Event": events})).events
    assert {row.message: row.count for row in rows} == {"No room": 4, "Taint": 2}


def test_what_was_not_read_is_neither_blamed_nor_called_healthy():
    objects = {"Pod": [unplaced(gpus=4), unplaced(UNBOUND, "q", **CLAIMED)]}
    report = report_of(Snapshot(taken_at=NOW, objects=objects))
    assert [each.id for each in report.findings] == ["insufficient_resources", "waiting_for_claim"]
    assert "not checked" in report.findings[0].evidence
    assert not report_of(Snapshot(taken_at=NOW, gaps=[Gap("pods", "Forbidden")])).healthy


def test_a_missing_storage_class_is_known_from_its_event_where_classes_were_not_read():
    failure = event(CLAIM, "ProvisioningFailed", 'storageclass.storage.k8s.io "fast" not found')
    snapshot = Snapshot(taken_at=NOW, objects={"PersistentVolumeClaim": [CLAIM], "Event": [failure]})
    assert [each.id for each in diagnose(snapshot).findings] == ["storage_class_missing"]


def test_a_rule_that_cannot_read_an_object_is_a_gap():
    diagnosis = diagnose(snapshot_of(pod(None, {"exitCode": 1, "finishedAt": "never"}, 5)))
    assert [gap.what for gap in diagnosis.gaps] == ["the rule container_restarts"]


CAPTURES = {
    "healthy": None,
    "crash-loop-back-off": "crash_loop",
    "create-container-config-error": "config_missing",
    **dict.fromkeys(["err-image-pull", "image-pull-back-off"], "image_registry_unreachable"),
    **dict.fromkeys(["oom-killed", "oom-killed-restarting"], "oom_killed"),
    **dict.fromkeys(["start-error", "run-container-error"], "command_not_found"),
    **dict.fromkeys(["unschedulable-cpu", "unschedulable-gpu"], "insufficient_resources"),
    "unschedulable-node-selector": "node_selector_unmatched",
    "unschedulable-taint": "taint_not_tolerated",
    "unschedulable-unbound-pvc": "waiting_for_claim",
}


@pytest.mark.skipif(not (SHARED / "pod-states").exists(), reason="the captures are not here")
@pytest.mark.parametrize(("folder", "expected"), CAPTURES.items())
def test_captured_pods(folder, expected):
    captured, events = (
        json.loads((SHARED / "pod-states" / folder / f"{name}.json").read_text()) for name in ("pod", "events")
    )
    objects = {"Pod": [captured], "Event": events["items"] if isinstance(events, dict) else events}
    found = diagnose(masked(Snapshot(taken_at=datetime.now(UTC), objects=objects))).findings
    assert [each.id for each in found] == [expected] * bool(expected)


def test_requests_are_counted_as_the_scheduler_does():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    spec = {"initContainers": [asks("1", restartPolicy="Always"), asks("3")], "containers": [asks("500m")] * 2}
    assert requests_of(spec | {"overhead": {"cpu": "250m"}})["cpu"] == 4250
    assert requests_of(spec | {"containers": [asks(2), asks("2e0")]})["cpu"] == 5000


@given(st.integers(1, 1023), st.sampled_from(["", "Ki", "Mi", "Gi", "Ti"]))
def test_a_quantity_is_written_as_it_was_read(number, unit):
    assert format_quantity("memory", quantity(f"{number}{unit}")) == f"{number}{unit}"


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("a=1,b==2", True),
        ("a!=1", False),
        ("c!=1", True),
        ("a in (0, 1), !c", True),
        ("b notin (2)", False),
        ("c", False),
    ],
)
def test_selectors(selector, matches):
    assert selects(parse_selector(selector), {"metadata": {"labels": {"a": "1", "b": "2"}}}) == matches


def test_the_docs_list_no_finding_that_is_gone():
    listed = re.findall(r"^\| `([a-z_]+)` \|", (ROOT / "docs" / "troubleshooting.md").read_text(), re.M)
    assert sorted(listed) == sorted(each.id for each in all_rules())
