"""A PyTorch trace in a terminal."""

from collections.abc import Iterator

from prony._output import terminal
from prony_analysis.targets import number
from prony_common.kernel_names import label
from prony_common.kernel_traces import CLASS_TITLES, SLOWS_THE_SERVER, Trace

MOST_RANKS = 16


def _ms(microseconds: float) -> str:
    return number(microseconds / 1000)


def _name(name: str, width: int) -> str:
    text = label(name)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def kernel_rows(trace: Trace, limit: int, name_width: int) -> list[list[str]]:
    rows = [["kernel", "launches", "ms", "time", "class"]]
    for place, each in enumerate(trace.kernels[:limit], 1):
        figures = [f"{each.launches:,}", _ms(each.kernel_us), f"{each.share:.1%}"]
        rows.append([f"{place:>2} {_name(each.name, name_width)}", *figures, CLASS_TITLES[each.kernel_class]])
    return rows


def class_rows(trace: Trace) -> list[list[str]]:
    phases = trace.phases if trace.server else {}
    rows = [["class", "ms", "time", *(f"{name}, ms" for name in phases)]]
    for name, microseconds in trace.classes.items():
        if microseconds:
            by_phase = (_ms(each.classes[name]) for each in phases.values())
            rows.append([CLASS_TITLES[name], _ms(microseconds), f"{microseconds / trace.kernel_us:.1%}", *by_phase])
    return [*rows, ["all", _ms(trace.kernel_us), "", *(_ms(each.kernel_us) for each in phases.values())]]


def rank_rows(trace: Trace) -> list[list[str]]:
    rows = [["GPU", "launches", "computing, ms", "communicating, ms", "idle, ms"]]
    slowest = sorted(trace.ranks, key=lambda rank: -rank.compute_us)[:MOST_RANKS]
    for rank in (each for each in trace.ranks if each in slowest):
        times = (rank.compute_us, rank.communication_wait_us, rank.idle_us)
        rows.append([rank.name, f"{rank.launches:,}", *map(_ms, times)])
    return rows


def trace_facts(trace: Trace, limit: int) -> Iterator[tuple[str, str]]:
    def part(microseconds: float) -> str:
        return f"{_ms(microseconds)} ms ({trace.share(microseconds):.1%})"

    alone = f", of which {part(trace.communication_wait_us)} only communicating" if trace.communication_wait_us else ""
    yield "Busy", part(trace.busy_us) + alone
    late = "" if trace.cpu_wait_us is None else f", of which {part(trace.cpu_wait_us)} waiting for the CPU"
    yield "Idle", part(trace.idle_us) + late
    if trace.gaps:
        yield "", f"The longest gap is {_ms(trace.gaps[0].idle_us)} ms, before {_name(trace.gaps[0].before, 60)}."
    if trace.share(trace.copy_us) >= 0.001:
        yield "Copying", part(trace.copy_us)
    if trace.stray_us:
        yield "Not counted", f"{_ms(trace.stray_us)} ms between a stray kernel and the rest"
    if trace.no_requests_us:
        yield "Not counted", f"{_ms(trace.no_requests_us)} ms between steps, taken as waiting for requests"
    for name, each in trace.phases.items():
        if count := each.steps * len(trace.ranks):
            step = f"{_ms(each.kernel_us / count)} ms of kernels and {_ms(each.idle_us / count)} ms idle"
            yield name.capitalize(), f"{each.steps:,} step(s), with a mean of {step}"
    if trace.skew:
        yield "Skew", f"{trace.skew.slowest} computes {trace.skew.excess:.1%} longer than the others' median"
    if (hidden := len(trace.kernels) - limit) > 0:
        yield "Not shown", f"{hidden:,} shorter kernel(s); see prony kernels --top, or -o json"
    yield from (("Warning", text) for text in trace.warnings)
    if trace.waits_for_cpu:
        yield "Warning", SLOWS_THE_SERVER
    if command := trace.ncu_command():
        yield "Command", command


def print_trace(name: str, trace: Trace, limit: int) -> None:
    gpus = f"{len(trace.ranks)} GPUs, summed" if trace.ranks[1:] else ""
    counts = f"{trace.launches:,} launch(es) of {len(trace.kernels):,} kernel(s)"
    terminal.print_heading(" · ".join(filter(None, [name, trace.device, gpus, counts])))
    terminal.print_table(class_rows(trace))
    name_width = max(30, min(72, terminal.screen_width() - 50))
    terminal.print_table(kernel_rows(trace, limit, name_width), text_columns=(0, -1))
    if trace.ranks[1:]:
        terminal.print_table(rank_rows(trace))
    terminal.print_facts(trace_facts(trace, limit))
    terminal.print_answer(trace.answer)
