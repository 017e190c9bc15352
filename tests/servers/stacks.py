"""Starts real servers, and disturbs them in the ways that a cluster does."""

import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from support.processes import ROOT, descendants, fetch, until

START_LIMIT_S = 900  # a first start installs the server
COMMANDS = {
    "dynamo": os.environ.get("PRONY_TEST_DYNAMO") or str(ROOT / "scripts" / "dynamo"),
    **{name: os.environ.get(f"PRONY_TEST_{name.upper()}") for name in ("vllm", "ollama", "router", "transformers")},
}


@dataclass(frozen=True)
class Stack:
    """A server's flags, with NAME=VALUE for its environment. Each + begins one more of Dynamo's workers.

    `router` holds the make and the flags of a router, which then stands before one server for each part between |.
    """

    flags: str = ""
    program: str = "dynamo"
    router: str = ""

    @property
    def programs(self):
        return [self.program, *(["router"] if self.router else [])]


@dataclass
class Running:
    url: str
    worker_urls: list = field(default_factory=list)
    processes: list = field(default_factory=list)

    def engines(self):
        titles = [pair for process in self.processes for pair in descendants(process.pid).items()]
        return [pid for pid, title in titles if "dynamo.mocker" in title]


def free_ports(count):
    """The first of several in a row, below those that the kernel hands out. Each test process has its own range."""
    first = 20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    for port in range(first, first + 1000, 10):
        with suppress(OSError), ExitStack() as held:
            for each in range(port, port + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", each))
            return port
    raise OSError("No ports are free.")


def get(url):
    with suppress(OSError, ValueError):
        return json.loads(fetch(url))
    return {}


@contextmanager
def started(program, words, log, is_ready):
    settings = dict(word.split("=", 1) for word in words if word.partition("=")[0].isupper() and "=" in word)
    flags = [word for word in words if word.partition("=")[0] not in settings]
    port = free_ports(8)
    command = [*shlex.split(COMMANDS[program]), str(port), *flags]
    with log.open("a") as output:
        process = subprocess.Popen(
            command, env=os.environ | settings, stdout=output, stderr=output, start_new_session=True
        )
    try:
        until(lambda: process.poll() is not None or is_ready(f"http://127.0.0.1:{port}"), START_LIMIT_S, 0.1)
        assert process.poll() is None, log.read_text()[-3000:]
        yield port, process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def lists_a_model(url):
    return get(f"{url}/v1/models").get("data")


@contextmanager
def one_server(program, flags, log):
    words = shlex.split(flags)
    workers = words.count("+") + 1 if program == "dynamo" else 0

    def is_ready(url):
        instances = get(f"{url}/health").get("instances", []) if workers else []
        return sum(each["endpoint"] == "generate" for each in instances) == workers and lists_a_model(url)

    with started(program, words, log, is_ready) as (port, process):
        time.sleep(1 if workers > 1 else 0)  # the router learns of a worker a little after /health does
        urls = [f"http://127.0.0.1:{port + number}" for number in range(workers + 1)]
        yield Running(urls[0], urls[1:], [process])


@contextmanager
def running(stack, log):
    with ExitStack() as started_ones:
        servers = [started_ones.enter_context(one_server(stack.program, part, log)) for part in stack.flags.split("|")]
        if not stack.router:
            yield servers[0]
            return
        make, *flags = stack.router.split()
        words = [make, *(server.url for server in servers), *flags]

        def has_all(url):
            workers = get(f"{url}/workers").get("workers", [])
            return sum(each["is_healthy"] for each in workers) == len(servers)

        port, _ = started_ones.enter_context(started("router", words, log, has_all))
        processes = [process for server in servers for process in server.processes]
        yield Running(f"http://127.0.0.1:{port}", [f"http://127.0.0.1:{port + 1}"], processes)


def pause(pids, seconds):
    """As a CPU quota, or a long garbage collection, does."""
    try:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


@contextmanager
def buffering_proxy(url, hold_s):
    """Passes on what the server sends only every `hold_s` seconds. It gives its own URL."""

    async def copy(reader, writer, wait_s):
        with suppress(OSError):
            while data := await reader.read(1):
                await asyncio.sleep(wait_s)
                with suppress(TimeoutError):
                    data += await asyncio.wait_for(reader.read(1 << 20), 0.001)
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        await asyncio.gather(copy(reader, to_server, 0), copy(from_server, writer, hold_s))

    async def until_stopped(server):
        async with server:
            await asyncio.to_thread(stop.wait)

    stop = threading.Event()
    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(serve, "127.0.0.1", 0))
        thread = threading.Thread(target=runner.get_loop().run_until_complete, args=[until_stopped(server)])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            stop.set()
            thread.join()
