"""`prony kube preflight`."""

import argparse
import asyncio
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import msgspec

from prony._arguments import note, positive
from prony._commands.kube import connection
from prony._commands.kube.deploy_flags import add_deploy_flags, apply_deploy_flags
from prony._output import terminal
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_kube.resources import Metadata, Resource, Spec
from prony_plan.validation import convert
from prony_plan.values import names as split_names
from prony_scheduler.kube.render import Renderer
from prony_scheduler.kube.settings import PREFIX, Settings, read_settings
from prony_scheduler.kube.tenancy import refusals
from prony_support.preflight.benchmark import Intent, Result
from prony_support.preflight.capacity import try_admission
from prony_support.preflight.probe import probe
from prony_support.preflight.runner import CHECKS, Check, Preflight, check_of, conclude, run_check

CONNECTIVITY = "Cluster Connectivity"
OPERATOR = "app.kubernetes.io/name=prony,app.kubernetes.io/component=operator"
LABELS = {"pass": "Pass", "fail": "Fail", "warn": "Warning", "skip": "Skipped", "info": "Note"}


def _url(text: str) -> str:
    """Without its login and its query, which must not reach a pod's spec."""
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    raise argparse.ArgumentTypeError("expected http://HOST:PORT")


def _options(arguments: list[str]) -> tuple[argparse.Namespace, Spec]:
    parser = connection.cluster_parser(
        "preflight", "[FLAG ...]", "Checks that a benchmark could run. Exits with 1 if not."
    )
    add = parser.add_argument
    add("--endpoint-url", "-e", "--url", "-u", metavar="URL", type=_url, default=None, help="the server's")
    add("--workers", "-w", "--total-workers", metavar="N", type=positive, default=1, help="worker processes (1)")
    add("--workers-per-pod", metavar="N", type=positive, default=10, help="(10)")
    add("--secret", "--secrets", metavar="NAME…", action="extend", nargs="+", default=[], help="must exist; never read")
    add("--probe", action="store_true", help="test the image, DNS and the endpoint from a short-lived pod")
    add("--probe-timeout", metavar="S", type=positive, default=120, help="(120)")
    add("--output", "-o", choices=("text", "json"), default="text", help="text or json")
    add("-i", dest="--image", help=argparse.SUPPRESS)
    add("--image-pull-secret", dest="--image-pull-secrets", action="extend", nargs="+", help=argparse.SUPPRESS)
    add_deploy_flags(parser.add_argument_group("deployment, as for prony kube profile"))
    options = parser.read(arguments)
    runtime = {"workers": options.workers, "workersPerPod": options.workers_per_pod}
    given: Json = {"benchmark": {"endpoint": {"urls": [options.endpoint_url or "http://llm:8000"]}, "runtime": runtime}}
    called = apply_deploy_flags(options, given)
    return options, convert(given, Spec, lambda place: called.get(place, place))


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from filter(None, [value.get("secretName"), dig(value, "secretKeyRef.name")])
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _secrets_in(inner)


def _settings_of(operator: Json) -> Settings:
    variables = dig(operator, "spec.template.spec.containers")[0].get("env", [])
    return read_settings({each["name"]: each.get("value", "") for each in variables if each["name"].startswith(PREFIX)})


async def _intent(api: Api, options: argparse.Namespace, spec: Spec) -> Intent:
    """The pods are those that this cluster's operator would make, or else one with the chart's defaults."""
    namespace = options.namespace or api.namespace
    operators = await unless(403, api.list(names.DEPLOYMENT, None, labelSelector=OPERATOR))
    if operators:
        scoped = [each for each in operators if namespace in _settings_of(each).watch_namespaces]
        operators = scoped or [each for each in operators if not _settings_of(each).watch_namespaces]
    settings = (
        _settings_of(operators[0]) if operators else Settings(namespace="", name="prony", image="localhost/prony")
    )
    if options.probe and len(operators or []) != 1 and not spec.image:  # any tenant can label a Deployment as one
        raise UsageError("The probe needs an image, and no single operator's could be read.", "Add --image.")
    resource = Resource(names.BENCHMARK_JOB.name, Metadata("preflight", namespace, str(uuid4()), datetime.now(UTC)))
    controller, workers = (
        job["spec"] for _, job in Renderer(resource, spec, settings).children("", job_set=False)[-2:]
    )
    body = {"kind": resource.kind, "spec": {key: value for key, value in msgspec.to_builtins(spec).items() if value}}
    secrets = [*split_names(options.secret), *_secrets_in(msgspec.to_builtins(spec.pod_template))]
    pods = controller["template"], workers["template"], workers["parallelism"]
    refused = list(refusals(spec, namespace, settings)) if operators else []
    return Intent(api, namespace, body, *pods, secrets, options.endpoint_url or "", operators, refused)


async def _check(api: Api, options: argparse.Namespace, spec: Spec, checks: list[Check]) -> None:
    began = time.monotonic()
    task = asyncio.current_task()
    await unless(403, api.call("GET", "/version"))
    checks.append(check_of(CONNECTIVITY, Result("pass", f"The context {api.context or 'of this pod'} answers."), began))
    intent = await _intent(api, options, spec)
    if options.probe and task:
        for each in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(each, task.cancel)
        note("Starting a probe pod.")
        intent.probed = await probe(api, intent.namespace, intent.worker, intent.url, options.probe_timeout)
    intent.admission = await try_admission(intent)
    checks += await asyncio.gather(*(run_check(name, intent) for name in CHECKS))


def _print(outcome: Preflight) -> None:
    for check in outcome.checks:
        hints = check.hints if check.status != "pass" else []
        terminal.print_facts(
            [
                (LABELS[check.status], f"{check.name}: {check.message}"),
                *(("", each) for each in check.details),
                *(("", f"→ {each}") for each in hints),
            ]
        )
    failed = ", ".join(each.name for each in outcome.checks if each.status == "fail")
    unchecked = ", ".join(each.name for each in outcome.checks if each.message.startswith("Not checked"))
    answer = f"Failed: {failed}." if failed else "No check failed."
    terminal.print_answer(answer + f" Not checked: {unchecked}." * bool(unchecked))


def preflight_command(arguments: list[str]) -> int:
    (options, spec) = _options(arguments)
    checks = list[Check]()
    began = time.monotonic()
    try:
        connection.in_cluster(options, lambda api: _check(api, options, spec, checks))
    except asyncio.CancelledError:
        raise Interrupted("Stopped; the probe pod was removed.") from None
    except UsageError:
        raise
    except PronyError as error:
        checks = [check_of(CONNECTIVITY, Result("fail", error.cause, hints=[error.fix] * bool(error.fix)), began)]
    outcome = conclude(checks)
    (terminal.print_json if options.output == "json" else _print)(outcome)
    return 0 if outcome.passed else 1
