"""The operator's decisions: a benchmark and what is seen of it in, its next status and the next step out."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prony_kube.controller import Report
from prony_kube.names import CONTROLLER, ROLE_LABEL, WORKERS, Json
from prony_kube.resources import Ending, Resource, Spec, Status, Workers
from prony_kube.sizing import size_of
from prony_kube.store import Manifest
from prony_scheduler.kube.render import queue_of
from prony_scheduler.kube.settings import Settings
from prony_scheduler.kube.status import Draft
from prony_scheduler.kube.tenancy import is_privileged, refusals
from prony_triage.snapshot import Snapshot
from prony_triage.watchdog import watch

RECHECK_S = 5
SILENCE_LIMIT_S = 180
STOPPING_SILENCE_LIMIT_S = 15
STOP_LIMIT_S = 180
UPLOAD_LIMIT_S = 3600
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


class Creation(NamedTuple):
    """How the making of the children went. A refusal that is not `final` may pass."""

    job_set: bool = False
    refusal: str = ""
    final: bool = False


class Heard(NamedTuple):
    """From the controller pod, or about the attempts to hear it."""

    report: Report | None = None
    silent_s: float = 0
    trouble: str = ""
    awaits_uploads: bool = False


class Seen(NamedTuple):
    jobs: tuple[Json, ...] = ()
    pods: tuple[Json, ...] = ()
    heard: Heard = Heard()
    stored: Manifest | None = None
    creation: Creation | None = None
    snapshot: Snapshot | None = None


class Follow(NamedTuple):
    """With `give_up`, the results are built from the copy of the log, and that is the reason."""

    address: str
    stop: bool = False
    give_up: str = ""


class Decision(NamedTuple):
    """`create` and `remove` come before the status is written, and `follow` after."""

    status: Status
    create: bool = False
    remove: bool = False
    follow: Follow | None = None
    recheck_s: float | None = None


def _in_role(objects: tuple[Json, ...], role: str) -> list[Json]:
    present = (each for each in objects if not each["metadata"].get("deletionTimestamp"))
    return [each for each in present if each["metadata"]["labels"].get(ROLE_LABEL) == role]


def _is_up(pod: Json) -> bool:
    containers = pod.get("status", {}).get("containerStatuses", [])
    return bool(containers and pod["status"].get("podIP")) and all("running" in each["state"] for each in containers)


def _after_the_end(draft: Draft, spec: Spec, seen: Seen, now: datetime) -> Decision:
    status = draft.status
    reason = status.ending and status.ending.reason
    # A controller that does not answer may still be sending load.
    at_once = reason in ("Cancelled", "ControllerSilent") or spec.cancel
    if status.phase in ("Failed", "PartiallyFailed") and spec.keep_failed_pods and not at_once:
        return Decision(status)
    ttl = 0 if at_once or reason in ("JobTimeout", "ControllerLost") else spec.ttl_seconds_after_finished
    if status.holds("PodsRemoved") or not any(each.type == "ResourcesCreated" for each in status.conditions):
        return Decision(status, remove=any(not job["metadata"].get("deletionTimestamp") for job in seen.jobs))
    if (left := ((status.completion_time or now) + timedelta(seconds=ttl) - now).total_seconds()) > 0:
        return Decision(status, recheck_s=left)
    draft.mark("PodsRemoved", True, "PodsRemoved")
    return Decision(status, remove=True)


def _watch_pods(draft: Draft, resource: Resource, spec: Spec, seen: Seen, settings: Settings, now: datetime) -> bool:
    """Whether all the workers are up."""
    status = draft.status
    size = size_of(spec)
    workers = _in_role(seen.pods, WORKERS)
    indices = [str(pod["metadata"].get("annotations", {}).get(INDEX_LABEL)) for pod in workers if _is_up(pod)]
    up = {int(index) for index in indices if index.isdecimal() and int(index) < size.pods}
    report = seen.heard.report
    if not (report and report.stage == "finished") and not any(
        p["status"].get("phase") == "Succeeded" for p in workers
    ):
        status.workers = Workers(sum(map(size.in_pod, up)), size.workers, len(up), size.pods)
    own = {"Pod": list(seen.pods), "Job": list(seen.jobs), resource.kind: [msgspec.to_builtins(resource)]}
    issue, blocker, findings = watch(
        own, seen.snapshot, status.startup_issue, settings.thresholds, now.replace(microsecond=0)
    )
    # Once the load runs, it deals with missing workers itself.
    controllers = [pod["metadata"]["name"] for pod in _in_role(seen.pods, CONTROLLER)]
    if issue and blocker and status.requests_completed is not None and issue.pod_name not in controllers:
        if issue.terminal_after_threshold:
            findings.append(blocker)
        issue = None
    if (
        issue
        and blocker
        and (now - issue.first_observed_time).total_seconds() >= settings.thresholds.pending_threshold_seconds
    ):
        issue = replace(issue, warning_emitted=True)
        findings = [blocker, *findings]
    status.startup_issue = issue
    for finding in findings:
        if all(finding.id != each.id for each in status.findings):
            status.findings = [*status.findings, finding]
    if issue:
        reason = "PodStartupBlocked" if issue.terminal_after_threshold else "SchedulingDelayed"
        words = ": ".join(filter(None, [issue.pod_name, issue.reason, f"{issue.message} {issue.fix}"]))
        draft.mark("WorkersReady", False, "Queued" if status.phase == "Queued" else reason, words)
    elif len(up) == size.pods:
        draft.mark("WorkersReady", True, "WorkersReady")
    elif status.phase == "Queued":
        draft.mark("WorkersReady", False, "Queued", f"Waiting for Kueue's queue {queue_of(spec, settings)}.")
    elif not status.controller_pod_uid:
        hint = "The JobSet has made no Jobs yet; is its controller running?"
        stuck = (
            status.job_set_name and not seen.jobs and (now - (status.start_time or now)).total_seconds() > 2 * RECHECK_S
        )
        draft.mark("WorkersReady", False, "PodsStarting", hint if stuck else "")
    return len(up) == size.pods


def _reason_to_end(status: Status, spec: Spec, seen: Seen, settings: Settings, now: datetime) -> tuple[str, str] | None:
    age = (now - (status.start_time or now)).total_seconds()
    issue = status.startup_issue
    if spec.cancel:
        return "Cancelled", "It was cancelled."
    if 0 < spec.timeout_seconds <= age:
        return (
            "JobTimeout",
            f"It timed out after {spec.timeout_seconds:g} s. Raise spec.timeoutSeconds, or set it to 0.",
        )
    if issue and issue.terminal_after_threshold:  # noqa: SIM102
        if (now - issue.first_observed_time).total_seconds() >= settings.watchdog_pending_critical_threshold_seconds:
            return (
                "PodStartupBlocked",
                f"The pod {issue.pod_name} cannot start: {issue.reason}: {issue.message} {issue.fix}",
            )
    for job in seen.jobs:
        for condition in job.get("status", {}).get("conditions", []):
            if condition["type"] == "Failed" and condition["status"] == "True":
                return "PodsFailed", f"The Job {job['metadata']['name']} failed: {condition.get('message', '')}"
    if seen.heard.awaits_uploads and age > UPLOAD_LIMIT_S:
        return "UploadMissing", "The files in spec.uploads did not arrive in an hour. Submit it with prony kube."
    return None


def _follow(draft: Draft, seen: Seen, controllers: list[Json], now: datetime) -> Follow:
    status = draft.status
    heard = seen.heard
    pod = next((pod for pod in controllers if pod["metadata"]["uid"] == status.controller_pod_uid), None)
    lost = None
    if not pod or pod["status"].get("phase") != "Running":
        lost = "ControllerLost", "The controller pod was deleted or evicted."
    elif status.ending and heard.report and not heard.report.run and heard.report.stage != "finished":
        lost = status.ending.reason, status.ending.message  # no load has begun, so there is nothing to wait for
    elif heard.silent_s > (STOPPING_SILENCE_LIMIT_S if status.ending else SILENCE_LIMIT_S):
        cause = f"The operator cannot reach the controller pod ({heard.trouble})."
        lost = "ControllerSilent", f"{cause} Does a NetworkPolicy keep it from port 9090?"
    elif status.ending and (now - status.ending.since).total_seconds() > STOP_LIMIT_S:
        storing = heard.report and heard.report.stage == "finished" and not heard.trouble
        lost = None if storing else ("ControllerSilent", "Its controller did not hand in its results.")
    if lost and not status.ending:
        status.ending = Ending(*lost, now.replace(microsecond=0))
    if heard.awaits_uploads:
        status.sub_phase = "uploading"
    if heard.trouble and heard.report and heard.report.stage == "finished":
        draft.mark("ResultsAvailable", False, "ResultsFailed", heard.trouble)
    address = pod["status"].get("podIP", "") if pod else ""
    return Follow(address, stop=bool(status.ending), give_up=lost[1] if lost else "")


def _create(draft: Draft, creation: Creation | None, name: str) -> Decision | None:
    if not creation:
        return Decision(draft.status, create=True)
    draft.status.job_set_name = name if creation.job_set else None
    if not creation.refusal:
        draft.mark("ResourcesCreated", True, "ResourcesCreated")
        return None
    draft.mark("ResourcesCreated", False, "ResourcesFailed", creation.refusal)
    if creation.final:
        draft.finish("Failed", "ResourcesFailed", creation.refusal, exit_code=2)
    return Decision(draft.status, recheck_s=None if creation.final else 3 * RECHECK_S)


def refuse(resource: Resource, why: str, now: datetime) -> Decision:
    draft = Draft(resource, now)
    if not draft.status.finished:
        draft.mark("ConfigValid", False, "SpecInvalid", why)
        draft.finish("Failed", "SpecInvalid", why, exit_code=2)
    return Decision(draft.status)


def decide(resource: Resource, spec: Spec, seen: Seen, settings: Settings, now: datetime) -> Decision:
    draft = Draft(resource, now)
    namespace = resource.metadata.namespace
    status = draft.status
    if status.finished:
        return _after_the_end(draft, spec, seen, now)
    status.operator = settings.identity
    if seen.stored:
        draft.conclude(seen.stored)
        return Decision(status)
    begun = bool(status.controller_pod_uid)
    created = status.holds("ResourcesCreated")
    queued = queue_of(spec, settings) and (len(seen.jobs) < 2 or any(job["spec"].get("suspend") for job in seen.jobs))
    if not begun:
        status.phase = "Queued" if queued else "Pending"
        status.start_time = None if queued else status.start_time or now.replace(microsecond=0)
    workers_up = _watch_pods(draft, resource, spec, seen, settings, now)
    if not status.ending and (ending := _reason_to_end(status, spec, seen, settings, now)):
        status.ending = Ending(*ending, now.replace(microsecond=0))
    if status.ending and not begun:
        draft.end_early()
        return Decision(status)
    settled = (now - resource.metadata.creation_timestamp).total_seconds() > 2 * RECHECK_S
    if not created or (settled and not begun and not status.job_set_name and len(seen.jobs) < 2):
        if refused := list(refusals(spec, namespace, settings)):
            return refuse(replace(resource, status=status), " ".join(refused), now)
        if decision := _create(draft, seen.creation, resource.children):
            return decision
    # The address of a pod on the host's network is the node's, to which a tenant must not send the operator.
    controllers = [
        pod
        for pod in _in_role(seen.pods, CONTROLLER)
        if not pod["spec"].get("hostNetwork") or is_privileged(namespace, settings)
    ]
    if not begun and workers_up and (ready := next(filter(_is_up, controllers), None)):
        status.controller_pod_uid = ready["metadata"]["uid"]
        status.phase = "Initializing"
    if not status.controller_pod_uid:
        return Decision(status, recheck_s=RECHECK_S)
    if report := seen.heard.report:
        draft.take_report(report)
        if report.run and not spec.skip_endpoint_check:
            draft.mark("EndpointReachable", True, "EndpointReachable")
    follow = _follow(draft, seen, controllers, now)
    deadline_s = spec.timeout_seconds - (now - (status.start_time or now)).total_seconds()
    return Decision(status, follow=follow, recheck_s=min(RECHECK_S, deadline_s if deadline_s > 0 else RECHECK_S))
