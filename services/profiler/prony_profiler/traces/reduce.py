"""Sums the files of a capture, one at a time, into a trace; and makes a profile of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, Literal

from prony_common.errors import UsageError, printable
from prony_common.kernel_traces import (
    CLASS_TITLES,
    NOTABLE_SHARE,
    KernelClass,
    Rank,
    Skew,
    StepTimes,
    Times,
    Trace,
    TracedKernel,
)
from prony_common.profiles import Kernel, Profile
from prony_profiler.traces.classes import class_of
from prony_profiler.traces.recording import GIVE_A_TRACE, PHASES, Recording, is_trace, read_recording
from prony_profiler.traces.timeline import LONGEST_GAPS, GpuTimes, Timeline

MAX_FILES = 4096
_TRACE_NAME = re.compile(r"(?i)trace\.json(\.gz)?$")
_RANK_IN_NAME = re.compile(r"TP-\d+(-[DPE]P-\d+)*|(?<![a-z])(dp\d+_)?(?:[a-z]{2,3}\d+_)*rank[-_]?(?P<rank>\d+)")


def trace_files(folder: Path) -> list[Path]:
    """Subfolders are left out: vLLM keeps traces of its start-up there."""
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.", "Check the path.") from None
    named = (path for path in paths if path.name.lower().endswith((".json", ".gz")))
    return [path for path in named if _TRACE_NAME.search(path.name) or is_trace(path)]


def without_repeats(paths: list[Path]) -> list[Path]:
    """Leaves out a packed copy of a file, and the one in which SGLang repeats its ranks' traces."""
    plain = {path.name for path in paths}
    paths = [path for path in paths if path.suffix != ".gz" or path.stem not in plain]
    return [path for path in paths if not path.name.startswith("merged-")] or paths


def _field(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _rank_name(path: Path, recording: Recording) -> str:
    """The file's name comes first, since data-parallel engines may each call themselves rank 0."""
    if found := _RANK_IN_NAME.search(path.name):
        if not found["rank"]:
            return found[0]
        return f"rank {int(found['rank'])}" + (f" of {found[2][:-1]}" if found[2] not in (None, "dp0_") else "")
    rank = _field(recording.header.get("distributedInfo"), "rank")
    return f"rank {rank}" if isinstance(rank, int) else printable(path.name)


def _classes(parts: Iterable[Times | StepTimes]) -> dict[KernelClass, float]:
    """The largest first."""
    totals = dict.fromkeys(CLASS_TITLES, 0.0)
    for part in parts:
        for name, microseconds in part.classes.items():
            totals[name] += microseconds
    return {name: round(totals[name], 3) for name in sorted(totals, key=lambda name: -totals[name])}


def _summed(parts: list[GpuTimes]) -> dict[str, Any]:
    fields: dict[str, Any] = {"classes": _classes(part.times for part in parts)}
    for name in Times.__struct_fields__:
        if name != "classes":
            known = [value for part in parts if (value := getattr(part.times, name)) is not None]
            fields[name] = round(sum(known), 3) if known else None
    return fields


def _phases(ranks: Iterable[list[GpuTimes]]) -> dict[str, StepTimes]:
    phases = {}
    for name in PHASES:
        by_rank = [[part.phases[name] for part in parts if name in part.phases] for parts in ranks]
        if every := [each for own in by_rank for each in own]:
            phases[name] = StepTimes(
                steps=max(sum(each.steps for each in own) for own in by_rank),
                launches=sum(each.launches for each in every),
                kernel_us=round(sum(each.kernel_us for each in every), 3),
                idle_us=round(sum(each.idle_us for each in every), 3),
                classes=_classes(every),
            )
    return phases


def _kernels(parts: list[GpuTimes]) -> list[TracedKernel]:
    launches: dict[str, int] = defaultdict(int)
    times: dict[str, float] = defaultdict(float)
    for part in parts:
        for name, (count, microseconds) in part.kernels.items():
            launches[name] += count
            times[name] += microseconds
    total = sum(times.values()) or 1
    return [
        TracedKernel(name, class_of(name), launches[name], round(times[name], 3), round(times[name] / total, 4))
        for name in sorted(times, key=lambda name: (-times[name], name))
    ]


def _skew(ranks: list[Rank]) -> Skew | None:
    """Communication is left out, since the faster ranks spend it waiting for the slowest."""
    if len({len(rank.files) for rank in ranks}) > 1:  # they do not cover the same time
        return None
    *others, slowest = sorted(ranks, key=lambda rank: rank.compute_us)
    usual = median(rank.compute_us for rank in others) if others else 0
    return Skew(slowest.name, round(slowest.compute_us / usual - 1, 4)) if usual > 0 else None


def _answer(trace: Trace) -> str:
    sentences = []
    if trace.waits_for_cpu:
        sentences.append(f"The GPU waits for the CPU {trace.share(trace.cpu_wait_us):.0%} of the time.")
    elif trace.share(trace.idle_us) >= NOTABLE_SHARE:
        sentences.append(f"The GPU is idle {trace.share(trace.idle_us):.0%} of the time; the trace does not show why.")
    if trace.waits_for_communication:
        sentences.append(f"The GPU waits for communication {trace.share(trace.communication_wait_us):.0%} of the time.")
    if not sentences:
        sentences.append(f"The GPU is busy {trace.share(trace.busy_us):.0%} of the time.")
    if slow := trace.straggler:
        sentences.append(f"The slowest GPU, {slow.slowest}, computes {slow.excess:.0%} longer than the others.")
    name, microseconds = next(iter(trace.classes.items()))
    if microseconds:
        title = "kernels of no known class" if name == "other" else CLASS_TITLES[name]
        sentences.append(f"The largest part of the kernels' time is {title}: {microseconds / trace.kernel_us:.0%}.")
    return " ".join(sentences)


class TraceBuilder:
    def __init__(self) -> None:
        self.warnings = list[str]()
        self._parts: dict[str, list[GpuTimes]] = defaultdict(list)
        self._files: dict[str, list[str]] = defaultdict(list)
        self._without_gpu = list[Path]()
        self._steps_without_gpu = 0
        self._devices = set[str]()
        self._servers = set[str]()
        self._vendor: Literal["nvidia", "amd", ""] = ""
        self._world_size = 0

    @property
    def has_kernels(self) -> bool:
        return bool(self._parts)

    def _describe(self, recording: Recording) -> None:
        header = recording.header
        devices = header.get("deviceProperties")
        first = devices[0] if isinstance(devices, list) and devices else None
        name = str(_field(first, "name") or "")[:100]
        self._devices.add(name)
        self._servers |= recording.servers
        if recording.uses_hip or "AMD" in name or header.keys() & {"roctracer_version", "hip_runtime_version"}:
            self._vendor = "amd"
        elif "NVIDIA" in name or "cupti_version" in header:
            self._vendor = "nvidia"
        if isinstance(size := _field(header.get("distributedInfo"), "world_size"), int):
            self._world_size = max(self._world_size, size)

    def add(self, path: Path) -> None:
        recording = read_recording(path)
        has_kernels = False
        for merged_rank, process in recording.processes.items():
            gpus = {number: gpu for number, gpu in process.gpus.items() if gpu.kernels.starts}
            for number, gpu in gpus.items():
                name = (merged_rank or _rank_name(path, recording)) + (f" GPU {number}" if len(gpus) > 1 else "")
                self._parts[name].append(Timeline(process, gpu, list(recording.names)).times(name))
                self._files[name].append(printable(path.name))
                has_kernels = True
        if recording.untimed["kernel"] and not has_kernels:
            raise UsageError(f"{path} is damaged: none of its kernels has a valid ts and dur.", "Capture it again.")
        for kind, count in recording.untimed.items():
            self.warnings.append(f"{count:,} {kind}(s) with no valid time are left out of {path.name}.")
        if recording.unknown:
            self.warnings.append(f"{recording.unknown:,} GPU event(s) of an unknown cat are left out of {path.name}.")
        if has_kernels:
            self._describe(recording)
        else:
            self._without_gpu.append(path)
            steps = (len(process.steps.starts) for process in recording.processes.values())
            self._steps_without_gpu = max([self._steps_without_gpu, *steps])

    def _no_gpu_work(self) -> UsageError:
        paths = self._without_gpu
        subject = f"{paths[0]} has" if len(paths) == 1 else f"The {len(paths)} traces in {paths[0].parent} have"
        steps = f", with {self._steps_without_gpu:,} step(s) of the server" if self._steps_without_gpu else ""
        return UsageError(
            f"{subject} no GPU kernel: only the CPU was recorded{steps}.",
            "It takes a worker's trace, not the frontend's, from a server that ran requests on a GPU meanwhile.",
        )

    def _all_warnings(self, ranks: list[Rank]) -> list[str]:
        warnings = list(self.warnings)
        if self._without_gpu:
            others = f" and {len(self._without_gpu) - 1} more" if self._without_gpu[1:] else ""
            warnings.append(f"Left out, with no GPU work: {self._without_gpu[0].name}{others}.")
        if len(ranks) < self._world_size:
            warnings.append(f"This is {len(ranks)} of the server's {self._world_size} ranks. Skew needs them all.")
        if repeated := next((rank for rank in ranks if rank.files[1:]), None):
            warnings.append(f"{len(repeated.files)} files are from {repeated.name}; their times are added up.")
        if len({len(rank.files) for rank in ranks}) > 1:
            warnings.append("The ranks have different numbers of files, so there is no skew. Give one capture's.")
        if len(self._devices - {""}) > 1:
            warnings.append(
                "The files are from different kinds of GPU, and are added up. prony compare shows two apart."
            )
        if not self._servers:
            warnings.append("The trace marks no steps, so prefill cannot be told from decode.")
        return list(map(printable, warnings))

    def trace(self) -> Trace:
        if not self._parts:
            raise self._no_gpu_work()
        names = sorted(self._parts, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
        ranks = [Rank(name=name, files=self._files[name], **_summed(self._parts[name])) for name in names]
        parts = [part for own in self._parts.values() for part in own]
        trace = Trace(
            **_summed(parts),
            device=", ".join(sorted(self._devices - {""})),
            vendor=self._vendor,
            server=min(self._servers, default=""),  # a patched SGLang writes vLLM's marks too
            phases=_phases(self._parts.values()),
            gaps=sorted((gap for part in parts for gap in part.gaps), key=lambda gap: -gap.idle_us)[:LONGEST_GAPS],
            ranks=ranks,
            skew=_skew(ranks),
            warnings=self._all_warnings(ranks),
            kernels=_kernels(parts),
        )
        trace.answer = _answer(trace)
        return trace


def read_traces(given: list[Path]) -> Trace:
    """Files, and folders of them."""
    paths = dict[Path, Path]()
    for each in given:
        found = without_repeats(trace_files(each)) if each.is_dir() else [each]
        if not found:
            raise UsageError(f"{each} holds no trace.", GIVE_A_TRACE)
        paths |= {path.resolve(): path for path in found}
    if len(paths) > MAX_FILES:
        raise UsageError(
            f"There are {len(paths):,} traces, and the limit is {MAX_FILES:,}.", "Give those of one capture."
        )
    builder = TraceBuilder()
    for path in paths.values():
        builder.add(path)
    return builder.trace()


def profile_of(trace: Trace) -> Profile:
    """Its kernels are in the trace's order. A trace has no counters, so nothing says what bounds them."""
    kernels = [
        Kernel(
            name=each.name,
            launches=each.launches,
            duration_us=each.kernel_us,
            time_share=each.share,
            bound_type="unknown",
            metrics={},
            occupancy_limiter="unknown",
            next_step="",
        )
        for each in trace.kernels
    ]
    return Profile(
        bound_type="unknown",
        reason=trace.answer,
        complete=True,
        launches=trace.launches,
        unclassified_launches=trace.launches,
        duration_us=trace.kernel_us,
        device=trace.device,
        shares={},
        metrics={},
        problems=[],
        kernel_count=len(kernels),
        kernels=kernels,
        trace=trace,
    )
