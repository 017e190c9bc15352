"""The server's own trace, which a run has if it was given --server-profiler-dir."""

from contextlib import suppress

from msgspec import Struct

from prony_analysis.runs import Run, newer_prony, read_json
from prony_common.errors import PronyError
from prony_common.files import kernel_profile_name
from prony_common.kernel_traces import CLASS_TITLES, TRACE_FORMAT, Trace
from prony_common.profiles import Profile


class KernelClass(Struct):
    """`share` is of all kernels' time, from 0 to 1."""

    title: str
    ms: float
    share: float


def stored_trace(run: Run) -> Trace | None:
    path = run.folder / kernel_profile_name(run.names)
    trace = read_json(path, Profile).trace if path.exists() else None
    if trace and trace.format_version > TRACE_FORMAT:
        raise newer_prony(path)
    return trace


def trace_of(run: Run) -> Trace | None:
    """If it cannot be read, the explanation's caveats say so."""
    with suppress(PronyError):
        return stored_trace(run)
    return None


def kernel_classes(run: Run) -> list[KernelClass]:
    if not (trace := trace_of(run)):
        return []
    times = {name: microseconds for name, microseconds in trace.classes.items() if microseconds}
    return [KernelClass(CLASS_TITLES[name], each / 1000, each / trace.kernel_us) for name, each in times.items()]
