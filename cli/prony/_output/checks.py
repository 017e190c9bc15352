"""This host's checks as both commands make them, and any checks on a screen."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from prony._output import terminal
from prony_common.markdown import markdown_table
from prony_monitoring.checks import Check
from prony_profiler.proof import prove_counters
from prony_telemetry.node.hardware import profiling_settings
from prony_telemetry.node.health import has_nvidia
from prony_telemetry.node.host import Host

LABELS = {"pass": "Pass", "fail": "Fail", "not-applicable": "N/A", "manual": "By hand"}
SETTINGS = {
    "ncu_on_path": ("ncu is on PATH", "Install Nsight Compute, and put it on every user's PATH."),
    "perf_event_paranoid": ("perf works without root", "sysctl kernel.perf_event_paranoid=1"),
    "kptr_restrict": ("perf can name the kernel's functions", "sysctl kernel.kptr_restrict=0"),
}


def profiling_checks(host: Host) -> Iterator[Check]:
    settings = profiling_settings(host)
    nvidia = has_nvidia(host)
    for name, (title, fix) in SETTINGS.items():
        if name in settings and (nvidia or name != "ncu_on_path"):
            ready, said = settings[name]
            yield Check(name, title, "pass" if ready else "fail", said, "" if ready else fix)
    if nvidia:
        yield prove_counters(settings.get("gpu_counters_open", (None,))[0])


def print_checks(checks: list[Check], output: str | None) -> int:
    """The exit status."""
    counts = Counter[str](check.status for check in checks)
    answer = ", ".join(f"{counts[status]} {label.lower()}" for status, label in LABELS.items())
    sections = [(name, list(own)) for name, own in groupby(checks, lambda check: check.section)]
    if output == "json":
        terminal.print_json({"passed": not counts["fail"], "checks": checks})
    elif output in ("markdown", "md"):
        print(f"**{answer}**")
        for name, own in sections:
            rows = [[LABELS[each.status], each.title, each.evidence, each.fix] for each in own]
            print(
                f"\n## {name or 'Checks'}\n",
                markdown_table([["Status", "Check", "Evidence", "Fix"], *rows], False),
                sep="\n",
            )
    else:
        for name, own in sections:
            terminal.print_heading(name) if name else None
            for each in own:
                terminal.print_facts(
                    [(LABELS[each.status], f"{each.title}: {each.evidence}"), *[("", f"→ {each.fix}")] * bool(each.fix)]
                )
        terminal.print_answer(f"{answer}.")
    return int(bool(counts["fail"]))
