"""Runs in the probe pod, with whatever Python its image has. Its output is the container's termination message."""

import json
import os
import socket
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit


def resolve(host: str) -> str:
    try:
        socket.getaddrinfo(host, None)
    except OSError as error:
        return f"{host} does not resolve: {error}"
    return ""


def call(url: str) -> "tuple[int, str]":
    parts = urlsplit(url)
    outcome = (0, "")
    for path in ("/v1/models", "/health", "/v1/health", "/"):
        try:
            return urllib.request.urlopen(f"{parts.scheme}://{parts.netloc}{path}", timeout=5).status, path
        except urllib.error.HTTPError as error:
            if not outcome[0] or error.code != 404:
                outcome = (error.code, path)
        except Exception as error:
            return 0, str(getattr(error, "reason", error))[:300]
    return outcome


if __name__ == "__main__":
    url = os.environ.get("PROBE_URL", "")
    dns_error = resolve("kubernetes.default.svc")
    host_error = resolve(urlsplit(url).hostname or "") if url else ""
    status, detail = call(url) if url and not host_error else (0, "")
    output = {"dns_error": dns_error, "host_error": host_error, "status": status, "detail": detail}
    Path("/dev/termination-log").write_text(json.dumps(output))
