"""Times prony kube debug -A among 5,000 pods and 500 nodes: debug_cost.py CONTEXT.

The objects exist only in the API server, and are removed afterwards. Use a cluster that may be changed.
"""

import asyncio
import json
import re
import resource
import statistics
import sys
import time
from datetime import UTC, datetime

from prony_kube import names
from prony_kube.api import Api, unless

NODES = 500
PODS = 5000
PLACE = "prony-bench"
LABELS = {"prony-bench": "debug"}
ROOM = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": "8"}


async def add_pod(api, number):
    """Of each ten, eight hold a node's GPUs, one crashes, and one finds no room."""
    kind = number % 10
    name = f"pod-{number}"
    env = [{"name": f"SETTING_{n}", "value": f"{name}-{n}"} for n in range(8)] + [
        {"name": "TOKEN", "value": f"t{number}x7k2m"}
    ]
    limits = {"cpu": "2", "memory": "8Gi", "nvidia.com/gpu": 4 if kind == 9 else int(kind < 8)}
    spec = {"containers": [{"name": "main", "image": "llm:1", "env": env, "resources": {"limits": limits}}]}
    spec |= {"schedulerName": "bench"} if kind == 9 else {"nodeName": f"bench-{number // 10}"}
    await api.create(
        names.POD, PLACE, {"metadata": {"name": name}, "spec": spec | {"terminationGracePeriodSeconds": 0}}
    )
    state = {"waiting": {"reason": "CrashLoopBackOff"}} if kind == 8 else {"running": {}}
    container = {
        "name": "main",
        "image": "llm:1",
        "ready": kind < 8,
        "restartCount": 3 if kind == 8 else 0,
        "state": state,
    }
    status = {
        "phase": "Running",
        "containerStatuses": [container],
        "conditions": [{"type": "Ready", "status": str(kind < 8)}],
    }
    refused = {"type": "PodScheduled", "status": "False", "message": "500 Insufficient nvidia.com/gpu."}
    await api.call(
        "PATCH", names.POD.path(PLACE, name, "status"), {"status": {"conditions": [refused]} if kind == 9 else status}
    )


async def add_node(api, number):
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": datetime.now(UTC)}
    status = {"capacity": ROOM, "allocatable": ROOM, "conditions": [ready]}
    await api.create(names.NODE, "", {"metadata": {"name": f"bench-{number}", "labels": LABELS}, "status": status})


async def each(count, work, api):
    for start in range(0, count, 20):
        await asyncio.gather(*(work(api, number) for number in range(start, start + 20)))


async def pod_requests(api):
    async with api.open("GET", "/metrics") as reply:
        found = re.findall(
            r'^apiserver_request_total{.*resource="pods".*subresource="(?:log)?",verb="(?:GET|LIST)".* (\S+)',
            await reply.text(),
            re.M,
        )
    return sum(map(float, found))


async def main():
    async with Api(context=sys.argv[1]) as api:
        await unless(409, api.create(names.NAMESPACE, "", {"metadata": {"name": PLACE}}))
        await asyncio.sleep(2)  # for its service account
        try:
            await each(NODES, add_node, api)
            await each(PODS, add_pod, api)
            await asyncio.sleep(15)
            times = []
            command = ["-m", "prony", "kube", "debug", "-A", "-o", "json", "--context", sys.argv[1]]
            for _ in range(3):
                before = await pod_requests(api)
                began = time.monotonic()
                process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
                report = json.loads((await process.communicate())[0])
                times.append(time.monotonic() - began)
                print(f"{times[-1]:.1f} s, {await pod_requests(api) - before:.0f} reads of pods", report["summary"])
            print(
                [(found["id"], len(found["objects"])) for found in report["findings"][:5]],
                len(report["nodes"]),
                "nodes",
            )
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"median {statistics.median(times):.1f} s, {peak:.0f} MB")
        finally:
            await api.call("DELETE", names.NODE.path(), labelSelector="prony-bench")
            await api.delete(names.NAMESPACE.path(None, PLACE))


asyncio.run(main())
