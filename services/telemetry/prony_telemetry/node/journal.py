"""Searches a host's own logs: the kernel's ring, and the journal with the kubelet's and the runtime's lines."""

import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime

import msgspec

from prony_common.masking import mask
from prony_monitoring.logs import LONGEST_LINE, Found, Line, Search, level_of
from prony_telemetry.node.host import Host
from prony_telemetry.node.kmsg import KernelLog
from prony_telemetry.node.watcher import time_of

UNITS = {
    "kubelet": ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"),
    "runtime": ("containerd", "crio", "docker"),
}
LIMIT_S = 20


def _kernel(host: Host) -> Iterator[Line]:
    with closing(KernelLog(host.kernel_log)) as log:
        for record in log.read():
            level = "error" if "Xid (" in record.text else level_of("", record.priority)
            # A plain file's lines are no newer than it is.
            time = time_of(record) if record.since_boot_s else datetime.fromtimestamp(log.path.stat().st_mtime, UTC)
            yield Line(time, host.name, "kernel", level, record.text[:LONGEST_LINE])


def _time_and_text(entry: dict[str, object]) -> tuple[datetime, str]:
    message = entry.get("MESSAGE") or ""
    text = bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    return datetime.fromtimestamp(int(str(entry["__REALTIME_TIMESTAMP"])) / 1e6, UTC), text


def as_text(line: str) -> str:
    """An entry of `journalctl -o json` as its time and message. Any other line stays as it is."""
    if '"__REALTIME_TIMESTAMP"' in line:
        with suppress(ValueError, KeyError, TypeError, OverflowError, OSError, RecursionError):
            when, text = _time_and_text(msgspec.json.decode(line[line.index("{") :]))
            return f"{when.isoformat()} {text}"
    return line


def _line(host: Host, entry: dict[str, object]) -> Line:
    when, text = _time_and_text(entry)
    unit = str(entry.get("_SYSTEMD_UNIT", "")).removesuffix(".service")
    source = next((name for name, units in UNITS.items() if unit in units), "journal")
    level = level_of(text, int(str(entry.get("PRIORITY", 6))))
    source = "kernel" if entry.get("_TRANSPORT") == "kernel" else source
    return Line(when, host.name, source, level, text[:LONGEST_LINE])


def _journal(command: list[str], host: Host, search: Search, gaps: list[str]) -> Iterator[Line]:
    """The newest first. The text is matched here, so it never reaches a command line."""
    span = [f"--since=@{int(search.since.timestamp())}", f"--until=@{search.until.timestamp() + 1:.0f}"]
    units = [f"--unit={unit}" for name, own in UNITS.items() if search.wants(name) for unit in own]
    words = [
        *command,
        "--no-pager",
        "--all",
        "--reverse",
        "--output=json",
        *span,
        *([] if search.wants("journal") else units),
    ]
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        (timer := threading.Timer(LIMIT_S, process.kill)).start()
        try:
            for data in process.stdout or ():
                with suppress(ValueError, KeyError, TypeError):
                    yield _line(host, msgspec.json.decode(data))
            gaps += [f"{host.name}: journalctl failed, or took over {LIMIT_S} s."] * bool(process.wait())
        finally:
            timer.cancel()
            process.kill()


def search_host(host: Host, search: Search) -> Found:
    lines = list[Line]()
    gaps = list[str]()
    try:
        lines += deque(filter(search.admits, _kernel(host)), search.limit) if search.wants("kernel") else ()
    except OSError as error:
        gaps.append(f"{host.name}: the kernel's log cannot be read: {error.strerror}.")
    if any(map(search.wants, ("journal", *UNITS))):
        if command := host.command("journalctl"):
            with closing(_journal(command, host, search, gaps)) as entries:  # type: ignore[type-var]
                wanted = (line for line in entries if line.source != "kernel" and search.admits(line))
                lines += (line for _, line in zip(range(search.limit), wanted, strict=False))
        else:
            gaps.append(f"{host.name}: it has no journalctl, so only its kernel's log was searched.")
    return Found([msgspec.structs.replace(line, text=mask(line.text)) for line in lines], gaps).newest(search.limit)
