"""A run's private nats-server: on loopback, on a free port, behind a random token."""

import asyncio
import json
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from time import monotonic

import structlog

from prony_common.bus.jetstream import TOKEN_VARIABLE
from prony_common.errors import PronyError
from prony_common.processes import describe_exit
from prony_scheduler.local import MAX_RESTARTS

START_LIMIT_S = 30
LEAN_HEAP = {"GOGC": "40"}
# The token comes from the environment, so that it is in no file and no command line.
CONFIG = f'host: "127.0.0.1"\nauthorization {{ token: ${TOKEN_VARIABLE} }}\njetstream {{ store_dir: "." }}\n'


def find() -> str | None:
    return shutil.which("nats-server")


def new_token() -> str:
    return "t" + secrets.token_hex(24)


class NatsServer:
    def __init__(self, program: str, store: Path, group: int) -> None:
        """It joins the process `group`, and ends with it."""
        self._program = Path(program).absolute()
        self._store = store
        self._group = group
        self._port = -1
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> str:
        """Returns its URL."""
        for _ in range(1 + MAX_RESTARTS):
            if url := await self._try_to_start():
                return url
        raise PronyError(f"nats-server was killed {1 + MAX_RESTARTS} times while it started.")

    async def _try_to_start(self) -> str | None:
        """None if it was killed from outside before it was ready."""
        environment = {name: os.environ[name] for name in (TOKEN_VARIABLE, "PATH") if name in os.environ}
        try:
            self._store.mkdir(parents=True, exist_ok=True)
            (self._store / "bus.conf").write_text(CONFIG)
            with (self._store / "bus.log").open("w") as output:
                process = self._process = subprocess.Popen(
                    [self._program, "--config", "bus.conf", "--port", str(self._port), "--ports_file_dir", "."],
                    cwd=self._store,
                    env=environment | LEAN_HEAP,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._group,
                )
        except OSError as error:
            raise PronyError(f"Cannot start nats-server in {self._store}: {error.strerror}.") from None
        deadline = monotonic() + START_LIMIT_S
        while process.poll() is None and monotonic() < deadline:
            for listing in self._store.glob(f"*_{process.pid}.ports"):
                with suppress(ValueError):  # half written
                    url: str = json.loads(listing.read_bytes())["nats"][0]
                    self._port = int(url.rpartition(":")[2])
                    return url
            await asyncio.sleep(0.004)
        if process.returncode in (-signal.SIGKILL, -signal.SIGTERM):
            return None
        said = (self._store / "bus.log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise PronyError(f"{self._program} did not start: {said or 'it said nothing'}", "Prony needs 2.9 or later.")

    async def keep_alive(self) -> None:
        for _ in range(MAX_RESTARTS):
            assert self._process
            while (status := self._process.poll()) is None:
                await asyncio.sleep(0.1)
            structlog.get_logger().warning("a process died", process="nats-server", how=describe_exit(status))
            await self.start()
        raise PronyError(f"nats-server died {MAX_RESTARTS} times.", f"See {self._store / 'bus.log'}.")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
