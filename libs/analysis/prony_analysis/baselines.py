"""A benchmark against its baseline, in the short form that a status and an event can hold."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from prony_analysis.compare import Comparison, compare_folders
from prony_analysis.runs import read_json
from prony_common.baselines import COMPARISON_FILE, BaselineComparison, FigureChange
from prony_common.checks import Check
from prony_common.errors import PronyError, printable
from prony_common.files import write_atomically
from prony_common.outcomes import MAX_ITEMS, MAX_TEXT

CONFIDENCE = 0.95
MOST_WARNINGS = 3


def _short(found: Comparison, name: str, run: str, plain: Callable[[str], str]) -> BaselineComparison:
    gates = [*found.checks, *(check for pair in found.comparisons for check in pair.checks)]
    gates.sort(key=lambda check: check.passed)
    checks = [Check(plain(each.name)[:200], each.status, plain(each.detail)[:500]) for each in gates[:MAX_ITEMS]]
    only = found.comparisons[0] if len(found.comparisons) == 1 else None
    changes = [
        FigureChange(each.metric, each.statistic, each.unit, each.base, each.new, each.verdict)
        for each in (only.changes if only else [])
    ]
    warnings = dict.fromkeys(text for pair in found.comparisons for text in pair.warnings)
    answer = " ".join([found.answer, *list(warnings)[:MOST_WARNINGS]])
    if differences := dict.fromkeys(text for pair in found.comparisons for text in pair.server_changes):
        answer += f" The server differs in: {'; '.join(differences)}."
    comparison = BaselineComparison("passed", plain(answer)[:MAX_TEXT], name, run, checks, changes[:MAX_ITEMS])
    if any(check.status == "fail" for check in gates):
        comparison.result = "regressed"
    elif not found.passed:
        comparison.result = "unknown"
    elif not gates:
        comparison.result = "compared"
    elif found.result == "inconclusive":
        comparison.result = "inconclusive"
    return comparison


def compare_with_baseline(base: Path, new: Path, fail_on: list[str], name: str, run: str) -> BaselineComparison:
    """The whole comparison is left in the folder `new`."""

    def plain(text: str) -> str:
        named = text.replace(str(base), f"{name} ({run})").replace(str(new), "this run")
        return re.sub(r"(^|\. )this run", r"\1This run", named)

    try:
        found = compare_folders([base, new], fail_on, CONFIDENCE, lambda _: None)
    except PronyError as error:
        return BaselineComparison("unknown", printable(plain(error.cause))[:MAX_TEXT], name, run)
    with suppress(OSError):
        whole = msgspec.json.format(plain(msgspec.json.encode(found).decode()))
        write_atomically(new / COMPARISON_FILE, whole.encode())
    return _short(found, name, run, lambda text: printable(plain(text)))


def stored_comparison(folder: Path) -> Comparison | None:
    """That of a benchmark from a cluster with its baseline, as it was made then. Raises PronyError if it is damaged."""
    path = folder / COMPARISON_FILE
    return read_json(path, Comparison) if path.is_file() and not path.is_symlink() else None
