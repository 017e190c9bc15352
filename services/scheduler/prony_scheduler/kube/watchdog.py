"""What keeps a benchmark's pods from starting, and whether waiting can help."""

import re
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from prony_kube.names import Json
from prony_kube.resources import StartupIssue

CRASH_LOOP_RESTARTS = 2
CATEGORIES = {
    **dict.fromkeys(["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"], "ImagePull"),
    **dict.fromkeys(["CreateContainerConfigError", "CreateContainerError", "RunContainerError"], "ContainerConfig"),
    "CrashLoopBackOff": "CrashLoop",
}
CONSTRAINT = re.compile(r"node affinity|node selector|untolerated taint|volume node affinity")
# Nodes that are short of room or not ready yet would fit later, whatever rules out the others.
SHORTAGE = re.compile(r"Insufficient|Too many pods|unbound|node\.kubernetes\.io/|free ports")


def _issues(pod: Json, now: datetime) -> Iterator[StartupIssue]:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            message = condition.get("message", "").partition(" preemption:")[0][:1000]
            lasting = bool(CONSTRAINT.search(message)) and not SHORTAGE.search(message)
            category = "SchedulingConstraint" if lasting else "SchedulingDelay"
            yield StartupIssue(name, "", condition.get("reason", "Unschedulable"), message, category, lasting, now)
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        state = container.get("state", {})
        waiting, ended = state.get("waiting", {}), state.get("terminated", {})
        # Between back-offs a crashing container shows as terminated, and that must not restart the count.
        crashing = ended.get("exitCode") and container.get("restartCount", 0) >= CRASH_LOOP_RESTARTS
        if (reason := "CrashLoopBackOff" if crashing else waiting.get("reason")) in CATEGORIES:
            last = ended or container.get("lastState", {}).get("terminated", {})
            message = (last.get("message") or last.get("reason") or waiting.get("message", "")).strip()[-1000:]
            yield StartupIssue(name, container["name"], reason, message, CATEGORIES[reason], True, now)


def _is_restarting(pods: list[Json], issue: StartupIssue, now: datetime) -> bool:
    """Whether the container that crashed has only just been started again."""
    return any(
        (now - datetime.fromisoformat(running["startedAt"])).total_seconds() < 15
        for pod in pods
        for key in ("initContainerStatuses", "containerStatuses")
        for container in pod.get("status", {}).get(key, [])
        if (pod["metadata"]["name"], container["name"]) == (issue.pod_name, issue.container_name)
        and (running := container.get("state", {}).get("running"))
    )


def startup_issue(pods: list[Json], earlier: StartupIssue | None, now: datetime) -> StartupIssue | None:
    """The gravest one. It keeps its age for as long as its pod is blocked at all in the same way."""
    found = [issue for pod in sorted(pods, key=lambda pod: pod["metadata"]["name"]) for issue in _issues(pod, now)]
    worst = max(found, key=lambda issue: issue.terminal_after_threshold, default=None)
    if not earlier:
        return worst
    for issue in found:
        same = (issue.pod_name, issue.terminal_after_threshold) == (earlier.pod_name, earlier.terminal_after_threshold)
        if same and worst and issue.terminal_after_threshold == worst.terminal_after_threshold:
            return replace(
                issue, first_observed_time=earlier.first_observed_time, warning_emitted=earlier.warning_emitted
            )
    return worst or (earlier if earlier.category == "CrashLoop" and _is_restarting(pods, earlier, now) else None)
