"""The profiler's decisions: an experiment and its children in; its next status and the next steps out."""

from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prony_common.errors import printable
from prony_common.findings import Finding
from prony_common.profiles import Profile
from prony_kube.experiments import REVISION_LABEL, SUMMARY_KEY, Experiment, ExperimentStatus, ProfileStatus
from prony_kube.names import Json
from prony_kube.objects import condition, dig, has_condition, owner_of
from prony_kube.resources import marked
from prony_profiler.kube.settings import Settings
from prony_profiler.problems import NO_PERMISSION
from prony_triage.snapshot import Snapshot, Thresholds
from prony_triage.watchdog import watch

RECHECK_S = 5
PROFILE_KERNELS = 50
STAGES = ("ProfilingPending", "ProfilingRunning", "ProfilingCompleted", "ExecutionJobCreated", "Complete", "Failed")


class Observed(NamedTuple):
    children: dict[str, Json]
    """By role. Any object with a child's name is here, even if another owner made it."""
    pods: list[Json]
    cached_snapshot: Snapshot | None = None


class Decision(NamedTuple):
    """`remove`, `create` and `suspend` name children by role. They are carried out before the status is written."""

    status: ExperimentStatus
    remove: tuple[str, ...] = ()
    create: tuple[str, ...] = ()
    suspend: str = ""
    profile: ProfileStatus | None = None
    recheck_s: float | None = None


def fingerprint(experiment: Experiment) -> str:
    return sha256(msgspec.json.encode(experiment.spec, order="sorted")).hexdigest()[:10]


def _profile_status(profile: Profile) -> ProfileStatus:
    metrics = {name: f"{value:.2f}" for name, value in profile.metrics.items()}
    if profile.duration_us:
        metrics["durationUs"] = f"{profile.duration_us:.2f}"
    return ProfileStatus(
        bound_type=profile.bound_type,
        reason=profile.reason,
        launches=profile.launches,
        metrics=metrics,
        shares=profile.shares,
        device=profile.device,
        kernel_count=profile.kernel_count,
        kernels=profile.kernels[:PROFILE_KERNELS],
    )


def _workload_started(pods: list[Json]) -> bool:
    keys = ("initContainerStatuses", "containerStatuses")
    statuses = (each for pod in pods for key in keys for each in dig(pod, f"status.{key}", []))
    return any(each["name"] == "workload" and not dig(each, "state.waiting") for each in statuses)


def _why_it_failed(job: Json, findings: list[Finding | None]) -> str:
    failure = condition(job, "Failed")
    if failure.get("reason") == "DeadlineExceeded":
        return "It timed out. Lower spec.profiling.launchCount, or raise spec.profilingTimeoutSeconds."
    finding = next(filter(None, findings), None)
    return f"{finding.evidence} {finding.fix}" if finding else str(failure.get("message", ""))


class _Decider:
    def __init__(
        self, experiment: Experiment, observed: Observed, settings: Settings, limits: Thresholds, now: datetime
    ) -> None:
        self._experiment = experiment
        self._observed = observed
        self._settings = settings
        self._limits = limits
        self._now = now.replace(microsecond=0)
        self._children = observed.children
        self._status = replace(experiment.status, observed_generation=experiment.metadata.generation)

    def _set_condition(self, kind: str, value: bool, reason: str, message: str = "") -> None:
        status = self._status
        status.conditions = marked(
            status.conditions, kind, value, reason, message, self._now, self._experiment.metadata.generation
        )

    def fail(self, reason: str, message: str, suspend: str = "") -> Decision:
        self._status.phase = "Failed"
        self._status.error = printable(message)[:2000]
        self._status.startup_issue = None
        for kind in ("ProfilingPending", "ProfilingRunning"):
            self._set_condition(kind, False, reason)
        self._set_condition("Failed", True, reason, message)
        return Decision(self._status, suspend=suspend)

    def _retry_requested(self) -> bool:
        """Deleting the profile, or the Job that failed, asks for a new attempt."""
        status = self._status
        failed = next((each.reason for each in self._status.conditions if each.type == "Failed"), "")
        if status.holds("ProfilingCompleted") and "profile" not in self._children:
            return True
        job = "execution" if status.execution_job_name else "profiling"
        return status.holds("Failed") and failed != "Refused" and job not in self._children

    def _start_over(self) -> Decision:
        """The revision is written before any child is made, so that a restart finds the same one."""
        generation = self._experiment.metadata.generation
        count = self._status.attempts + 1
        revision = f"{fingerprint(self._experiment)}-{count}"
        self._status = ExperimentStatus(
            phase="Pending", observed_generation=generation, revision=revision, attempts=count
        )
        for kind in STAGES:
            self._set_condition(kind, False, "NotYet")
        return Decision(self._status, recheck_s=0)

    def _wait_for_job(self, role: str) -> Decision:
        """For a Job that has not succeeded."""
        job = self._children[role]
        status = self._status
        pods = [pod for pod in self._observed.pods if owner_of(pod).get("uid") == job["metadata"]["uid"]]
        issue, blocker, others = watch(
            {"Pod": pods, "Job": [job]}, self._observed.cached_snapshot, status.startup_issue, self._limits, self._now
        )
        if has_condition(job, "Failed"):
            cause = _why_it_failed(job, [blocker, *others])
            return self.fail(f"{role.capitalize()}JobFailed", f"{job['metadata']['name']} failed: {cause}")
        status.startup_issue = issue
        message = ""
        waiting_reason = "PodStarting"
        if issue:
            message = f"{issue.message} {issue.fix}"
            waiting_reason = issue.reason
            age_s = (self._now - issue.first_observed_time).total_seconds()
            if issue.terminal_after_threshold and age_s >= self._settings.critical_seconds:
                return self.fail("PodStartupBlocked", message, suspend=role)
        started = not issue and _workload_started(pods)
        if role == "profiling":
            self._set_condition("ProfilingPending", not started, "Started" if started else waiting_reason, message)
            self._set_condition("ProfilingRunning", started, "Running" if started else "NotYet")
        else:
            self._set_condition("Complete", False, "Running" if started else waiting_reason, message)
        return Decision(status, recheck_s=6 * RECHECK_S if started else RECHECK_S)

    def _take_summary(self, text: str) -> Decision:
        try:
            profile = msgspec.json.decode(text, type=Profile)
        except (msgspec.DecodeError, RecursionError) as error:
            return self.fail("InvalidProfileSummary", f"{SUMMARY_KEY} cannot be read: {error}.")
        if not profile.problems:
            return Decision(self._status, create=("profile",), profile=_profile_status(profile), recheck_s=0)
        problem = profile.problems[0]
        namespace = self._experiment.metadata.namespace
        fix = problem.fix
        if problem.reason == NO_PERMISSION.reason and namespace not in self._settings.sys_admin_namespaces:
            fix = (
                "Set the nvidia module's NVreg_RestrictProfilingToAdminUsers=0 on the node, or have an administrator "
                f"list {namespace} in the chart's profiler.sysAdminNamespaces, which is like root access to the nodes."
            )
        return self.fail(
            problem.reason if problem.reason.isalpha() else "ProfilingJobFailed", f"{problem.message} {fix}"
        )

    def _profile(self) -> Decision:
        summary = self._children.get("summary")
        job = self._children.get("profiling")
        self._status.phase = "Profiling"
        data = dig(summary, "data", {})
        if job and data.get("revision") == self._status.revision and SUMMARY_KEY in data:
            return self._take_summary(data[SUMMARY_KEY])
        if job and has_condition(job, "Complete"):
            return self.fail("ProfileSummaryMissing", f"The Job ended, but the ConfigMap has no {SUMMARY_KEY}.")
        if not (summary and job):
            self._set_condition("ProfilingPending", True, "PodStarting")
            return Decision(
                self._status,
                create=tuple(role for role in ("summary", "profiling") if role not in self._children),
                recheck_s=RECHECK_S,
            )
        return self._wait_for_job("profiling")

    def _execute(self) -> Decision:
        status = self._status
        job = self._children.get("execution")
        if not job and status.holds("Complete"):
            return Decision(status)
        if not job and status.execution_job_name and status.holds("ExecutionJobCreated"):
            return self.fail(
                "Refused", "Its execution Job was deleted before it ended. Change the spec to run it again."
            )
        status.phase = "Executing"
        if not job:
            return Decision(status, create=("execution",), recheck_s=0)
        status.execution_job_name = job["metadata"]["name"]
        self._set_condition("ExecutionJobCreated", True, "Created")
        if not has_condition(job, "Complete"):
            return self._wait_for_job("execution")
        status.phase = "Completed"
        status.startup_issue = None
        self._set_condition("Complete", True, "Completed")
        return Decision(status)

    def decide(self) -> Decision:
        experiment = self._experiment
        status = self._status
        children = self._children
        if not status.revision.startswith(fingerprint(experiment)) or self._retry_requested():
            return self._start_over()
        if experiment.metadata.namespace == self._settings.namespace:
            return self.fail(
                "Refused", "An experiment may not run in the platform's namespace, where it could read its Secret."
            )
        for child in children.values():
            if owner_of(child).get("uid") != experiment.metadata.uid:
                what = f"The {child['kind']} {child['metadata']['name']} is not this experiment's."
                self._set_condition("ProfilingPending", True, "NameTaken", f"{what} Delete it, or use another name.")
                return Decision(status, recheck_s=RECHECK_S)
        revisions = {role: dig(child, "metadata.labels", {}).get(REVISION_LABEL) for role, child in children.items()}
        stale = tuple(role for role, revision in revisions.items() if revision != status.revision)
        if stale:
            return Decision(status, remove=stale, recheck_s=0.5)
        if status.holds("Failed"):
            return Decision(status)
        if experiment.spec.profiling_enabled and "profile" not in children:
            return self._profile()
        if profile := children.get("profile"):
            status.profile_name = profile["metadata"]["name"]
            status.bound_type = dig(profile, "status.boundType")
        for kind in STAGES[:3]:
            self._set_condition(
                kind, bool(profile) and kind == "ProfilingCompleted", "Profiled" if profile else "NotAsked"
            )
        return self._execute()


def decide(
    experiment: Experiment, observed: Observed, settings: Settings, limits: Thresholds, now: datetime
) -> Decision:
    return _Decider(experiment, observed, settings, limits, now).decide()


def refuse(experiment: Experiment, why: str, settings: Settings, now: datetime) -> Decision:
    return _Decider(experiment, Observed({}, []), settings, Thresholds(), now).fail("Refused", why)
