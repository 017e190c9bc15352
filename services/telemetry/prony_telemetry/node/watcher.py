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
from prony_monitoring.questions import KEPT_INCIDENTS
from prony_telemetry.node.host import Host
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KernelLog, Record
from prony_telemetry.node.metrics import metric_family

STATE_FORMAT = 1
MAX_SERIES = 500
MAX_UNSENT = 5000
BATCH_SIZE = 5000
POLL_S = 1
RING_PAUSE_S = 0.2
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
    """The first critical event since the node's condition was last written."""
    condition_written: bool = False


def time_of(record: Record) -> datetime:
    ago = 0 if record.since_boot_s is None else max(0, time.monotonic() - record.since_boot_s)
    return datetime.fromtimestamp(time.time() - ago, UTC)


class Watcher(Collector):
    def __init__(self, host: Host, folder: Path, publishes: bool) -> None:
        self._host = host
        self._path = folder / "agent.json"
        self._publishes = publishes
        self.readable = False
        self.has_unsent = asyncio.Event()
        self.condition_changed = asyncio.Event()
        boot = host.read("proc/sys/kernel/random/boot_id")
        saved = State()
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._path.read_bytes(), type=State)
        self.state = saved
        if saved.boot != boot:  # a reboot clears the ring buffer, but not a file
            position = 0 if saved.log == "ring" else saved.position
            self.state = State(boot=boot, log=saved.log, position=position, recent=saved.recent, unsent=saved.unsent)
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

    def _record_incident(self, incident: Incident, record: Record) -> None:
        state = self.state
        when = time_of(record)
        labels = [incident.kind, incident.code, incident.severity, incident.device, incident.gpu]
        if "/".join(labels) not in state.counts and len(state.counts) >= MAX_SERIES:
            labels = [incident.kind, "other", incident.severity, "", ""]
        count = state.counts.setdefault("/".join(labels), Count(labels, 0, 0))
        count.events += 1
        count.last = when.timestamp()
        identity = f"{self._host.name}/{state.boot}/{state.log}/{record.position}/{record.line}"
        event = NodeIncident(sha256(identity.encode()).hexdigest()[:12], NODES, self._host.name, when, incident)
        state.recent = [*state.recent[1 - KEPT_INCIDENTS :], event]
        queue_limit = 2 * MAX_UNSENT if incident.severity == "critical" else MAX_UNSENT
        if self._publishes and len(state.unsent) < queue_limit:
            state.unsent.append(event)
        elif self._publishes:
            state.lost += 1
        if incident.severity == "critical" and not state.fault:
            state.fault = incident
            state.condition_written = False

    def _catch_up(self, log: KernelLog, parser: KernelParser) -> bool:
        """Returns whether there may be more. It saves only after an event, since other lines can be read twice."""
        found = False
        records = list(islice(log.read(), BATCH_SIZE))
        for record in records:
            if incident := parser.parse(record.line):
                self._record_incident(incident, record)
                found = True
        self.state.position = log.position
        self.state.lost += log.overruns
        log.overruns = 0
        if found:
            self.save()
            self.has_unsent.set()
            self.condition_changed.set()
        return len(records) == BATCH_SIZE

    async def _follow(self, log: KernelLog) -> None:
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        can_resume = log.identity == self.state.log and (log.is_ring or log.path.stat().st_size >= self.state.position)
        self.state.log = log.identity
        log.position = self.state.position if can_resume else 0
        self.readable = True
        parser = KernelParser(self.state.gpus)
        while True:
            replaced = log.was_replaced
            while self._catch_up(log, parser):
                await asyncio.sleep(0)
            if replaced:
                self.state.position = 0
                return
            await asyncio.sleep(RING_PAUSE_S if log.is_ring else POLL_S)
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
            "events_total": ("Kernel events since boot", LABELS, [(*each.labels, each.events) for each in counts]),
            "event_timestamp_seconds": (
                "Time of the last event",
                LABELS,
                [(*each.labels, each.last) for each in counts],
            ),
            "log_readable": ("Whether the agent reads the kernel's log", [], [(self.readable,)]),
            "lost_total": ("Lines that were overwritten unread, and events dropped unsent", [], [(state.lost,)]),
            "events_unsent": ("Events that wait for the bus", [], [(len(state.unsent),)]),
        }
        for name, (help_text, labels, rows) in families.items():
            yield metric_family(f"prony_node_kernel_{name}", help_text, labels, rows, node=self._host.name)  # type: ignore[arg-type]
