"""`prony node xid`."""

import gzip
import io
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from prony._arguments import Parser, note
from prony._output import terminal
from prony_common.errors import PronyError, UsageError
from prony_common.events import Incident
from prony_common.files import text_lines
from prony_telemetry.node.journal import as_text
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KMSG, KernelLog

MAX_EVENTS = 500_000
MAX_BYTES = 4 << 30
GRAVEST_FIRST = ("critical", "warning", "application", "info")


def _lines(file: str | None) -> Iterator[str]:
    if file is None and sys.stdin.isatty():
        with closing(KernelLog(KMSG)) as log:
            yield from (record.line for record in log.read())
        return
    with nullcontext(sys.stdin.buffer) if file in (None, "-") else Path(file or "").open("rb") as given:
        assert isinstance(given, io.BufferedReader)
        if file is None and not given.peek(1):  # as under cron, with nothing piped in
            with closing(KernelLog(KMSG)) as log:
                yield from (record.line for record in log.read())
            return
        unpacked: Any = gzip.GzipFile(fileobj=given) if given.peek(2)[:2] == b"\x1f\x8b" else given
        if unpacked.peek(8)[:4] in (b"PK\x03\x04", b"LPKS", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"BZh9"):
            raise UsageError(
                f"{file} is packed, and not with gzip.",
                "Unpack it; for a journal's own file, use journalctl -k --file.",
            )
        yield from map(as_text, text_lines(unpacked))


def read_incidents(file: str | None) -> tuple[list[Incident], str]:
    """And what kept the rest from being read."""
    found = list[Incident]()
    parser = KernelParser()
    size = 0
    try:
        for line in _lines(file):
            found += filter(None, [parser.parse(line)])
            if (size := size + len(line)) > MAX_BYTES or len(found) > MAX_EVENTS:
                return found, f"It has over {MAX_BYTES >> 30} GiB or {MAX_EVENTS:,} events; the rest was not read."
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return found, f"{file} is cut off or damaged; the rest was not read."
    except OSError as error:
        fix = "Check the path." if file else "Run it as root, or: journalctl -k | prony node xid"
        raise PronyError(f"Cannot read {file or KMSG}: {error.strerror}.", fix) from None
    return found, ""


def print_incidents(incidents: list[Incident]) -> None:
    counts = Counter((each.kind, each.code, each.device, each.severity) for each in incidents)
    last = {(each.kind, each.code, each.device, each.severity): each for each in incidents}
    ranked = sorted(last.items(), key=lambda item: (GRAVEST_FIRST.index(item[1].severity), -counts[item[0]]))
    names = {"xid": "Xid", "sxid": "SXid", "aer": "AER", "oom": "OOM", "link": "link"}
    rows = [
        [
            f"{names[each.kind]} {each.code}",
            each.device,
            f"{counts[key]:,}",
            each.severity,
            each.meaning,
            each.logged_at,
        ]
        for key, each in ranked
    ]
    terminal.print_table(
        [["event", "device", "count", "severity", "meaning", "last"], *rows], text_columns=(0, 1, 3, 4, 5)
    )
    actions: dict[str, dict[str, None]] = {}
    for row, (_, each) in zip(rows, ranked, strict=True):
        actions.setdefault(each.action, {})[row[0]] = None
    gpus = [
        ("GPU", f"{device} is {gpu}")
        for device, gpu in {each.device: each.gpu for each in incidents if each.gpu}.items()
    ]
    terminal.print_facts(
        [
            *gpus,
            *(("Action", f"{', '.join(events)}: {action}") for action, events in actions.items() if action != "None."),
        ]
    )


def xid_command(arguments: list[str]) -> int:
    purpose = "Lists the Xid events in dmesg or journal output, or in an NVIDIA bug report, gzipped or not."
    parser = Parser("node xid", "[FILE] [FLAG ...]", purpose)
    parser.add_argument("file", metavar="FILE", nargs="?", help="default: what is piped in, or this host's kernel log")
    parser.add_argument("--all", action="store_true", help="in JSON too: SXid, AER, out-of-memory and link events")
    parser.add_argument("-o", "--output", choices=("table", "json"), help="table or json")
    options = parser.read(arguments)
    incidents, trouble = read_incidents(options.file)
    if options.output == "json":
        chosen = (each for each in incidents if options.all or each.kind == "xid")
        terminal.print_json(
            [({"xid": int(each.code)} if each.kind == "xid" else {}) | msgspec.to_builtins(each) for each in chosen]
        )
    else:
        print_incidents(incidents) if incidents else None
        xids = [each for each in incidents if each.kind == "xid"]
        grave = sum(each.severity == "critical" for each in xids)
        terminal.print_answer(f"{len(xids):,} Xid event(s), {grave:,} of them critical." if xids else "No Xid event.")
    note(f"Error: {trouble}") if trouble else None
    return int(bool(trouble))
