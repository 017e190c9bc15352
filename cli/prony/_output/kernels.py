"""A PyTorch trace in a terminal."""

from prony._output import terminal
from prony_analysis.words.kernels import MOST_RANKS, cut_label, in_ms, trace_facts
from prony_common.kernel_traces import CLASS_TITLES, Trace


def kernel_rows(trace: Trace, limit: int, name_width: int) -> list[list[str]]:
    rows = [["kernel", "launches", "ms", "time", "class"]]
    for place, each in enumerate(trace.kernels[:limit], 1):
        figures = [f"{each.launches:,}", in_ms(each.kernel_us), f"{each.share:.1%}"]
        rows.append([f"{place:>2} {cut_label(each.name, name_width)}", *figures, CLASS_TITLES[each.kernel_class]])
    return rows


def class_rows(trace: Trace) -> list[list[str]]:
    phases = trace.phases if trace.server else {}
    rows = [["class", "ms", "time", *(f"{name}, ms" for name in phases)]]
    for name, microseconds in trace.classes.items():
        if microseconds:
            by_phase = (in_ms(each.classes[name]) for each in phases.values())
            rows.append([CLASS_TITLES[name], in_ms(microseconds), f"{microseconds / trace.kernel_us:.1%}", *by_phase])
    return [*rows, ["all", in_ms(trace.kernel_us), "", *(in_ms(each.kernel_us) for each in phases.values())]]


def rank_rows(trace: Trace) -> list[list[str]]:
    rows = [["GPU", "launches", "computing, ms", "communicating, ms", "idle, ms"]]
    slowest = sorted(trace.ranks, key=lambda rank: -rank.compute_us)[:MOST_RANKS]
    for rank in (each for each in trace.ranks if each in slowest):
        times = (rank.compute_us, rank.communication_wait_us, rank.idle_us)
        rows.append([rank.name, f"{rank.launches:,}", *map(in_ms, times)])
    return rows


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
