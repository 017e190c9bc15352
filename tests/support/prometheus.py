"""A real Prometheus, and small servers for it to scrape."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
import yaml

from support.processes import fetch, until


def needs(*programs):
    absent = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(absent), reason=f"{', '.join(absent)} is not on PATH")


@contextmanager
def serving(answer):
    """`answer` is given the request's handler, and returns the body. Yields HOST:PORT."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = answer(self)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def daemon(command, log):
    """One of Prometheus's programs, on a free port. Yields HOST:PORT."""
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], stderr=file) as process,
    ):
        try:
            yield until(lambda: re.search(r'Listening on" address=(127.0.0.1:[1-9]\d*)', log.read_text()), 60)[1]
        finally:
            process.kill()


def query(url, promql):
    with suppress(OSError):
        return json.loads(fetch(f"{url}/api/v1/query?{urlencode({'query': promql})}"))["data"]["result"]
    return []


@contextmanager
def prometheus(folder, jobs, **config):
    """Yields its URL once it has scraped each job."""
    config |= {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": jobs}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = ["prometheus", f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    with daemon(command, folder / "prometheus.log") as address:
        until(lambda: len(query(f"http://{address}", "count by (job) (up == 1)")) == len(jobs), 60, 0.2)
        yield f"http://{address}"


def static(name, target, **more):
    return {"job_name": name, "static_configs": [{"targets": [target], "labels": more.pop("labels", {})}], **more}
