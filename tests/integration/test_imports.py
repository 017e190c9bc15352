"""Prony's own processes skip slow imports. A user's process is left as it was."""

import subprocess
import sys
import tomllib

import pytest

import prony as api
from support.processes import ROOT, prony

PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
IMPORT_ALL_OF_PRONY = f"""
import importlib, pkgutil
for package in {PACKAGES}:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not module.name.endswith((".__main__", ".trivial_kernel")):  # these two are scripts
            importlib.import_module(module.name)
"""
# Nothing may import aiohttp before these two, or the nats shortcut would not be tried.
IMPORT_THE_SHORTCUTS = "import prony_common.bus.jetstream, prony_kube.client"
NOT_FOR_A_RUN = ("prony_analysis.tuning", "prony_analysis.charts", "prony_results.dashboard")
IMPORT_THE_LIBRARIES = "import nats, aiohttp, kubernetes_asyncio"
USE_THE_LIBRARIES = """
import asyncio
from nats.aio.transport import WebSocketTransport

async def use():
    await WebSocketTransport()._client.close()  # without aiohttp, the constructor raises ImportError
    async with kubernetes_asyncio.client.ApiClient() as client:
        assert kubernetes_asyncio.client.CoreV1Api(client).list_namespaced_pod
    assert kubernetes_asyncio.client.models.V1Pod and kubernetes_asyncio.watch.Watch

asyncio.run(use())
"""
USE_THE_API = """
import asyncio, csv, gc, logging, os, resource, signal, sys, threading

def settings():
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": (logging.root.level, list(logging.root.handlers), logging.raiseExceptions),
        "garbage collector": (gc.get_threshold(), gc.get_freeze_count()),
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "threads": threading.active_count(),
        "CSV": csv.field_size_limit(),
        "imports": (list(sys.path), [name for name, module in sys.modules.items() if module is None]),
        "output": (sys.stdout, sys.stdout.encoding, sys.stdout.errors),
        "folder": os.getcwd(),
    }

before = settings()
import prony
run = prony.profile(sys.argv[1], osl=2, artifact_dir="run")
run.findings()
run.records()
prony.compare(run, prony.load("run"))
assert [name for name, value in settings().items() if value != before[name]] == []
"""


def run_program(*parts, arguments=(), cwd=None):
    command = [sys.executable, "-c", "\n".join(parts), *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def imported_modules(import_times):
    return {line.rpartition("|")[2].strip() for line in import_times.splitlines()}


@pytest.mark.parametrize(
    "imports",
    [
        pytest.param([IMPORT_THE_SHORTCUTS, IMPORT_ALL_OF_PRONY, IMPORT_THE_LIBRARIES], id="Prony first"),
        pytest.param([IMPORT_THE_LIBRARIES, IMPORT_THE_SHORTCUTS], id="Prony last"),
    ],
)
def test_importing_pronys_modules_leaves_the_libraries_whole(imports):
    done = run_program(*imports, USE_THE_LIBRARIES)
    assert done.returncode == 0, done.stderr


def test_the_python_api_leaves_the_callers_process_as_it_was(mock, tmp_path):
    steps = [USE_THE_API, IMPORT_THE_SHORTCUTS, IMPORT_THE_LIBRARIES, USE_THE_LIBRARIES]
    done = run_program(*steps, arguments=[mock], cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_process_behind_the_python_api_skips_aiohttp(mock, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    api.profile(mock, osl=2, artifact_dir=tmp_path)
    imported = imported_modules(capfd.readouterr().err)
    assert "nats.aio.transport" in imported
    assert "aiohttp.client" not in imported


def test_the_command_skips_aiohttp_and_the_generated_kubernetes_classes(mock, tmp_path):
    timed = {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = imported_modules(prony(f"profile -u {mock} --osl 2 --artifact-dir {tmp_path}", env=timed).stderr)
    assert "nats.aio.transport" in imported
    assert "aiohttp.client" not in imported
    assert not [name for name in imported if name.startswith(NOT_FOR_A_RUN)]

    done = prony(f"kube list --kubeconfig {tmp_path}/absent", env=timed)
    imported = imported_modules(done.stderr)
    assert "There is no kubeconfig" in done.stderr
    assert "kubernetes_asyncio.config" in imported
    assert not [name for name in imported if name.startswith("kubernetes_asyncio.client.models.")]
