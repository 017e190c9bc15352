"""A short-lived pod that tests the image, DNS and the endpoint from inside the cluster."""

import asyncio
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from prony_common.findings import Finding
from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_triage.collect import Collector
from prony_triage.report import examine
from prony_triage.snapshot import Scope, Thresholds

LABEL = f"{names.GROUP}/probe"
POLL_S = 0.5
DIAGNOSE_EVERY_S = 3
REMOVAL_LIMIT_S = 20
COPIED_FIELDS = ("nodeSelector", "tolerations", "affinity", "imagePullSecrets", "securityContext", "serviceAccountName")
RESOURCES = {"cpu": "100m", "memory": "64Mi"}


class ProbeOutput(msgspec.Struct):
    """What probe_script.py reports. `detail` is the path that answered, or with `status` 0 the error."""

    dns_error: str
    host_error: str
    status: int
    detail: str


class ProbeResult(NamedTuple):
    output: ProbeOutput | None = None
    finding: Finding | None = None
    """Why the pod did not run."""
    error: str = ""


def _job(name: str, worker: Json, url: str, limit_s: float) -> Json:
    """A Job, so that the cluster removes the pod even if this process is killed.

    It has a worker's labels, which network policies select on, except those that would make it part of a benchmark.
    """
    worker_container = worker["spec"]["containers"][0]
    container = {key: worker_container[key] for key in ("image", "imagePullPolicy", "securityContext")} | {
        "name": "probe",
        "command": ["python3", "-c", Path(__file__).with_name("probe_script.py").read_text()],
        "env": [{"name": "PROBE_URL", "value": url.replace("$", "$$")}],
        "resources": {"requests": RESOURCES, "limits": RESOURCES},
    }
    labels = {key: value for key, value in worker["metadata"]["labels"].items() if names.GROUP not in key}
    spec = {key: worker["spec"][key] for key in COPIED_FIELDS if key in worker["spec"]} | {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    metadata = {"labels": labels | {LABEL: name}, "annotations": worker["metadata"]["annotations"]}
    limits = {"backoffLimit": 0, "activeDeadlineSeconds": round(limit_s) + 10, "ttlSecondsAfterFinished": 30}
    return {"metadata": {"name": name}, "spec": limits | {"template": {"metadata": metadata, "spec": spec}}}


async def _await_result(api: Api, scope: Scope, limit_s: float) -> ProbeResult:
    started = time.monotonic()
    diagnosed = started
    while True:
        await asyncio.sleep(POLL_S)
        pods = await api.list(names.POD, scope.namespace, labelSelector=scope.selector)
        status: Json = next((each for pod in pods for each in dig(pod, "status.containerStatuses", [])), {})
        with suppress(msgspec.DecodeError):
            return ProbeResult(msgspec.json.decode(dig(status, "state.terminated.message", ""), type=ProbeOutput))
        timed_out = time.monotonic() - started > limit_s
        if timed_out or time.monotonic() - diagnosed > DIAGNOSE_EVERY_S:
            diagnosed = time.monotonic()
            thresholds = Thresholds(pending_threshold_seconds=0 if timed_out else limit_s)
            findings = (await examine(Collector(api, scope, thresholds))).findings
            first = findings[0] if findings else None
            if timed_out or (first and first.severity == "critical"):
                return ProbeResult(finding=first, error=f"It did not answer in {limit_s:g} s.")


async def _remove(api: Api, scope: Scope, name: str) -> None:
    path = names.JOB.path(scope.namespace, name)
    await unless((403, 404), api.call("DELETE", path, {"propagationPolicy": "Foreground"}))
    with suppress(TimeoutError, ApiError):
        async with asyncio.timeout(REMOVAL_LIMIT_S):
            while await api.get(path):
                await asyncio.sleep(POLL_S)


async def run_probe(api: Api, namespace: str, worker: Json, url: str, limit_s: float) -> ProbeResult:
    name = f"prony-probe-{secrets.token_hex(4)}"
    scope = Scope(namespace, f"{LABEL}={name}")
    try:
        await api.create(names.JOB, namespace, _job(name, worker, url, limit_s))
        return await _await_result(api, scope, limit_s)
    except ApiError as error:
        return ProbeResult(error=error.cause)
    finally:
        with suppress(ApiError):  # the Job's own deadline then removes it
            await _remove(api, scope, name)
