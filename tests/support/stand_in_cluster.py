"""A stand-in for a cluster's API server, its node agents and its Prometheus. Any path can refuse or hang."""

import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import yaml

from support.processes import fetch

HANG = "hang"
AGENT_LABELS = {"app.kubernetes.io/name": "prony", "app.kubernetes.io/component": "agent"}


def node(name, gpus=8, ready=True, cordoned=False, fault=""):
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
    conditions = [{"type": "Ready", "status": str(ready), "message": "The kubelet is silent."}]
    if fault:
        conditions.append({"type": "GpuFault", "status": "True", "reason": "Xid79", "message": fault})
    return {
        "metadata": {"name": name, "uid": name, "labels": {"nodepool": "big"}},
        "spec": {"unschedulable": cordoned},
        "status": {"capacity": room, "allocatable": room, "conditions": conditions},
    }


def pod(namespace, name, on=None, gpus=0, **labels):
    """Without a node it is pending."""
    metadata = {"name": name, "namespace": namespace, "uid": f"{namespace}-{name}", "labels": labels}
    metadata["creationTimestamp"] = "2025-06-03T08:00:00Z"
    container = {"name": "main", "image": "llm:2", "resources": {"requests": {"nvidia.com/gpu": str(gpus)}}}
    if not on:
        return {"metadata": metadata, "spec": {"containers": [container]}, "status": {"phase": "Pending"}}
    status = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "main", "ready": True, "restartCount": 0, "state": {"running": {}}}],
    }
    return {"metadata": metadata, "spec": {"nodeName": on, "containers": [container]}, "status": status}


def agent(on):
    item = pod("prony", f"agent-{on}", on, **AGENT_LABELS)
    item["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    return item


def incident(on, gpu, minutes_ago=0):
    time = (datetime.now(UTC) - timedelta(minutes=minutes_ago)).isoformat()
    seen = {"kind": "xid", "code": "79", "device": "0000:91:00", "gpu": gpu, "severity": "critical"}
    seen |= {"meaning": "The GPU has fallen off the bus", "action": "Drain the node."}
    seen |= {"logged_at": "", "process": "", "message": ""}
    return {
        "type": "dev.prony.node.incident",
        "run": "1",
        "namespace": "_nodes",
        "node": on,
        "time": time,
        "incident": seen,
    }


def log_of(*lines):
    """A line a second, until a moment ago."""
    first = datetime.now(UTC) - timedelta(seconds=len(lines) + 1)
    return "".join(f"{(first + timedelta(seconds=place)).isoformat()} {line}\n" for place, line in enumerate(lines))


def _is_selected(item, namespace, query):
    metadata = item["metadata"]
    labels = {f"{key}={value}" for key, value in metadata.get("labels", {}).items()}
    wanted = set(filter(None, query.get("labelSelector", "").split(",")))
    on_node = query.get("fieldSelector", "").partition("spec.nodeName=")[2]
    is_placed = not on_node or item["spec"].get("nodeName") == on_node
    return namespace in (None, metadata.get("namespace")) and labels >= wanted and is_placed


class Cluster:
    """`objects` are by plural, and `logs` and `incidents` by pod.

    `faults` has a status, or HANG, for each piece of a request's path and query. Prometheus is under /prometheus: the
    real one at `relayed`, or else one that has no series.
    """

    def __init__(self, relayed=None, **objects):
        self.objects = objects
        self.logs = {}
        self.incidents = {}
        self.faults = {}
        self.relayed = relayed
        self.closed = threading.Event()

    def _prometheus(self, address):
        if self.relayed:
            return fetch(self.relayed + address.removeprefix("/prometheus"))
        return {"data": {"resultType": "vector", "result": []}}

    def _body(self, address):
        url = urlsplit(address)
        parts = url.path.rstrip("/").split("/")
        if parts[1] == "prometheus":
            return self._prometheus(address)
        if parts[-1] == "version":
            return {}
        if parts[-1] == "log":
            return self.logs.get(parts[-2], "")
        if parts[-2] == "proxy":
            name = parts[-3].partition(":")[0]
            return self.incidents.get(name, []) if parts[-1] == "incidents" else {"lines": [], "gaps": []}
        if parts[-2] == "apis":
            return None
        namespace = parts[-2] if parts[-3] == "namespaces" else None
        query = dict(parse_qsl(url.query))
        items = [each for each in self.objects.get(parts[-1], []) if _is_selected(each, namespace, query)]
        return {"metadata": {}, "items": items}

    def answer(self, address):
        fault = next((fault for piece, fault in list(self.faults.items()) if piece in unquote_plus(address)), None)
        if fault == HANG:
            self.closed.wait()
            return 500, ""
        if fault:
            return fault, json.dumps({"message": "It is refused", "error": "too many samples"})
        body = self._body(address)
        return 404 if body is None else 200, body if isinstance(body, str) else json.dumps(body)

    @contextmanager
    def running(self, folder):
        """Yields the variables that point Prony at it."""
        cluster = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = cluster.answer(self.path)
                with suppress(OSError):  # the client has stopped waiting
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        with Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}"
            config = {
                "current-context": "here",
                "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me", "namespace": "a"}}],
                "clusters": [{"name": "here", "cluster": {"server": url}}],
                "users": [{"name": "me", "user": {}}],
            }
            (folder / "kubeconfig").write_text(yaml.safe_dump(config))
            try:
                yield {
                    "KUBECONFIG": str(folder / "kubeconfig"),
                    "PRONY_PROMETHEUS_URL": f"{url}/prometheus",
                    "PRONY_AGENT_TOKEN": "the-agents-token",
                }
            finally:
                self.closed.set()
                server.shutdown()
