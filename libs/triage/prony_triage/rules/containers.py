"""Why a container does not start, or does not stay up."""

import re
import signal
from contextlib import suppress

from prony_kube.names import UID_LABEL
from prony_kube.objects import dig, moment, owner_of
from prony_triage.rules import NOT_BLOCKING, Cause, rule
from prony_triage.scene import Container, Scene

PULLING = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
SETTLED_S = 15
OLD_NEWS_S = 86400


def _pull_error(container: Container, scene: Scene) -> str:
    """Older kubelets leave the cause out of a back-off's message."""
    if container.waiting not in PULLING:
        return ""
    image = container.spec.get("image", "")
    message = dig(container.status, "state.waiting.message", "")
    told = (event.get("message", "") for event in scene.events(container.pod, "Failed"))
    fuller = next((each for each in told if each.startswith(f'Failed to pull image "{image}"')), message)
    return str(fuller if message.endswith('"') or not message else message) or container.waiting


def _pull_cause(container: Container, scene: Scene, pattern: str, fix: str) -> Cause | None:
    error = _pull_error(container, scene)
    image = container.spec.get("image", "")
    if not error or not re.search(pattern, error.replace(image, ""), re.I):
        return None
    gist = re.split(r'failed to (?:resolve reference|pull and unpack image) "[^"]*": ', error)[-1]
    return Cause(f"The image {image} cannot be pulled: {gist.rstrip('.')}.", fix, container.waiting, image)


@rule("container", "The image's name is not valid", category="ImagePull")
def image_name_invalid(container: Container, scene: Scene) -> Cause | None:
    if container.waiting == "InvalidImageName":
        fix = "Write it as REGISTRY/NAME:TAG, in small letters."
        return Cause(f"{container.spec.get('image')} is not an image's name.", fix, container.waiting)
    return None


@rule("container", "The image is not on the node", category="ImagePull")
def image_not_on_node(container: Container, scene: Scene) -> Cause | None:
    if container.waiting == "ErrImageNeverPull":
        evidence = f"The image {container.spec.get('image')} is not on the node, and its pull policy is Never."
        return Cause(evidence, "Load the image into the node, or set imagePullPolicy: IfNotPresent.", container.waiting)
    return None


@rule("container", "The registry refuses the pull", category="ImagePull")
def image_pull_denied(container: Container, scene: Scene) -> Cause | None:
    secrets = ", ".join(each.get("name", "") for each in dig(container.pod, "spec.imagePullSecrets", []))
    fix = (
        f"Check the image's name, and that the pull Secret {secrets} is in this namespace and holds a valid login."
        if secrets
        else "Check the image's name. If it is private, make a Secret with kubectl create secret docker-registry, "
        "and name it in imagePullSecrets (--image-pull-secrets)."
    )
    return _pull_cause(container, scene, r"unauthorized|denied|forbidden|authorization failed|auth credentials", fix)


@rule("container", "The image does not exist", category="ImagePull")
def image_not_found(container: Container, scene: Scene) -> Cause | None:
    fix = "Correct the image's name or tag, or push it for the nodes' platform."
    return _pull_cause(container, scene, r"not ?found|manifest unknown|name unknown|no match for platform", fix)


@rule("container", "The registry cannot be reached", category="ImagePull")
def image_registry_unreachable(container: Container, scene: Scene) -> Cause | None:
    fix = "Check the registry's name in the image, and that the nodes reach and trust it. The kubelet keeps trying."
    pattern = r"dial tcp|no such host|time[d ]*out|x509|tls|too ?many ?requests|unavailable|HTTPS? (client|response)"
    return _pull_cause(container, scene, pattern, fix)


@rule("container", "The image cannot be pulled", category="ImagePull")
def image_pull_failed(container: Container, scene: Scene) -> Cause | None:
    return _pull_cause(container, scene, "", "Check the image's name and the pod's imagePullSecrets.")


def missing_reference(message: str, namespace: str, reason: str) -> Cause | None:
    """From the kubelet's words, for a variable or a volume."""
    if found := re.search(r'(?i)\b(secret|configmap)s? "([^"]+)" not found', message):
        kind, command = ("Secret", "secret generic") if found[1].lower() == "secret" else ("ConfigMap", "configmap")
        fix = f"Create it: kubectl create {command} {found[2]} -n {namespace} --from-literal=NAME=VALUE"
        return Cause(f"The {kind} {found[2]} does not exist in {namespace}.", fix, reason)
    if found := re.search(r"couldn't find key (\S+) in (\w+) (\S+)", message):
        return Cause(f"The {found[2]} {found[3]} has no key {found[1]}.", "Add it, or correct the reference.", reason)
    return None


@rule("container", "A Secret or ConfigMap is missing", category="ContainerConfig")
def config_missing(container: Container, scene: Scene) -> Cause | None:
    message = dig(container.status, "state.waiting.message", "")
    return missing_reference(message, dig(container.pod, "metadata.namespace"), container.waiting)


def _start_error(container: Container) -> tuple[str, str]:
    if container.waiting in ("RunContainerError", "CreateContainerError", "CreateContainerConfigError"):
        return container.waiting, dig(container.status, "state.waiting.message", "")
    if container.end.get("reason") in ("StartError", "ContainerCannotRun") and not dig(
        container.status, "state.running"
    ):
        return container.end["reason"], container.end.get("message", "")
    return "", ""


@rule("container", "The command cannot be run", category="ContainerConfig")
def command_not_found(container: Container, scene: Scene) -> Cause | None:
    reason, message = _start_error(container)
    if found := re.search(r'exec: \\?"([^"\\]*)\\?": (?:stat [^:]*: )?([^:]*)', message):
        evidence = f"The image {container.spec.get('image')} cannot run {found[1]}: {found[2]}."
        return Cause(evidence, "Correct the container's command, or use an image that has the program.", reason)
    return None


@rule("container", "The container cannot be created", category="ContainerConfig")
def container_not_created(container: Container, scene: Scene) -> Cause | None:
    reason, message = _start_error(container)
    if not reason:
        return None
    fix = "Correct what the message names in the container's spec."
    if "runAsNonRoot" in message:
        fix = "Set securityContext.runAsUser to a number other than 0."
    elif re.search("nvidia|NVML", message):
        fix = "Check that the node's driver is loaded and new enough for the image's CUDA, and its container toolkit."
    gist = re.sub(r" \(pod: .*|^.*runc create failed: ", "", message).rstrip(".")
    return Cause(f"The {container.called} cannot be started: {gist}.", fix, reason, (container.spec.get("image"), gist))


def _is_down(container: Container, scene: Scene) -> bool:
    """Between back-offs a crashing container shows as running."""
    started = dig(container.status, "state.running.startedAt")
    return not started or scene.age(moment(started)) < SETTLED_S


def _alike(container: Container) -> tuple[object, ...]:
    spec = container.spec
    pod = container.pod
    work = owner_of(pod).get("uid") or str([spec.get("command"), spec.get("args")])
    return dig(pod, "metadata.namespace"), spec.get("image"), work, container.end.get("exitCode"), container.is_init


def _is_looping(container: Container, scene: Scene) -> bool:
    often = container.restarts >= scene.thresholds.crashloop_restart_threshold
    failed = bool(container.end.get("exitCode")) or dig(container.pod, "spec.restartPolicy") == "Always"
    finished = container.is_init and dig(container.status, "state.terminated.exitCode") == 0
    looping = often and failed and not finished and bool(container.end) and _is_down(container, scene)
    return container.waiting == "CrashLoopBackOff" or looping


@rule("container", "Out of memory", category="CrashLoop")
def oom_killed(container: Container, scene: Scene) -> Cause | None:
    down = _is_down(container, scene)
    if container.end.get("reason") != "OOMKilled":
        return None
    if not down and container.end.get("finishedAt") and scene.age(moment(container.end["finishedAt"])) > OLD_NEWS_S:
        return None
    limit = dig(container.spec, "resources.limits.memory")
    how = f"at its memory limit of {limit}" if limit else "when its node ran out of memory; it has no limit"
    fix = f"Raise resources.{'limits' if limit else 'requests'}.memory, or make it use less."
    if UID_LABEL in dig(container.pod, "metadata.labels", {}):
        fix = "Lower spec.connectionsPerWorker, or raise the chart's benchmark.workerMemory or controllerResources."
    reason = "OOMKilled" if dig(container.status, "state.terminated") else "OOMKilled (previous)"
    evidence = f"The {container.called} was killed {how}{'' if down else ', and is running again'}."
    return Cause(evidence, fix, reason, (_alike(container), limit, down), None if down else "warning")


@rule("container", "A probe keeps killing the container", category="CrashLoop")
def probe_kills_container(container: Container, scene: Scene) -> Cause | None:
    if not container.restarts or container.end.get("exitCode") not in (0, 137, 143):
        return None
    for event in scene.events(container.pod, "Unhealthy"):
        own = event["involvedObject"].get("fieldPath", "").endswith(f"{{{container.spec['name']}}}")
        fatal = re.match("(Liveness|Startup) probe", message := event.get("message", "").strip().rstrip(":"))
        if own and fatal and (_is_down(container, scene) or not container.status.get("ready")):
            fix = f"Correct the {fatal[1].lower()}Probe, or allow a slow start with a startupProbe's failureThreshold."
            return Cause(f"The {container.called} is restarted: {message}.", fix, "CrashLoopBackOff", _alike(container))
    return None


def _last_words(container: Container) -> str:
    code = container.end.get("exitCode", 0)
    name = ""
    with suppress(ValueError):
        name = f" ({signal.Signals(code - 128).name})"
    said = " ".join(container.end.get("message", "").strip().splitlines()[-2:])
    return f"with status {code}{name}" + (f": {said.rstrip('.')}" if said else "")


def _read_the_log(container: Container) -> str:
    pod = container.pod["metadata"]
    previous = " --previous" * (not dig(container.status, "state.terminated"))
    command = f"kubectl logs {pod['name']} -n {pod.get('namespace')} -c {container.spec['name']}{previous}"
    return f"Mend what its log shows: {command}"


@rule("container", "The container keeps crashing", category="CrashLoop")
def crash_loop(container: Container, scene: Scene) -> Cause | None:
    if not _is_looping(container, scene):
        return None
    fix = _read_the_log(container)
    if container.end.get("exitCode") == 0:
        fix = "A container that is meant to end needs a Job, or restartPolicy: OnFailure."
    evidence = f"The {container.called} keeps exiting{f' {_last_words(container)}' if container.end else ''}."
    return Cause(evidence, fix, "CrashLoopBackOff", _alike(container))


@rule("container", "The container failed", category=NOT_BLOCKING)
def container_failed(container: Container, scene: Scene) -> Cause | None:
    if container.end.get("exitCode") and not dig(container.status, "state.running"):
        evidence = f"The {container.called} exited {_last_words(container)}."
        return Cause(evidence, _read_the_log(container), container.end.get("reason", "Error"), _alike(container))
    return None


@rule("container", "The container has been restarting", "warning", category=NOT_BLOCKING)
def container_restarts(container: Container, scene: Scene) -> Cause | None:
    lately = container.end.get("exitCode") and scene.age(moment(container.end.get("finishedAt"))) < 600
    if lately and container.restarts > scene.thresholds.crashloop_restart_threshold:
        evidence = (
            f"The {container.called} runs, after {container.restarts} restarts; it ended {_last_words(container)}."
        )
        return Cause(evidence, _read_the_log(container), "PodRestarts", _alike(container))
    return None
