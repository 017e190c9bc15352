"""The profiler's decisions: an experiment and its children in; its next status and the next steps out."""

from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from prony_common.errors import printable
from prony_common.profiles import Profile
from prony_kube.experiments import REVISION_LABEL, SUMMARY_KEY, Experiment, ExperimentStatus, ProfileStatus
from prony_kube.names import Json
from prony_kube.objects import condition, dig, holds, owner_of
from prony_kube.resources import marked
from prony_profiler.kube.settings import Settings
from prony_profiler.problems import NO_PERMISSION
from prony_triage.snapshot import Snapshot, Thresholds
from prony_triage.watchdog import watch

RECHECK_S = 5
PROFILE_KERNELS = 50
STAGES = ("ProfilingPending", "ProfilingRunning", "ProfilingCompleted", "ExecutionJobCreated", "Complete", "Failed")


class Seen(NamedTuple):
    children: dict[str, Json]
    """By role, whatever has a child's name."""
    pods: list[Json]
    around: Snapshot | None = None


class Decision(NamedTuple):
    """The steps name roles, and are taken before the status is written."""

    status: ExperimentStatus
    remove: tuple[str, ...] = ()
    create: tuple[str, ...] = ()
    suspend: str = ""
    profile: ProfileStatus | None = None
    recheck_s: float | None = None


def fingerprint(experiment: Experiment) -> str:
    return sha256(msgspec.json.encode(experiment.spec, order="sorted")).hexdigest()[:10]


def _profile_status(profile: Profile) -> ProfileStatus:
    figures = profile.metrics | ({"durationUs": profile.duration_us} if profile.duration_us else {})
    metrics = {name: f"{value:.2f}" for name, value in figures.items()}
    kernels = profile.kernels[:PROFILE_KERNELS]
    return ProfileStatus(
        profile.bound_type,
        profile.reason,
        profile.launches,
        metrics,
        profile.shares,
        profile.device,
        profile.kernel_count,
        kernels,
    )


class _Turn:
    def __init__(
        self, experiment: Experiment, seen: Seen, settings: Settings, limits: Thresholds, now: datetime
    ) -> None:
        self._experiment = experiment
        self._seen = seen
        self._settings = settings
        self._limits = limits
        self._now = now.replace(microsecond=0)
        self._children = seen.children
        self._status = replace(experiment.status, observed_generation=experiment.metadata.generation)

    def _mark(self, kind: str, true: bool, reason: str, message: str = "") -> None:
        status = self._status
        status.conditions = marked(
            status.conditions, kind, true, reason, message, self._now, self._experiment.metadata.generation
        )

    def fail(self, reason: str, message: str, suspend: str = "") -> Decision:
        self._status.phase = "Failed"
        self._status.error = printable(message)[:2000]
        self._status.startup_issue = None
        for kind in ("ProfilingPending", "ProfilingRunning"):
            self._mark(kind, False, reason)
        self._mark("Failed", True, reason, message)
        return Decision(self._status, suspend=suspend)

    def _was_cleared(self) -> bool:
        """Deleting the profile, or the Job that failed, asks for another go."""
        status = self._status
        failed = next((each.reason for each in self._status.conditions if each.type == "Failed"), "")
        if status.holds("ProfilingCompleted") and "profile" not in self._children:
            return True
        job = "execution" if status.execution_job_name else "profiling"
        return status.holds("Failed") and failed != "Refused" and job not in self._children

    def _begin(self) -> Decision:
        """The revision is written before any child is made, so that a restart finds the same one."""
        generation = self._experiment.metadata.generation
        count = self._status.attempts + 1
        revision = f"{fingerprint(self._experiment)}-{count}"
        self._status = ExperimentStatus(
            phase="Pending", observed_generation=generation, revision=revision, attempts=count
        )
        for kind in STAGES:
            self._mark(kind, False, "NotYet")
        return Decision(self._status, recheck_s=0)

    def _await(self, role: str) -> Decision:
        """Of a Job that has not succeeded."""
        job = self._children[role]
        status = self._status
        pods = [pod for pod in self._seen.pods if owner_of(pod).get("uid") == job["metadata"]["uid"]]
        issue, blocker, others = watch(
            {"Pod": pods, "Job": [job]}, self._seen.around, status.startup_issue, self._limits, self._now
        )
        if holds(job, "Failed"):
            said = condition(job, "Failed")
            cause = next(
                (f"{each.evidence} {each.fix}" for each in (blocker, *others) if each), said.get("message", "")
            )
            late = said.get("reason") == "DeadlineExceeded"
            hint = "It timed out. Lower spec.profiling.launchCount, or raise spec.profilingTimeoutSeconds."
            return self.fail(
                f"{role.capitalize()}JobFailed", f"{job['metadata']['name']} failed: {hint if late else cause}"
            )
        status.startup_issue = issue
        words = f"{issue.message} {issue.fix}" if issue else ""
        age_s = (self._now - issue.first_observed_time).total_seconds() if issue else 0
        if issue and issue.terminal_after_threshold and age_s >= self._settings.critical_seconds:
            return self.fail("PodStartupBlocked", words, suspend=role)
        states = [
            each
            for pod in pods
            for key in ("initContainerStatuses", "containerStatuses")
            for each in dig(pod, f"status.{key}", [])
        ]
        started = not issue and any(each["name"] == "workload" and not dig(each, "state.waiting") for each in states)
        if role == "profiling":
            self._mark(
                "ProfilingPending",
                not started,
                "Started" if started else issue.reason if issue else "PodStarting",
                words,
            )
            self._mark("ProfilingRunning", started, "Running" if started else "NotYet")
        else:
            self._mark("Complete", False, "Running" if started else issue.reason if issue else "PodStarting", words)
        return Decision(status, recheck_s=RECHECK_S if issue or not started else 6 * RECHECK_S)

    def _take_summary(self, text: str) -> Decision:
        try:
            profile = msgspec.json.decode(text, type=Profile)
        except (msgspec.DecodeError, RecursionError) as error:
            return self.fail("InvalidProfileSummary", f"{SUMMARY_KEY} cannot be read: {error}.")
        if not profile.problems:
            return Decision(self._status, create=("profile",), profile=_profile_status(profile), recheck_s=0)
        problem = profile.problems[0]
        place = self._experiment.metadata.namespace
        fix = problem.fix
        if problem.reason == NO_PERMISSION.reason and place not in self._settings.sys_admin_namespaces:
            fix = (
                "Set the nvidia module's NVreg_RestrictProfilingToAdminUsers=0 on the node, or have an administrator "
                f"list {place} in the chart's profiler.sysAdminNamespaces, which amounts to root on the nodes."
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
        if job and holds(job, "Complete"):
            return self.fail("ProfileSummaryMissing", f"The Job ended, but the ConfigMap has no {SUMMARY_KEY}.")
        if not (summary and job):
            self._mark("ProfilingPending", True, "PodStarting")
            return Decision(
                self._status,
                create=tuple(role for role in ("summary", "profiling") if role not in self._children),
                recheck_s=RECHECK_S,
            )
        return self._await("profiling")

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
        self._mark("ExecutionJobCreated", True, "Created")
        if not holds(job, "Complete"):
            return self._await("execution")
        status.phase = "Completed"
        status.startup_issue = None
        self._mark("Complete", True, "Completed")
        return Decision(status)

    def decide(self) -> Decision:
        experiment = self._experiment
        status = self._status
        children = self._children
        if not status.revision.startswith(fingerprint(experiment)) or self._was_cleared():
            return self._begin()
        if experiment.metadata.namespace == self._settings.namespace:
            return self.fail(
                "Refused", "The platform's own namespace takes no experiment, which could read its Secret."
            )
        for child in children.values():
            if owner_of(child).get("uid") != experiment.metadata.uid:
                what = f"The {child['kind']} {child['metadata']['name']} is not this experiment's."
                self._mark("ProfilingPending", True, "NameTaken", f"{what} Delete it, or use another name.")
                return Decision(status, recheck_s=RECHECK_S)
        if stale := tuple(
            role
            for role, child in children.items()
            if dig(child, "metadata.labels", {}).get(REVISION_LABEL) != status.revision
        ):
            return Decision(status, remove=stale, recheck_s=0.5)
        if status.holds("Failed"):
            return Decision(status)
        if experiment.spec.profiling_enabled and "profile" not in children:
            return self._profile()
        if profile := children.get("profile"):
            status.profile_name = profile["metadata"]["name"]
            status.bound_type = dig(profile, "status.boundType")
        for kind in STAGES[:3]:
            self._mark(kind, bool(profile) and kind == "ProfilingCompleted", "Profiled" if profile else "NotAsked")
        return self._execute()


def decide(experiment: Experiment, seen: Seen, settings: Settings, limits: Thresholds, now: datetime) -> Decision:
    return _Turn(experiment, seen, settings, limits, now).decide()


def refuse(experiment: Experiment, why: str, settings: Settings, now: datetime) -> Decision:
    return _Turn(experiment, Seen({}, []), settings, Thresholds(), now).fail("Refused", why)
