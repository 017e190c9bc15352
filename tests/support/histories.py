"""Made-up histories: runs by the day, sets of repeats, and a cluster's schedules with their stored results."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import msgspec
import yaml

from prony._launch.pod.inventory import take_inventory
from prony._launch.pod.results_server import platform_app
from prony_common.baselines import BaselineComparison, judged_by
from prony_common.events import Ledger
from prony_common.files import READY_MARKER
from prony_common.outcomes import outcome_of_exit
from prony_common.web import listen, serve_http
from prony_kube.controller import Report
from prony_kube.schedule_overview import readings_of
from prony_kube.store import Gate, InventoryOrder, Manifest, Retention
from support.processes import ROOT
from support.stored import store_run

FIRST_DAY = datetime(2026, 3, 1, tzinfo=UTC)
LIMITS = ["ttft.p50>+15%"]


def store_day(folder, day, tokens=None, failed=0, count=40, config=None, **more):
    """`failed` requests come on top of the `count` that succeed. `config` adds to its settings."""
    if tokens is not None:
        more["output_token_throughput"] = {"avg": tokens}
    if failed:
        more["error_request_count"] = {"avg": failed}
    start = (FIRST_DAY + timedelta(days=day)).isoformat()
    path = store_run(folder, round(100 * day), count, start_time=start, **more) / "profile_export_aiperf.json"
    summary = json.loads(path.read_text())
    summary["input_config"] |= config or {}
    path.write_text(json.dumps(summary))
    return folder


def store_repeats(folder, day, slownesses, **more):
    for number, slowness in enumerate(slownesses, 1):
        store_day(folder / f"profile_runs/run_{number:04}", day + number / 100, slowness=slowness, **more)
    return folder


def keep_scheduled(store, namespace, number, slowness, baseline=None):
    """As the operator stores the benchmark `llm-NUMBER`, after a real comparison with the baseline's files."""
    incoming = store.incoming(namespace, "uid")
    run = f"{namespace[-1]}{number:011}"
    ledger = msgspec.to_builtins(Ledger(200, 200, 0, 0, 0, 0))
    own = {"benchmark_id": run, "verdict": "valid", "ledger": ledger, "was_cancelled": False}
    (store_day(incoming / "draft/files", number, slowness=slowness, count=200, **own) / READY_MARKER).touch()
    comparison = BaselineComparison("first", "No earlier run of llm has passed, so there is no baseline yet.")
    gate = baseline and Gate(baseline.name, baseline.run, str(store.files(baseline)), LIMITS)
    found = take_inventory(incoming, InventoryOrder(gate=gate))
    comparison = found.comparison or comparison
    outcome = judged_by(outcome_of_exit(0), comparison)
    manifest = Manifest(
        kind="BenchmarkJob",
        namespace=namespace,
        name=f"llm-{number}",
        run=run,
        epoch=int((FIRST_DAY + timedelta(days=number)).timestamp()),
        stored_at=datetime.now(UTC),
        ttl_days=None,
        report=Report(exit_status=outcome.exit_code, outcome=outcome),
        runs=found.runs,
        files=found.files,
        series="llm",
        comparison=comparison,
    )
    store.keep(incoming, manifest)
    return manifest


def schedule_resource(namespace, name="llm", **status):
    """The example's."""
    schedule = yaml.safe_load((ROOT / "examples/continuous/schedule.yaml").read_text())
    own = {"name": name, "namespace": namespace, "uid": f"{namespace}-{name}", "creationTimestamp": FIRST_DAY}
    return schedule | {"metadata": own, "status": status}


def ready(reason, message=""):
    holds = str(reason in ("Waiting", "Running", "Suspended"))
    condition = {"type": "Ready", "status": holds, "reason": reason, "message": message}
    return [condition | {"lastTransitionTime": FIRST_DAY, "observedGeneration": 1}]


def benchmark_resource(schedule, number, **status):
    own = schedule["metadata"]
    metadata = {
        "name": f"{own['name']}-{number}",
        "namespace": own["namespace"],
        "uid": f"{own['namespace'][-1]}{number:011}",
        "creationTimestamp": FIRST_DAY + timedelta(days=number),
        "ownerReferences": [{"uid": own["uid"], "controller": True}],
    }
    return {"kind": "BenchmarkJob", "metadata": metadata, "status": status}


def answering(schedules, benchmarks):
    """In place of the cluster service."""

    async def ask(question):
        own = [each for each in schedules if question.namespace in ("", each["metadata"]["namespace"])]
        return msgspec.json.encode(readings_of(own, benchmarks))

    return ask


@contextmanager
def platform(store, ask):
    """The address of the chart's dashboard. Its tokens derive from "key"."""
    listener, url = listen("127.0.0.1", 0)
    settings = {"PRONY_TOKEN_KEY": "key", "PRONY_ADMIN_TOKEN": "admin", "PRONY_MAX_RESULT_BYTES": "1"}
    loop = asyncio.new_event_loop()
    serving = loop.create_task(serve_http(platform_app(store, Retention(0, 0), ask, settings), listener))

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(serving)
        loop.run_until_complete(loop.shutdown_default_executor())
        loop.close()

    (thread := threading.Thread(target=run)).start()
    try:
        yield f"{url}/"
    finally:
        loop.call_soon_threadsafe(serving.cancel)
        thread.join()
