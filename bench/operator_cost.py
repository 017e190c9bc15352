"""Measures the operator in a cluster that has the chart: operator_cost.py CONTEXT URL [FINISHED-JOBS].

It makes jobs in the namespace prony-bench, and removes them. URL is a mock server that the pods can reach.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

CONTEXT, URL, *REST = sys.argv[1:]
JOBS = int(REST[0]) if REST else 500
NAMESPACE = "prony-bench"
REST_S = 60


def kubectl(*words, document=None):
    command = ["kubectl", "--context", CONTEXT, *words]
    return subprocess.run(
        command, input=document and json.dumps(document), text=True, stdout=subprocess.PIPE, check=True
    ).stdout


def job(name, **spec):
    benchmark = {"endpoint": {"urls": [URL]}, "dataset": {"isl": 64, "osl": 8}}
    metadata = {"name": name, "namespace": NAMESPACE}
    return {
        "apiVersion": "prony.dev/v1alpha1",
        "kind": "BenchmarkJob",
        "metadata": metadata,
        "spec": {"benchmark": benchmark, **spec},
    }


def seconds_to_first_request(name):
    created = time.time()
    kubectl("create", "-f", "-", document=job(name, ttlSecondsAfterFinished=0))
    kubectl("wait", "-n", NAMESPACE, f"bj/{name}", "--for", "condition=PodsRemoved", "--timeout", "3m")
    with tempfile.TemporaryDirectory() as folder:
        fetch = ["kube", "results", name, "-n", NAMESPACE, "--context", CONTEXT, "--output", folder]
        subprocess.run([sys.executable, "-m", "prony", *fetch], stdout=subprocess.DEVNULL, check=True)
        lines = Path(folder, "profile_export.jsonl").read_text().splitlines()
    return min(json.loads(line)["metadata"]["request_start_ns"] for line in lines) / 1e9 - created


def api_calls():
    """As the API server counts them, for the kinds that the operator can touch."""
    found = Counter()
    for labels, count in re.findall(
        r"^apiserver_request_total\{(.*)\} (\S+)", kubectl("get", "--raw", "/metrics"), re.M
    ):
        label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        if label["resource"] in ("benchmarkjobs", "benchmarksweeps", "jobs", "pods", "secrets", "leases"):
            found[f"{label['verb']} {label['resource']}"] += float(count)
    return found


def resident_mb():
    found = kubectl("get", "services", "-A", "-l", "app.kubernetes.io/component=results", "-o", "json")
    service = json.loads(found)["items"][0]["metadata"]
    metrics = kubectl(
        "get", "--raw", f"/api/v1/namespaces/{service['namespace']}/services/{service['name']}:metrics/proxy/metrics"
    )
    return float(re.search(r"^process_resident_memory_bytes (\S+)", metrics, re.M)[1]) / 1e6


kubectl("create", "namespace", NAMESPACE)
try:
    starts = [seconds_to_first_request(f"start-{number}") for number in range(3)]
    print(f"creation to first request: {statistics.median(starts):.1f} s, of", [round(each, 1) for each in starts])
    # Each gets the status of a real run, so that it is as large as one.
    whole = json.loads(kubectl("get", "-n", NAMESPACE, "bj/start-0", "-o", "json"))["status"]
    kubectl(
        "create",
        "-f",
        "-",
        document={"kind": "List", "apiVersion": "v1", "items": [job(f"old-{n}", cancel=True) for n in range(JOBS)]},
    )
    kubectl(
        "wait",
        "-n",
        NAMESPACE,
        f"bj/old-{JOBS - 1}",
        "--for",
        "jsonpath={.status.announced}=finished",
        "--timeout",
        "5m",
    )
    old = [job(f"old-{n}") | {"status": whole} for n in range(JOBS)]
    kubectl(
        "apply",
        "--server-side",
        "--force-conflicts",
        "--subresource",
        "status",
        "-f",
        "-",
        document={"kind": "List", "apiVersion": "v1", "items": old},
    )
    time.sleep(20)
    before = api_calls()
    time.sleep(REST_S)
    print(
        f"at rest with {JOBS} finished jobs: {resident_mb():.0f} MB; calls by all clients in {REST_S} s:",
        dict(api_calls() - before),
    )
finally:
    kubectl("delete", "namespace", NAMESPACE)
