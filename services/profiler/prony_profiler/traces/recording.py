"""Keeps, of one file's events, the few numbers that the answers need."""

import gzip
import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from prony_common.errors import UsageError
from prony_common.text import decoded_log
from prony_profiler.classify import MAX_KERNELS, OTHER_KERNELS, bounded_name
from prony_profiler.traces.stream import CutOff, Event, Malformed, TraceStream

MAX_KEPT = 30_000_000
MAX_NAME = 10_000
MAX_GPUS = 1024
MAX_MICROSECONDS = 4e15  # so that a difference fits 64 bits as nanoseconds
PHASES = ("prefill", "decode", "mixed", "unmarked")
PREFILL, DECODE, MIXED, UNMARKED = range(4)
SGLANG_MODES = {"EXTEND": PREFILL, "SPLIT_PREFILL": PREFILL, "MIXED": MIXED, "DECODE": DECODE, "TARGET_VERIFY": DECODE}
GIVE_A_TRACE = "Give the .trace.json or .trace.json.gz that vLLM or SGLang wrote, or their folder."
WRITE_IT_AGAIN = "The server may still be writing it, or was stopped early. Wait, or copy or capture it again."
FOREIGN = {
    rb"^NVR|==PROF==|Kernel Name|, Context \d": ("from Nsight Compute", "Read it with prony ncu import."),
    rb"^NVIDIA Tegra Profiler|^SQLite format 3": ("an Nsight Systems report or a database", GIVE_A_TRACE),
    rb"^(PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d)|ustar[\0 ]": ("an archive", "Unpack it first."),
}
WAITS = ("cuda_sync", "cuda_event")  # they refer to a launch, but are no work
_VLLM_STEP = re.compile(r"execute_(?:\d+_)?context_(\d+)\D.{0,200}?generation_(\d+)")
_SGLANG_STEP = re.compile(r"step\[([A-Z_\d]+)")


def step_of(name: str) -> tuple[str, int] | None:
    """The server and the phase, if this annotation marks a step that has work."""
    if mark := _VLLM_STEP.match(name):
        prefills, decodes = (bool(count.strip("0")) for count in mark.groups())
        if prefills or decodes:
            return "vllm", MIXED if prefills and decodes else PREFILL if prefills else DECODE
    elif (mark := _SGLANG_STEP.match(name)) and mark[1] != "IDLE":
        return "sglang", DECODE if mark[1].startswith("DRAFT") else SGLANG_MODES.get(mark[1], UNMARKED)
    return None


class Spans:
    """Events of one kind, as columns. What `tags` means depends on the kind."""

    def __init__(self) -> None:
        self.starts = array("d")
        self.durations = array("d")
        self.tags = array("h")
        self.correlations = array("q")

    def add(self, event: Event, tag: int = 0) -> None:
        start = float(event.ts)
        duration = float(event.dur)
        if not (abs(start) < MAX_MICROSECONDS and 0 <= duration < MAX_MICROSECONDS / 1000):
            raise ValueError
        if not start and not duration:  # the profiler got no times from the GPU
            raise ValueError
        correlation = event.args.correlation if event.args else None
        self.correlations.append(-1 if correlation is None else int(correlation))
        self.starts.append(start)
        self.durations.append(duration)
        self.tags.append(tag)


class Gpu:
    def __init__(self) -> None:
        self.kernels = Spans()  # tagged with the name's number
        self.copies = Spans()
        self.steps = Spans()  # tagged with the phase


class Process:
    """One rank's events. Only a trace that SGLang has merged holds several."""

    def __init__(self) -> None:
        self.gpus: dict[str, Gpu] = defaultdict(Gpu)
        self.launches = Spans()  # tagged with whether it launches a graph
        self.steps = Spans()


class Recording:
    def __init__(self) -> None:
        self.header: dict[str, Any] = {}
        self.processes: dict[str, Process] = defaultdict(Process)
        self.names: dict[str, int] = {}
        self.servers = set[str]()
        self.is_from_pytorch = False
        self.uses_hip = False
        self.untimed = Counter[str]()  # by whether they are kernels or other events
        self.unknown = 0
        self._kept = 0
        self._gpus: dict[Any, Gpu] = {}
        self._readers = {
            "kernel": self._kernel,
            "gpu_memcpy": self._copy,
            "gpu_memset": self._copy,
            "cuda_runtime": self._launch,
            "cuda_driver": self._launch,
            "user_annotation": self._annotation,
            "gpu_user_annotation": self._annotation,
        }
        # As PyTorch named them before 1.13.
        self._readers |= {"memcpy": self._copy, "memset": self._copy, "runtime": self._launch}

    def _process(self, event: Event) -> Process:
        is_merged = isinstance(event.pid, str) and event.pid.startswith("[")
        process = self.processes[event.pid[1:60].partition("]")[0] if is_merged else ""]
        if len(self.processes) > MAX_GPUS:
            raise Malformed(f"has over {MAX_GPUS:,} ranks")
        return process

    def _gpu(self, event: Event) -> Gpu:
        if event.pid not in self._gpus:
            if len(self._gpus) >= MAX_GPUS:
                raise Malformed(f"has over {MAX_GPUS:,} GPUs")
            self._gpus[event.pid] = self._process(event).gpus[str(event.pid)[:80].rpartition(" ")[2]]
        return self._gpus[event.pid]

    def _keep(self, spans: Spans, event: Event, tag: int = 0) -> None:
        spans.add(event, tag)
        self._kept += 1

    def _kernel(self, event: Event) -> None:
        name = bounded_name(str(event.name), MAX_NAME)
        if name not in self.names:
            # JSON can spell half a character, which no output could write.
            name = OTHER_KERNELS if len(self.names) >= MAX_KERNELS else name.encode(errors="replace").decode()
        self._keep(self._gpu(event).kernels, event, self.names.setdefault(name, len(self.names)))

    def _copy(self, event: Event) -> None:
        self._keep(self._gpu(event).copies, event)

    def _launch(self, event: Event) -> None:
        if "Launch" in event.name:
            self.uses_hip = event.name.startswith("hip")
            self._keep(self._process(event).launches, event, "Graph" in event.name)

    def _annotation(self, event: Event) -> None:
        if step := step_of(event.name):
            self.servers.add(step[0])
            owner = self._process(event) if event.cat == "user_annotation" else self._gpu(event)
            self._keep(owner.steps, event, step[1])

    def add(self, events: list[Event]) -> None:
        readers = self._readers
        for event in events:
            event.cat = (event.cat or "").strip().lower()
            if event.cat in readers:
                try:
                    readers[event.cat](event)
                except (TypeError, ValueError, OverflowError, AttributeError):
                    self.untimed["kernel" if event.cat == "kernel" else "other event"] += 1
            elif event.args and event.args.correlation is not None and event.cat not in WAITS:
                self.unknown += 1
        if not self.is_from_pytorch:
            self.is_from_pytorch = any(each.cat in ("cpu_op", "python_function", "trace", *readers) for each in events)
        if self._kept > MAX_KEPT:
            raise Malformed(f"has over {MAX_KEPT:,} kernels, copies and launches, which is the limit")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def is_trace(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error):
        if path.is_file():
            with _opened(path) as file:
                return bool(re.search(rb'"(traceEvents|deviceProperties)"\s*:', file.read(1 << 16)))
    return False


def record(text: IO[str]) -> Recording:
    recording = Recording()
    stream = TraceStream(text)
    for events in stream.batches():
        recording.add(events)
    recording.header = stream.header
    if not recording.is_from_pytorch and "deviceProperties" not in stream.header:
        raise Malformed("has no event of the PyTorch profiler; it may be another tool's trace")
    return recording


def _refuse_other_formats(path: Path, head: bytes) -> None:
    for pattern, (what, fix) in FOREIGN.items():
        if re.search(pattern, head) and not head.lstrip().startswith((b"{", b"[")):
            raise UsageError(f"{path} is {what}, not a PyTorch profiler trace.", fix)


def read_recording(path: Path) -> Recording:
    try:
        with _opened(path) as file:
            _refuse_other_formats(path, file.peek(4096))
            return record(decoded_log(file))
    except (CutOff, EOFError):
        raise UsageError(f"{path} is cut off.", WRITE_IT_AGAIN) from None
    except Malformed as error:
        raise UsageError(f"{path} {error}.", GIVE_A_TRACE) from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is damaged: its gzip data cannot be read ({error}).", "Copy it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
