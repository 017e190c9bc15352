"""One GPU's time: when it worked, for which kind of step, and why it did not."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prony_common.kernel_traces import CLASS_TITLES, Gap, KernelClass, StepTimes, Times
from prony_profiler.traces.classes import class_of
from prony_profiler.traces.intervals import Intervals, Ints, openers, union
from prony_profiler.traces.recording import PHASES, UNMARKED, Gpu, Process, Spans

MS = 1_000_000
STRAY_LAUNCHES = 8
STRAY_GAP = 10 * MS
STRAY_GAP_OUTSIDE_STEPS = 1 * MS
# The least gap that is taken as waiting for requests, by the phase of the step after it. Requests that decode were
# there before the gap, unless another server prefills them.
NO_REQUESTS = MS * np.array([{"prefill": 5, "decode": 500, "mixed": 500, "unmarked": 50}[name] for name in PHASES])
LONGEST_GAPS = 5
GAPS_AT_ONCE = 1 << 17
CLASSES = list(CLASS_TITLES)


class GpuTimes(NamedTuple):
    times: Times
    phases: dict[str, StepTimes]
    gaps: list[Gap]
    kernels: dict[str, tuple[int, float]]
    """Launches and microseconds."""


def _nanoseconds(microseconds: Any, origin: float = 0) -> Ints:
    values = np.asarray(microseconds) - origin
    values *= 1000
    return np.asarray(np.rint(values, out=values), np.int64)


def _us(nanoseconds: Any) -> float:
    return round(float(nanoseconds) / 1000, 3)


class _Events:
    """Columns in nanoseconds from `origin`, in order of their starts."""

    def __init__(self, spans: Spans, origin: float) -> None:
        self.order = np.argsort(spans.starts, kind="stable")
        self.starts = _nanoseconds(spans.starts, origin)[self.order]
        self.ends = _nanoseconds(spans.durations)[self.order]
        self.ends += self.starts
        self.tags = np.asarray(spans.tags)[self.order]


class _Steps:
    """A patched server marks a step twice, one mark within the other. The outer one counts."""

    def __init__(self, spans: Spans, origin: float) -> None:
        marks = _Events(spans, origin)
        outer = np.ones(len(marks.starts), bool)
        outer[1:] = marks.ends[1:] > np.maximum.accumulate(marks.ends)[:-1]
        outer[:-1] &= (marks.starts[:-1] != marks.starts[1:]) | ~outer[1:]
        self.starts = marks.starts[outer]
        self.covered = union(marks.starts, marks.ends)
        self.phases = np.append(marks.tags[outer], UNMARKED).astype(np.int8)  # also at place -1

    def phase_at(self, moments: Ints) -> NDArray[np.int8]:
        """A step lasts until the next one, since its tokens are sampled after its mark ends."""
        return self.phases[np.searchsorted(self.starts, moments, "right") - 1]

    def phase_after(self, moments: Ints) -> NDArray[np.int8]:
        return self.phases[np.searchsorted(self.starts, moments)]


def _launch_of(kernels: Spans, launches: Spans) -> NDArray[np.int32]:
    """For each kernel, the place of the call that launched it, or -1."""
    wanted = np.asarray(kernels.correlations)
    known = np.asarray(launches.correlations)
    if not len(known):
        return np.full(len(wanted), -1, np.int32)
    order = np.argsort(known).astype(np.int32)
    places = order.take(np.searchsorted(known, wanted, sorter=order), mode="clip")
    places[(known[places] != wanted) | (wanted < 0)] = -1
    return places


def _by_class(nanoseconds: Any) -> dict[KernelClass, float]:
    return {name: _us(total) for name, total in zip(CLASSES, nanoseconds, strict=True)}


class Timeline:
    def __init__(self, process: Process, gpu: Gpu, names: list[str]) -> None:
        self._names = names
        self._origin = origin = min(gpu.kernels.starts)
        self._kernels = kernels = _Events(gpu.kernels, origin)
        self._launches = process.launches
        self._launch = _launch_of(gpu.kernels, process.launches)[kernels.order]
        del kernels.order
        copies = _Events(gpu.copies, origin)
        self._copies = union(copies.starts, copies.ends)
        on_gpu = _Steps(gpu.steps, origin)
        self._steps = _Steps(process.steps, origin) if process.steps.starts else on_gpu
        self._classes = np.array([CLASSES.index(class_of(name)) for name in names], np.int8)[kernels.tags]
        # The GPU runs behind the CPU, so a kernel belongs to the step that launched it.
        self._phases = on_gpu.phase_at(kernels.starts)
        if process.steps.starts:
            launched = self._launch >= 0
            by_launch = self._steps.phase_at(_nanoseconds(process.launches.starts, origin))
            self._phases[launched] = by_launch[self._launch[launched]]

    def _launch_ends(self, kernels: Ints, otherwise: Ints) -> Ints:
        places = self._launch[kernels]
        if not self._launches.starts:
            return otherwise
        ends = np.asarray(self._launches.starts)[places] + np.asarray(self._launches.durations)[places]
        return np.where(places >= 0, _nanoseconds(ends, self._origin), otherwise)

    def _split_gaps(self, gaps: Intervals, following: Ints) -> dict[str, Ints]:
        """Each gap's length by cause. `following` is the place of the kernel that ends it."""
        count = len(self._kernels.starts)
        lengths = gaps.ends - gaps.starts
        in_steps = self._steps.covered.within(*gaps)
        copying = self._copies.within(*gaps)
        is_marked = len(self._steps.starts) > 0
        at_an_edge = np.minimum(following, count - following) <= min(STRAY_LAUNCHES, count // 5)
        is_outside = is_marked & (lengths - in_steps >= STRAY_GAP_OUTSIDE_STEPS) & (2 * in_steps < lengths)
        stray = np.where(at_an_edge & ((lengths >= STRAY_GAP) | is_outside), lengths, 0)
        copying[stray > 0] = 0
        between_steps = np.maximum(0, lengths - stray - copying - in_steps)
        is_long = between_steps >= NO_REQUESTS[self._steps.phase_after(gaps.starts)]
        no_requests = np.where(is_long, between_steps, 0)
        idle = lengths - stray - copying - no_requests
        launched = np.clip(self._launch_ends(following, gaps.starts), *gaps)
        late = launched - gaps.starts - self._copies.within(gaps.starts, launched) - no_requests
        return {
            "stray": stray,
            "copy": copying,
            "no_requests": no_requests,
            "idle": idle,
            "cpu_wait": np.clip(late, 0, idle),
        }

    def _idleness(self, rank: str) -> tuple[dict[str, int], NDArray[Any], list[Gap]]:
        """The gaps' time by cause, the idle time by phase, and the longest gaps."""
        kernels = self._kernels
        reach = np.maximum.accumulate(kernels.ends)
        after_gaps = np.flatnonzero(openers(kernels.starts, reach))[1:]
        totals = dict[str, int]()
        by_phase = np.zeros(len(PHASES))
        longest = list[Gap]()
        for following in np.array_split(after_gaps, 1 + len(after_gaps) // GAPS_AT_ONCE):
            gaps = Intervals(reach[following - 1], kernels.starts[following])
            parts = self._split_gaps(gaps, following)
            totals = {cause: totals.get(cause, 0) + int(lengths.sum()) for cause, lengths in parts.items()}
            idle = parts["idle"]
            by_phase += np.bincount(self._phases[following], idle, len(PHASES))
            for at in np.argsort(-idle, kind="stable")[:LONGEST_GAPS]:
                if idle[at]:
                    name = self._names[kernels.tags[following[at]]]
                    longest.append(Gap(_us(idle[at]), _us(gaps.starts[at]), rank, name))
        return totals, by_phase, longest

    def _step_times(self, durations: Ints, idle: NDArray[Any]) -> dict[str, StepTimes]:
        shape = len(PHASES), len(CLASSES)
        times = np.bincount(self._phases * len(CLASSES) + self._classes, durations, shape[0] * shape[1]).reshape(shape)
        launches = np.bincount(self._phases, minlength=len(PHASES))
        steps = np.bincount(self._steps.phases[:-1], minlength=len(PHASES))
        return {
            name: StepTimes(
                int(steps[at]), int(launches[at]), _us(times[at].sum()), _us(idle[at]), _by_class(times[at])
            )
            for at, name in enumerate(PHASES)
            if launches[at]
        }

    def times(self, rank: str) -> GpuTimes:
        kernels = self._kernels
        gaps, idle_by_phase, longest = self._idleness(rank)
        span = int(kernels.ends.max())
        busy = span - sum(gaps[cause] for cause in ("stray", "copy", "no_requests", "idle"))
        computes = self._classes != CLASSES.index("communication")
        computing = busy if computes.all() else union(kernels.starts[computes], kernels.ends[computes]).length
        durations = kernels.ends - kernels.starts
        launched = self._launch[self._launch >= 0]
        times = Times(
            launches=len(durations),
            kernel_us=_us(durations.sum(dtype=float)),
            busy_us=_us(busy),
            span_us=_us(span),
            copy_us=_us(gaps["copy"]),
            idle_us=_us(gaps["idle"]),
            no_requests_us=_us(gaps["no_requests"]),
            stray_us=_us(gaps["stray"]),
            cpu_wait_us=_us(gaps["cpu_wait"]) if len(launched) else None,
            communication_wait_us=_us(busy - computing),
            graph_launches=int(np.asarray(self._launches.tags)[launched].sum()),
            classes=_by_class(np.bincount(self._classes, durations, len(CLASSES))),
        )
        sums = zip(self._names, np.bincount(kernels.tags), np.bincount(kernels.tags, durations), strict=False)
        by_name = {name: (int(count), _us(total)) for name, count, total in sums if count}
        return GpuTimes(times, self._step_times(durations, idle_by_phase), longest, by_name)
