"""Follows the kernel log. The position, the counts and what is still to be sent are saved together, in one file."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NoReturn

import msgspec
import structlog
from msgspec import Struct
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from prony_common.errors import PronyError
from prony_common.events import NODES, Incident, NodeIncident
from prony_common.files import write_atomically
from prony_common.service import wait_for_event
from prony_telemetry.node.host import Host
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KernelLog, Record
from prony_telemetry.node.metrics import family

STATE_FORMAT = 1
MAX_SERIES = 500
MAX_UNSENT = 5000
RECENT = 200
AT_A_TIME = 5000
POLL_S = 1
PACE_S = 0.2
REOPEN_S = 30
LABELS = ["kind", "code", "severity", "device", "gpu"]


class Count(Struct):
    labels: list[str]
    events: int
    last: float


class State(Struct):
    format_version: int = STATE_FORMAT
    boot: str = ""
    log: str = ""
    position: int = 0
    lost: int = 0
    gpus: dict[str, str] = {}
    counts: dict[str, Count] = {}
    recent: list[NodeIncident] = []
    unsent: list[NodeIncident] = []
    fault: Incident | None = None
    """The first critical one since the node's condition was last written."""
    condition_written: bool = False


def time_of(record: Record) -> datetime:
    ago = 0 if record.since_boot_s is None else max(0, time.monotonic() - record.since_boot_s)
    return datetime.fromtimestamp(time.time() - ago, UTC)


class Watcher(Collector):
    def __init__(self, host: Host, folder: Path, announces: bool) -> None:
        self._host = host
        self._path = folder / "agent.json"
        self._announces = announces
        self.readable = False
        self.to_send = asyncio.Event()
        self.to_mark = asyncio.Event()
        boot = host.read("proc/sys/kernel/random/boot_id")
        earlier = State()
        with suppress(OSError, msgspec.DecodeError):
            earlier = msgspec.json.decode(self._path.read_bytes(), type=State)
        self.state = earlier
        if earlier.boot != boot:  # a file outlasts a boot, and the ring does not
            position = 0 if earlier.log == "ring" else earlier.position
            self.state = State(
                boot=boot, log=earlier.log, position=position, recent=earlier.recent, unsent=earlier.unsent
            )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, msgspec.json.encode(self.state))
        except OSError as error:
            raise PronyError(f"Cannot write in {folder}: {error.strerror}.", "Choose another --state-dir.") from None

    def save(self) -> None:
        """A full disk must not stop the watch."""
        try:
            write_atomically(self._path, msgspec.json.encode(self.state))
        except OSError as error:
            structlog.get_logger().warning("cannot save the position", error=error.strerror)

    def _take(self, incident: Incident, record: Record) -> None:
        state = self.state
        when = time_of(record)
        labels = [incident.kind, incident.code, incident.severity, incident.device, incident.gpu]
        if "/".join(labels) not in state.counts and len(state.counts) >= MAX_SERIES:
            labels = [incident.kind, "other", incident.severity, "", ""]
        count = state.counts.setdefault("/".join(labels), Count(labels, 0, 0))
        count.events = count.events + 1
        count.last = when.timestamp()
        place = f"{self._host.name}/{state.boot}/{state.log}/{record.position}/{record.line}"
        event = NodeIncident(sha256(place.encode()).hexdigest()[:12], NODES, self._host.name, when, incident)
        state.recent = [*state.recent[1 - RECENT :], event]
        if self._announces and (len(state.unsent) < MAX_UNSENT * (1 + (incident.severity == "critical"))):
            state.unsent.append(event)
        elif self._announces:
            state.lost += 1
        if incident.severity == "critical" and not state.fault:
            state.fault = incident
            state.condition_written = False

    def _catch_up(self, log: KernelLog) -> bool:
        """Whether there may be more. Lines that tell nothing need not be saved: reading them again is harmless."""
        parser = KernelParser(self.state.gpus)
        found = False
        records = list(islice(log.read(), AT_A_TIME))
        for record in records:
            if incident := parser.parse(record.line):
                self._take(incident, record)
                found = True
        self.state.position = log.position
        self.state.lost = self.state.lost + log.overruns
        log.overruns = 0
        if found:
            self.save()
            self.to_send.set()
            self.to_mark.set()
        return len(records) == AT_A_TIME

    async def _follow(self, log: KernelLog) -> None:
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        same = log.identity == self.state.log and (log.is_ring or log.path.stat().st_size >= self.state.position)
        self.state.log = log.identity
        log.position = self.state.position * same
        self.readable = True
        while True:
            replaced = log.was_replaced
            while self._catch_up(log):
                await asyncio.sleep(0)
            if replaced:
                self.state.position = 0
                return
            await asyncio.sleep(PACE_S if log.is_ring else POLL_S)
            if log.is_ring:
                loop.add_reader(log.descriptor, arrived.set)
                try:
                    await wait_for_event(arrived, 3600)
                finally:
                    loop.remove_reader(log.descriptor)

    async def run(self) -> NoReturn:
        while True:
            try:
                with closing(KernelLog(self._host.kernel_log)) as log:
                    await self._follow(log)
            except OSError as error:
                was_readable = self.readable
                self.readable = False
                structlog.get_logger().error("cannot read the kernel log; it needs root", error=str(error))
                await asyncio.sleep(POLL_S if was_readable else REOPEN_S)

    def collect(self) -> Iterator[Metric]:
        state = self.state
        counts = list(self.state.counts.values())
        families = {
            "events_total": ("Since the boot", LABELS, [(*each.labels, each.events) for each in counts]),
            "event_timestamp_seconds": ("Of the last one", LABELS, [(*each.labels, each.last) for each in counts]),
            "log_readable": ("Whether the agent reads the kernel's log", [], [(self.readable,)]),
            "lost_total": ("Lines that were overwritten unread, and events dropped unsent", [], [(state.lost,)]),
            "events_unsent": ("Waiting for the bus", [], [(len(state.unsent),)]),
        }
        for name, (meaning, labels, rows) in families.items():
            yield family(f"prony_node_kernel_{name}", meaning, labels, rows, node=self._host.name)  # type: ignore[arg-type]
