"""Why a container does not start, or does not stay up."""

import re
import signal
from contextlib import suppress

from prony_kube.names import UID_LABEL
from prony_kube.objects import dig, owner_of, parse_time
from prony_triage.index import ClusterIndex, Container
from prony_triage.rules import NOT_BLOCKING, Cause, rule

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
STABLE_AFTER_S = 15
OOM_REPORTED_FOR_S = 86400


def _pull_error(container: Container, index: ClusterIndex) -> str:
    if container.waiting_reason not in PULL_FAILURES:
        return ""
    message = str(dig(container.status, "state.waiting.message", ""))
    # Older kubelets end a back-off's message after the image's name, so only an event has the cause.
    if not message or message.endswith('"'):
        prefix = f'Failed to pull image "{container.spec.get("image", "")}"'
        events = (event.get("message", "") for event in index.events(container.pod, "Failed"))
        message = next((text for text in events if text.startswith(prefix)), message)
    return message or container.waiting_reason


def _pull_cause(container: Container, index: ClusterIndex, pattern: str, fix: str) -> Cause | None:
    error = _pull_error(container, index)
    image = container.spec.get("image", "")
    if not error or not re.search(pattern, error.replace(image, ""), re.I):
        return None
    summary = re.split(r'failed to (?:resolve reference|pull and unpack image) "[^"]*": ', error)[-1]
    return Cause(f"The image {image} cannot be pulled: {summary.rstrip('.')}.", fix, container.waiting_reason, image)


@rule("container", "The image's name is not valid", category="ImagePull")
def image_name_invalid(container: Container, index: ClusterIndex) -> Cause | None:
    if container.waiting_reason == "InvalidImageName":
        fix = "Write it as REGISTRY/NAME:TAG, in lower case."
        return Cause(f"{container.spec.get('image')} is not a valid image name.", fix, container.waiting_reason)
    return None


@rule("container", "The image is not on the node", category="ImagePull")
def image_not_on_node(container: Container, index: ClusterIndex) -> Cause | None:
    if container.waiting_reason == "ErrImageNeverPull":
        evidence = f"The image {container.spec.get('image')} is not on the node, and its pull policy is Never."
        return Cause(
            evidence, "Load the image into the node, or set imagePullPolicy: IfNotPresent.", container.waiting_reason
        )
    return None


@rule("container", "The registry refuses the pull", category="ImagePull")
def image_pull_denied(container: Container, index: ClusterIndex) -> Cause | None:
    secrets = ", ".join(each.get("name", "") for each in dig(container.pod, "spec.imagePullSecrets", []))
    if secrets:
        fix = f"Check the image's name, and that the pull Secret {secrets} is in this namespace and has a valid login."
    else:
        fix = (
            "Check the image's name. If it is private, create a Secret with kubectl create secret docker-registry, "
            "and name it in imagePullSecrets (--image-pull-secrets)."
        )
    return _pull_cause(container, index, r"unauthorized|denied|forbidden|authorization failed|auth credentials", fix)


@rule("container", "The image does not exist", category="ImagePull")
def image_not_found(container: Container, index: ClusterIndex) -> Cause | None:
    fix = "Correct the image's name or tag, or push it for the nodes' platform."
    return _pull_cause(container, index, r"not ?found|manifest unknown|name unknown|no match for platform", fix)


@rule("container", "The registry cannot be reached", category="ImagePull")
def image_registry_unreachable(container: Container, index: ClusterIndex) -> Cause | None:
    fix = "Check the registry's name in the image, and that the nodes reach and trust it. The kubelet keeps trying."
    pattern = r"dial tcp|no such host|time[d ]*out|x509|tls|too ?many ?requests|unavailable|HTTPS? (client|response)"
    return _pull_cause(container, index, pattern, fix)


@rule("container", "The image cannot be pulled", category="ImagePull")
def image_pull_failed(container: Container, index: ClusterIndex) -> Cause | None:
    return _pull_cause(container, index, "", "Check the image's name and the pod's imagePullSecrets.")


def missing_reference(message: str, namespace: str, reason: str) -> Cause | None:
    """Reads the kubelet's message about a variable or a volume."""
    if match := re.search(r'(?i)\b(secret|configmap)s? "([^"]+)" not found', message):
        kind = "Secret" if match[1].lower() == "secret" else "ConfigMap"
        command = "secret generic" if kind == "Secret" else "configmap"
        fix = f"Create it: kubectl create {command} {match[2]} -n {namespace} --from-literal=NAME=VALUE"
        return Cause(f"The {kind} {match[2]} does not exist in {namespace}.", fix, reason)
    if match := re.search(r"couldn't find key (\S+) in (\w+) (\S+)", message):
        return Cause(f"The {match[2]} {match[3]} has no key {match[1]}.", "Add it, or correct the reference.", reason)
    return None


@rule("container", "A Secret or ConfigMap is missing", category="ContainerConfig")
def config_missing(container: Container, index: ClusterIndex) -> Cause | None:
    message = dig(container.status, "state.waiting.message", "")
    return missing_reference(message, dig(container.pod, "metadata.namespace"), container.waiting_reason)


def _start_error(container: Container) -> tuple[str, str]:
    """The reason and the message, or two empty strings."""
    if container.waiting_reason in ("RunContainerError", "CreateContainerError", "CreateContainerConfigError"):
        return container.waiting_reason, dig(container.status, "state.waiting.message", "")
    last_exit = container.last_exit
    if last_exit.get("reason") in ("StartError", "ContainerCannotRun") and not dig(container.status, "state.running"):
        return last_exit["reason"], last_exit.get("message", "")
    return "", ""


@rule("container", "The command cannot be run", category="ContainerConfig")
def command_not_found(container: Container, index: ClusterIndex) -> Cause | None:
    reason, message = _start_error(container)
    if match := re.search(r'exec: \\?"([^"\\]*)\\?": (?:stat [^:]*: )?([^:]*)', message):
        evidence = f"The image {container.spec.get('image')} cannot run {match[1]}: {match[2]}."
        return Cause(evidence, "Correct the container's command, or use an image that has the program.", reason)
    return None


@rule("container", "The container cannot be created", category="ContainerConfig")
def container_not_created(container: Container, index: ClusterIndex) -> Cause | None:
    reason, message = _start_error(container)
    if not reason:
        return None
    fix = "Correct what the message names in the container's spec."
    if "runAsNonRoot" in message:
        fix = "Set securityContext.runAsUser to a number other than 0."
    elif re.search("nvidia|NVML", message):
        fix = "Check the node's container toolkit, and that its driver is loaded and new enough for the image's CUDA."
    summary = re.sub(r" \(pod: .*|^.*runc create failed: ", "", message).rstrip(".")
    return Cause(
        f"The {container.label} cannot be started: {summary}.", fix, reason, (container.spec.get("image"), summary)
    )


def _is_down(container: Container, index: ClusterIndex) -> bool:
    """Between back-offs a crashing container shows as running."""
    started = dig(container.status, "state.running.startedAt")
    return not started or index.age(parse_time(started)) < STABLE_AFTER_S


def _grouping_key(container: Container) -> tuple[object, ...]:
    spec = container.spec
    pod = container.pod
    workload = owner_of(pod).get("uid") or str([spec.get("command"), spec.get("args")])
    return (
        dig(pod, "metadata.namespace"),
        spec.get("image"),
        workload,
        container.last_exit.get("exitCode"),
        container.is_init,
    )


def _is_looping(container: Container, index: ClusterIndex) -> bool:
    if container.waiting_reason == "CrashLoopBackOff":
        return True
    if container.restarts < index.thresholds.crashloop_restart_threshold or not container.last_exit:
        return False
    if container.is_init and dig(container.status, "state.terminated.exitCode") == 0:
        return False
    failed = bool(container.last_exit.get("exitCode")) or dig(container.pod, "spec.restartPolicy") == "Always"
    return failed and _is_down(container, index)


@rule("container", "Out of memory", category="CrashLoop")
def oom_killed(container: Container, index: ClusterIndex) -> Cause | None:
    if container.last_exit.get("reason") != "OOMKilled":
        return None
    down = _is_down(container, index)
    killed_at = container.last_exit.get("finishedAt")
    if not down and killed_at and index.age(parse_time(killed_at)) > OOM_REPORTED_FOR_S:
        return None
    if limit := dig(container.spec, "resources.limits.memory"):
        evidence = f"The {container.label} was killed at its memory limit of {limit}"
        fix = "Raise resources.limits.memory, or make it use less."
    else:
        evidence = f"The {container.label} was killed when its node ran out of memory; it has no limit"
        fix = "Raise resources.requests.memory, or make it use less."
    if UID_LABEL in dig(container.pod, "metadata.labels", {}):
        fix = "Lower spec.connectionsPerWorker, or raise the chart's benchmark.workerMemory or controllerResources."
    reason = "OOMKilled" if dig(container.status, "state.terminated") else "OOMKilled (previous)"
    key = (_grouping_key(container), limit, down)
    if down:
        return Cause(f"{evidence}.", fix, reason, key)
    return Cause(f"{evidence}, and is running again.", fix, reason, key, severity="warning")


@rule("container", "A probe keeps killing the container", category="CrashLoop")
def probe_kills_container(container: Container, index: ClusterIndex) -> Cause | None:
    if not container.restarts or container.last_exit.get("exitCode") not in (0, 137, 143):
        return None
    for event in index.events(container.pod, "Unhealthy"):
        is_its_event = event["involvedObject"].get("fieldPath", "").endswith(f"{{{container.spec['name']}}}")
        message = event.get("message", "").strip().rstrip(":")
        probe = re.match("(Liveness|Startup) probe", message)
        if is_its_event and probe and (_is_down(container, index) or not container.status.get("ready")):
            evidence = f"The {container.label} is restarted: {message}."
            fix = f"Correct the {probe[1].lower()}Probe, or allow a slow start with a startupProbe's failureThreshold."
            return Cause(evidence, fix, "CrashLoopBackOff", _grouping_key(container))
    return None


def _describe_exit(container: Container) -> str:
    code = container.last_exit.get("exitCode", 0)
    text = f"with status {code}"
    with suppress(ValueError):
        text += f" ({signal.Signals(code - 128).name})"
    if last_lines := " ".join(container.last_exit.get("message", "").strip().splitlines()[-2:]):
        text += f": {last_lines.rstrip('.')}"
    return text


def _read_the_log(container: Container) -> str:
    pod = container.pod["metadata"]
    command = f"kubectl logs {pod['name']} -n {pod.get('namespace')} -c {container.spec['name']}"
    if not dig(container.status, "state.terminated"):
        command += " --previous"
    return f"Fix the error in its log: {command}"


@rule("container", "The container keeps crashing", category="CrashLoop")
def crash_loop(container: Container, index: ClusterIndex) -> Cause | None:
    if not _is_looping(container, index):
        return None
    fix = _read_the_log(container)
    if container.last_exit.get("exitCode") == 0:
        fix = "A container that is meant to end needs a Job, or restartPolicy: OnFailure."
    evidence = f"The {container.label} keeps exiting"
    if container.last_exit:
        evidence += f" {_describe_exit(container)}"
    return Cause(f"{evidence}.", fix, "CrashLoopBackOff", _grouping_key(container))


@rule("container", "The container failed", category=NOT_BLOCKING)
def container_failed(container: Container, index: ClusterIndex) -> Cause | None:
    if container.last_exit.get("exitCode") and not dig(container.status, "state.running"):
        evidence = f"The {container.label} exited {_describe_exit(container)}."
        return Cause(
            evidence, _read_the_log(container), container.last_exit.get("reason", "Error"), _grouping_key(container)
        )
    return None


@rule("container", "The container has been restarting", "warning", category=NOT_BLOCKING)
def container_restarts(container: Container, index: ClusterIndex) -> Cause | None:
    recently = (
        container.last_exit.get("exitCode") and index.age(parse_time(container.last_exit.get("finishedAt"))) < 600
    )
    if recently and container.restarts > index.thresholds.crashloop_restart_threshold:
        last_exit = _describe_exit(container)
        evidence = f"The {container.label} runs, after {container.restarts} restarts; it last exited {last_exit}."
        return Cause(evidence, _read_the_log(container), "PodRestarts", _grouping_key(container))
    return None
