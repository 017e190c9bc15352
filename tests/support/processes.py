"""Real processes for the tests: the command, the mock server and nats-server."""

import json
import os
import shlex
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

PRONY = [sys.executable, "-m", "prony"]
ROOT = Path(__file__).parents[2]
TOKEN = "a-token-for-tests"
SHARED = ROOT.parent / "shared"


def prony(line, *more, env=None, cwd=None, **options):
    command = [*PRONY, *shlex.split(line), *map(str, more)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def summary_in(folder):
    summary = json.loads((folder / "profile_export_aiperf.json").read_text())
    scheduled, *outcomes = summary["ledger"].values()
    assert scheduled == sum(outcomes)
    assert min(outcomes) >= 0
    return summary


def records_in(folder):
    return [json.loads(line) for line in (folder / "profile_export.jsonl").read_text().splitlines()]


def trials_so_far(folder):
    return len(json.loads((folder / "series_state.json").read_text())["search"]["trials"])


def until(condition, limit_s=30, every_s=0.02):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(every_s)
    return value


def fetch(url, token=None, method=None, encoding="utf-8"):
    request = urllib.request.Request(url, headers={"X-Prony-Token": token} if token else {}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return response.read().decode(encoding)


def metric(url, name):
    return sum(float(line.split()[-1]) for line in fetch(f"{url}/metrics").splitlines() if line.startswith(name))


def descendants(root):
    """The title of every live process below this one."""
    found = {}
    for children in Path(f"/proc/{root}/task").glob("*/children"):
        with suppress(OSError):
            for pid in map(int, children.read_text().split()):
                if title := title_of(pid):
                    found |= {pid: title, **descendants(pid)}
    return found


def title_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode().strip()


@contextmanager
def mock_server(*flags):
    with subprocess.Popen([*PRONY, "mock-server", "--port", "0", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@contextmanager
def serving(folder, *flags, port=0):
    """The dashboard's address, with its closing slash."""
    command, variables = [*PRONY, "serve", folder, "--port", str(port), *flags], os.environ | {"PRONY_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


class Nats:
    def __init__(self, folder, host="127.0.0.1", prefix=(), flags=()):
        self.folder, self.port = folder, -1
        self._command = [*prefix, "nats-server", "-a", host, "-js", "-sd", folder, "--ports_file_dir", folder, *flags]
        self.start()

    def start(self):
        self.process = subprocess.Popen([*self._command, "-p", str(self.port)], stderr=subprocess.DEVNULL)
        listing = self.folder / f"nats-server_{self.process.pid}.ports"
        self.url = json.loads(until(lambda: listing.exists() and listing.read_text()))["nats"][0]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()
