"""`prony node xid`."""

import gzip
import io
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from prony._arguments import Parser
from prony._output import terminal
from prony._output.notes import note
from prony_common.errors import PronyError, UsageError
from prony_common.events import Incident
from prony_common.files import text_lines
from prony_telemetry.node.journal import as_text
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KMSG, KernelLog

MAX_EVENTS = 500_000
MAX_BYTES = 4 << 30
SEVERITIES = ("critical", "warning", "application", "info")
KIND_NAMES = {"xid": "Xid", "sxid": "SXid", "aer": "AER", "oom": "OOM", "link": "link"}
GZIP_MAGIC = b"\x1f\x8b"
UNSUPPORTED_MAGIC = (b"PK\x03\x04", b"LPKS", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"BZh9")  # zip, journal, xz, zstd, bzip2


def _kernel_log_lines() -> Iterator[str]:
    with closing(KernelLog(KMSG)) as log:
        yield from (record.line for record in log.read())


def _stream_lines(stream: io.BufferedReader, name: str) -> Iterator[str]:
    unpacked: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == GZIP_MAGIC else stream
    if unpacked.peek(8)[:4] in UNSUPPORTED_MAGIC:
        raise UsageError(
            f"{name} is packed, and not with gzip.", "Unpack it. For a journal file, use journalctl -k --file."
        )
    yield from map(as_text, text_lines(unpacked))


def _lines(file: str | None) -> Iterator[str]:
    if file is not None and file != "-":
        with Path(file).open("rb") as stream:
            yield from _stream_lines(stream, file)
        return
    stdin = sys.stdin.buffer
    assert isinstance(stdin, io.BufferedReader)
    # Under cron the input is not a terminal, but it is empty.
    if file is None and (sys.stdin.isatty() or not stdin.peek(1)):
        yield from _kernel_log_lines()
    else:
        yield from _stream_lines(stdin, "The input")


def _read_incidents(file: str | None) -> tuple[list[Incident], str]:
    """The incidents, and the reason if the file was not read to its end."""
    incidents = list[Incident]()
    parser = KernelParser()
    size = 0
    try:
        for line in _lines(file):
            if incident := parser.parse(line):
                incidents.append(incident)
            size += len(line)
            if size > MAX_BYTES or len(incidents) > MAX_EVENTS:
                return incidents, f"It has over {MAX_BYTES >> 30} GiB or {MAX_EVENTS:,} events; the rest was not read."
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return incidents, f"{file or 'The input'} is cut off or damaged; the rest was not read."
    except OSError as error:
        fix = "Check the path." if file else "Run it as root, or: journalctl -k | prony node xid"
        raise PronyError(f"Cannot read {file or KMSG}: {error.strerror}.", fix) from None
    return incidents, ""


def _print_groups(incidents: list[Incident]) -> None:
    groups = defaultdict(list)
    for each in incidents:
        groups[each.kind, each.code, each.device, each.severity].append(each)
    rows = [["event", "device", "count", "severity", "meaning", "last"]]
    events_by_action = defaultdict(list)
    for group in sorted(groups.values(), key=lambda group: (SEVERITIES.index(group[0].severity), -len(group))):
        last = group[-1]
        event = f"{KIND_NAMES[last.kind]} {last.code}"
        rows.append([event, last.device, f"{len(group):,}", last.severity, last.meaning, last.logged_at])
        if last.action != "None.":
            events_by_action[last.action].append(event)
    terminal.print_table(rows, text_columns=(0, 1, 3, 4, 5))
    gpus = {each.device: each.gpu for each in incidents if each.gpu}
    terminal.print_facts(("GPU", f"{device} is {gpu}") for device, gpu in gpus.items())
    for action, events in events_by_action.items():
        terminal.print_facts([("Action", f"{', '.join(dict.fromkeys(events))}: {action}")])


def _as_json(incident: Incident) -> dict[str, object]:
    fields: dict[str, object] = msgspec.to_builtins(incident)
    return {"xid": int(incident.code), **fields} if incident.kind == "xid" else fields


def xid_command(arguments: list[str]) -> int:
    purpose = "Lists the Xid events in dmesg or journal output, or in an NVIDIA bug report, gzipped or not."
    parser = Parser("node xid", "[FILE] [FLAG ...]", purpose)
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="Log to read. Default: piped input, or else this host's kernel log.")
    add("--all", action="store_true", help="With -o json, also list SXid, AER, out-of-memory and link events.")
    add("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    options = parser.read(arguments)
    incidents, error = _read_incidents(options.file)
    xids = [each for each in incidents if each.kind == "xid"]
    if options.output == "json":
        listed = incidents if options.all else xids
        terminal.print_json([_as_json(each) for each in listed])
    else:
        if incidents:
            _print_groups(incidents)
        critical = sum(each.severity == "critical" for each in xids)
        terminal.print_answer(
            f"{len(xids):,} Xid event(s), {critical:,} of them critical." if xids else "No Xid event."
        )
    if error:
        note(f"Error: {error}")
        return 1
    return 0
